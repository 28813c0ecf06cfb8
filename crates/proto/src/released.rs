//! Entries as a release reads them.
//!
//! Protobuf skips the fields that it does not know, so a replica of an earlier version would apply
//! an entry without them. Each release's descriptors are kept, and while the cluster is at its
//! level, later versions skip the same fields. So no new field can make two replicas differ.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint, skip_field,
};
use prost::{DecodeError, Message};
use prost_types::{DescriptorProto, FileDescriptorSet};

use crate::store::Entry;

const ENTRY: &str = ".triply.store.Entry";
/// Of each released feature level, from 1.
const DESCRIPTORS: [&[u8]; 1] = [include_bytes!("../released/level-1.bin")];

static SCHEMAS: LazyLock<[Schema; DESCRIPTORS.len()]> =
    LazyLock::new(|| DESCRIPTORS.map(Schema::read));

/// Messages by their full names.
#[derive(Default)]
struct Schema(HashMap<String, DescriptorProto>);

impl Entry {
    /// Without the fields that came after feature level `level`, which counts from 1.
    pub fn as_read_at(self, level: u32) -> Result<Self, DecodeError> {
        let Some(schema) = SCHEMAS.get(level as usize - 1) else { return Ok(self) };
        Self::decode(&schema.known_fields(&schema.0[ENTRY], &self.encode_to_vec())?[..])
    }
}

impl Schema {
    fn read(descriptors: &[u8]) -> Self {
        let files = FileDescriptorSet::decode(descriptors).expect("they are part of this build");
        let mut schema = Self::default();
        for file in files.file {
            schema.add(&format!(".{}", file.package()), &file.message_type);
        }
        schema
    }

    fn add(&mut self, scope: &str, messages: &[DescriptorProto]) {
        for message in messages {
            let name = format!("{scope}.{}", message.name());
            self.add(&name, &message.nested_type);
            self.0.insert(name, message.clone());
        }
    }

    fn known_fields(
        &self,
        message: &DescriptorProto,
        mut encoded: &[u8],
    ) -> Result<Vec<u8>, DecodeError> {
        let mut kept = Vec::with_capacity(encoded.len());
        while !encoded.is_empty() {
            let (number, wire_type) = decode_key(&mut encoded)?;
            let from_value = encoded;
            skip_field(wire_type, number, &mut encoded, DecodeContext::default())?;
            let mut value = &from_value[..from_value.len() - encoded.len()];
            let Some(field) = message.field.iter().find(|field| field.number() == number as i32)
            else {
                continue;
            };

            encode_key(number, wire_type, &mut kept);
            match self.0.get(field.type_name()) {
                Some(inner) if wire_type == WireType::LengthDelimited => {
                    let _length = decode_varint(&mut value)?;
                    let inner = self.known_fields(inner, value)?;
                    encode_varint(inner.len() as u64, &mut kept);
                    kept.extend(inner);
                }
                _ => kept.extend(value),
            }
        }
        Ok(kept)
    }
}
