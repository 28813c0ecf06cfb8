//! A snapshot whose applications and containers are still encoded.
//!
//! Decoded all at once, they would take more memory than the state that they become. Protobuf
//! joins repeated fields, so they can be written and read one at a time.

use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};
use prost::{DecodeError, Message};
use triply_proto::store::Snapshot;

/// The numbers of `Snapshot.applications` and `Snapshot.containers`.
pub(super) const APPLICATIONS_FIELD: u32 = 13;
pub(super) const CONTAINERS_FIELD: u32 = 14;

#[derive(Default)]
pub(super) struct Outline<'a> {
    /// All the other fields.
    pub head: Snapshot,
    /// Each is a message behind its length.
    pub applications: Vec<&'a [u8]>,
    pub containers: Vec<&'a [u8]>,
}

impl<'a> Outline<'a> {
    pub fn of(mut rest: &'a [u8]) -> Result<Self, DecodeError> {
        let mut outline = Self::default();
        while !rest.is_empty() {
            let from_key = rest;
            let (number, wire_type) = decode_key(&mut rest)?;
            let from_value = rest;
            skip_field(wire_type, number, &mut rest, DecodeContext::default())?;
            let [field, value] =
                [from_key, from_value].map(|from| &from[..from.len() - rest.len()]);
            match (number, wire_type) {
                (APPLICATIONS_FIELD, WireType::LengthDelimited) => outline.applications.push(value),
                (CONTAINERS_FIELD, WireType::LengthDelimited) => outline.containers.push(value),
                _ => outline.head.merge(field)?,
            }
        }
        Ok(outline)
    }
}
