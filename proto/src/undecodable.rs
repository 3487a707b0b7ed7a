//! A request that reaches a worker's gRPC library, but can never reach a skill.

use prost::DecodeError;
use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, skip_field};

/// This many bytes that are no protobuf message: they start a number that never ends.
#[derive(Clone, Copy, Debug, Default)]
pub struct Undecodable(pub usize);

impl prost::Message for Undecodable {
    fn encode_raw(&self, out: &mut impl BufMut) {
        out.put_bytes(0xFF, self.0);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        input: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        skip_field(wire_type, tag, input, context)
    }

    fn encoded_len(&self) -> usize {
        self.0
    }

    fn clear(&mut self) {
        self.0 = 0;
    }
}
