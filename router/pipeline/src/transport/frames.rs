//! gRPC's framing: makes a request's body, and cuts a reply's into its messages.

use bytes::Bytes;
use prost::Message;
use skillway_proto::{
    MAX_MESSAGE_BYTES, STREAMED_BYTES, append_frame, begin_last_field, frame, v1 as wire,
};

use super::LinkError;
use crate::memory_budget::{BudgetedBuffer, RESULTS};

const HEADER_BYTES: usize = 5;
/// The number of `InvokeRequest.arguments`.
const ARGUMENTS_FIELD: u32 = 3;

/// One framed message, in the order of its pieces.
pub(super) struct RequestBody {
    pub(super) start: Bytes,
    pub(super) rest: Option<Bytes>,
}

impl RequestBody {
    pub(super) fn of(message: &impl Message) -> Self {
        Self { start: frame(message), rest: None }
    }

    /// Large arguments are not copied.
    pub(super) fn of_call(request: &wire::InvokeRequest) -> Self {
        if request.arguments.len() <= STREAMED_BYTES {
            return Self::of(request);
        }
        let mut start = Vec::new();
        append_frame(
            &wire::InvokeRequest { arguments: Bytes::new(), ..request.clone() },
            &mut start,
        );
        begin_last_field(ARGUMENTS_FIELD, request.arguments.len(), &mut start);
        start[1..HEADER_BYTES].copy_from_slice(&(request.encoded_len() as u32).to_be_bytes());
        Self { start: start.into(), rest: Some(request.arguments.clone()) }
    }
}

/// Holds the start of a message whose end has not arrived.
pub(super) struct Frames(BudgetedBuffer);

impl Default for Frames {
    fn default() -> Self {
        Self(RESULTS.buffer())
    }
}

/// The length of the message that `bytes` begin with, header included, once the header is whole.
fn length(bytes: &[u8]) -> Result<Option<usize>, LinkError> {
    let Some(&[_, a, b, c, d]) = bytes.first_chunk() else { return Ok(None) };
    match u32::from_be_bytes([a, b, c, d]) as usize {
        length if length > MAX_MESSAGE_BYTES => Err(LinkError::ReplyTooLarge),
        length => Ok(Some(HEADER_BYTES + length)),
    }
}

impl Frames {
    /// Hands each message that `chunk` completes to `take`. One that lies whole in it is not copied.
    pub(super) fn feed(
        &mut self,
        mut chunk: Bytes,
        mut take: impl FnMut(Bytes),
    ) -> Result<(), LinkError> {
        while !chunk.is_empty() {
            if self.0.as_ref().is_empty()
                && let Some(whole) = length(&chunk)?.filter(|whole| *whole <= chunk.len())
            {
                take(chunk.split_to(whole).slice(HEADER_BYTES..));
                continue;
            }
            let whole = length(self.0.as_ref())?.unwrap_or(HEADER_BYTES);
            let part = chunk.split_to(chunk.len().min(whole - self.0.as_ref().len()));
            self.0.expect(whole);
            self.0.push(&part).map_err(|_| LinkError::NoRoom)?;
            if length(self.0.as_ref())? == Some(self.0.as_ref().len()) {
                take(std::mem::take(self).0.freeze().slice(HEADER_BYTES..));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_come_out_whole_however_the_bytes_are_cut() {
        let messages = [&b"first"[..], b"", b"the third is longer"];
        let body: Vec<u8> = messages
            .iter()
            .flat_map(|message| [&[0, 0, 0, 0, message.len() as u8], *message].concat())
            .collect();
        for size in 1..=body.len() {
            let mut frames = Frames::default();
            let mut found = Vec::new();
            for chunk in body.chunks(size) {
                frames.feed(Bytes::copy_from_slice(chunk), |message| found.push(message)).unwrap();
            }
            assert_eq!(found, messages, "in chunks of {size}");
        }
    }

    #[test]
    fn a_call_in_two_pieces_reads_as_the_call() {
        let request = wire::InvokeRequest {
            skill: "a.b".into(),
            arguments: vec![b' '; STREAMED_BYTES + 1].into(),
            session: "after the arguments".into(),
            ..Default::default()
        };
        let RequestBody { start, rest } = RequestBody::of_call(&request);
        let mut found = Vec::new();
        let body = [start, rest.unwrap()].concat().into();
        Frames::default()
            .feed(body, |it| found.push(wire::InvokeRequest::decode(it).unwrap()))
            .unwrap();
        assert_eq!(found, [request]);
    }

    #[test]
    fn a_length_over_the_limit_is_refused_before_its_bytes_come() {
        assert!(Frames::default().feed(Bytes::from_static(&[0, 255, 0, 0, 0]), drop).is_err());
    }
}
