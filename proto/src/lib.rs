//! Skillway's wire protocol, generated from `protos/skillway/v1/skillway.proto`.

mod undecodable;

use std::time::Duration;

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
#[doc(hidden)]
pub use undecodable::Undecodable;

/// Package `skillway.v1`. Messages may gain fields: build them with `..Default::default()`.
#[allow(missing_docs, clippy::all, clippy::unwrap_used)]
pub mod v1 {
    tonic::include_proto!("skillway.v1");
}

#[allow(unreachable_pub)]
mod rpc {
    tonic::include_proto!("google.rpc");
}

/// The encoded `FileDescriptorSet`, for server reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The largest arguments that a call may carry, in bytes.
pub const MAX_ARGUMENT_BYTES: usize = 4 << 20;

/// The largest result that a skill may return, in bytes.
pub const MAX_RESULT_BYTES: usize = 16 << 20;

/// The largest message between a router and a worker: a result, and room for what goes with it.
pub const MAX_MESSAGE_BYTES: usize = MAX_RESULT_BYTES + (64 << 10);

/// The largest arguments, and the largest piece of an answer, that go on a stream shared by many calls.
pub const STREAMED_BYTES: usize = 16 << 10;

/// The largest HTTP/2 frame between a router and a worker. A message that fits is read without being copied.
#[doc(hidden)]
pub const MAX_FRAME_BYTES: u32 = 128 << 10;

/// The `reason` of a worker that is shutting down and will not be back.
pub const DRAINING: &str = "draining";

/// The `reason` of a worker that is asked about a skill version that it does not have.
pub const NOT_SERVED: &str = "not served here";

/// The `reason` of a worker whose own child has gone silent. Calls that wait on it may move elsewhere.
pub const NOT_ANSWERING: &str = "not answering";

/// How the `reason` of a worker begins when only a new process can mend it. A host then starts one.
#[doc(hidden)]
pub const STUCK: &str = "stuck:";

/// The `error_class` of a call that ran, and whose result is over [`MAX_RESULT_BYTES`].
#[doc(hidden)]
pub const RESULT_TOO_LARGE: &str = "result_too_large";

const CALL_ERROR_TYPE: &str = "type.googleapis.com/skillway.v1.CallError";

impl v1::CallError {
    /// The gRPC status that carries this error in its details.
    pub fn to_status(&self, code: tonic::Code) -> tonic::Status {
        let message = format!("{}: {}", self.error, self.detail);
        let error =
            prost_types::Any { type_url: CALL_ERROR_TYPE.into(), value: self.encode_to_vec() };
        // Both travel in headers, which many clients cap at 8 KiB, so the text goes in whole once.
        let message = message[..message.floor_char_boundary(300)].to_owned();
        let details =
            rpc::Status { code: code.into(), message: message.clone(), details: vec![error] };
        tonic::Status::with_details(code, message, details.encode_to_vec().into())
    }

    /// The error inside a status from a router, if it holds one.
    pub fn from_status(status: &tonic::Status) -> Option<Self> {
        let details = rpc::Status::decode(status.details()).ok()?.details;
        let error = details.iter().find(|any| any.type_url == CALL_ERROR_TYPE)?;
        Self::decode(error.value.as_slice()).ok()
    }
}

impl v1::SkillError {
    /// For a result over [`MAX_RESULT_BYTES`]. It is a fault only to routers that do not know its class.
    #[doc(hidden)]
    pub fn result_too_large() -> Self {
        Self {
            code: "execution_failed".into(),
            detail: format!("the result is over the limit of {MAX_RESULT_BYTES} bytes"),
            fault: true,
            error_class: RESULT_TOO_LARGE.into(),
            ..Self::default()
        }
    }
}

/// A message as gRPC sends it: not compressed, and after its length.
pub fn frame(message: &impl Message) -> prost::bytes::Bytes {
    let mut frame = Vec::new();
    append_frame(message, &mut frame);
    frame.into()
}

/// Like [`frame`], at the end of `out`.
pub fn append_frame(message: &impl Message, out: &mut Vec<u8>) {
    let length = message.encoded_len();
    out.reserve(5 + length);
    out.push(0);
    out.extend((length as u32).to_be_bytes());
    message.encode_raw(out);
}

/// Appends the key and the length of a `bytes` field. Fields may come in any order, so a large one can go last and
/// follow this as it is, where encoding it would copy it.
#[doc(hidden)]
pub fn begin_last_field(number: u32, length: usize, out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

/// Whether `text` is the `HOST:PORT` of a worker, and nothing more.
pub fn is_address(text: &str) -> bool {
    let authority = text.parse::<tonic::codegen::http::uri::Authority>();
    authority.is_ok_and(|authority| authority.port().is_some() && !authority.host().is_empty())
        && !text.contains('@')
}

/// Reads a `grpc-timeout` value, such as `250m`.
pub fn parse_grpc_timeout(value: &[u8]) -> Option<Duration> {
    let (unit, digits) = value.split_last()?;
    let count: u32 = std::str::from_utf8(digits).ok()?.parse().ok()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * count)
}
