//! Cuts the body of a gRPC reply into its messages.

use bytes::Bytes;
use skillway_proto::MAX_MESSAGE_BYTES;

use super::LinkError;
use crate::memory_budget::{BudgetedBuffer, RESULTS};

const HEADER_BYTES: usize = 5;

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
    fn a_length_over_the_limit_is_refused_before_its_bytes_come() {
        assert!(Frames::default().feed(Bytes::from_static(&[0, 255, 0, 0, 0]), drop).is_err());
    }
}
