//! The channel's format. The Python SDK's `_host_channel.py` is the other end.
//!
//! A frame is a [`Kind`] in one byte, a request's id in eight, the body's length in four, and then the body,
//! which is a message of the worker protocol. Numbers are little-endian. The host and the SDK are upgraded
//! apart, so a change to any of this needs a new name for the variable that offers the channel.

use std::io;

use bytes::Bytes;
use prost::Message;
use skillway_proto::MAX_MESSAGE_BYTES;
use tokio::io::{AsyncRead, AsyncReadExt};

const HEAD_BYTES: usize = 13;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    // From the host.
    Describe = 1,
    Probe = 2,
    /// With a `StreamRequest`, as is the next.
    Invoke = 3,
    InvokeWithProgress = 4,
    Cancel = 5,

    // From the child.
    /// It serves here, and not over gRPC.
    Hello = 6,
    Answer = 7,
    /// With an `InvokeResponse` that has only `progress`.
    Progress = 8,
    /// No call that lacks an answer has started, or will.
    Goodbye = 9,
}

impl Kind {
    fn numbered(number: u8) -> Option<Self> {
        use Kind::*;
        let all =
            [Describe, Probe, Invoke, InvokeWithProgress, Cancel, Hello, Answer, Progress, Goodbye];
        all.into_iter().find(|kind| *kind as u8 == number)
    }
}

pub(super) struct Frame {
    pub(super) kind: Kind,
    pub(super) id: u64,
    pub(super) body: Bytes,
}

pub(super) fn encode(kind: Kind, id: u64, body: &impl Message) -> Vec<u8> {
    let length = body.encoded_len();
    let mut frame = Vec::with_capacity(HEAD_BYTES + length);
    frame.push(kind as u8);
    frame.extend(id.to_le_bytes());
    frame.extend((length as u32).to_le_bytes());
    body.encode_raw(&mut frame);
    frame
}

pub(super) async fn read(input: &mut (impl AsyncRead + Unpin)) -> io::Result<Frame> {
    let kind = Kind::numbered(input.read_u8().await?);
    let kind = kind.ok_or_else(|| io::Error::other("a frame is of no known kind"))?;
    let id = input.read_u64_le().await?;
    let length = input.read_u32_le().await? as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::Error::other("a frame is over the limit"));
    }
    let mut body = vec![0; length];
    input.read_exact(&mut body).await?;
    Ok(Frame { kind, id, body: body.into() })
}
