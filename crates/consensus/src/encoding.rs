//! Putting an image in a message without a second copy, since it may take hundreds of megabytes.

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

/// Encodes `message` with `value` as its field `number`, which must be unset in it. The result
/// takes over the memory of `value`.
pub fn encode_around(message: &impl Message, number: u32, mut value: Vec<u8>) -> Vec<u8> {
    let mut head = message.encode_to_vec();
    encode_key(number, WireType::LengthDelimited, &mut head);
    encode_varint(value.len() as u64, &mut head);
    value.splice(..0, head);
    value
}
