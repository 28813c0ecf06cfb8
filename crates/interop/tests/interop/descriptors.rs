//! `proto/hadoop` against the descriptors in Hadoop's own jars.

use std::collections::BTreeMap;
use std::fs;

use prost::Message;
use prost_types::field_descriptor_proto::Label;
use prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorSet};
use triply_interop::{JVM_TIMEOUT, java};
use triply_testkit::Process;

/// Under `org.apache.hadoop`.
const GENERATED_CLASSES: [&str; 8] = [
    "ha.proto.HAServiceProtocolProtos",
    "ipc.protobuf.IpcConnectionContextProtos",
    "ipc.protobuf.ProtobufRpcEngine2Protos",
    "ipc.protobuf.RpcHeaderProtos",
    "security.proto.SecurityProtos",
    "yarn.proto.YarnSecurityTokenProtos",
    "yarn.proto.YarnServerResourceManagerServiceProtos",
    "yarn.proto.YarnServiceProtos",
];

/// The rest are for Hadoop's daemons, which its client jars do not describe.
const CLIENT_FILES: [&str; 9] = [
    "admin",
    "client",
    "containers",
    "delegation",
    "ipc",
    "master",
    "placement",
    "records",
    "security",
];

#[test]
fn every_field_and_value_is_as_hadoop_declares_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = java::hadoop_program(folder.path(), "Descriptors");
    command
        .arg("hadoop.bin")
        .args(GENERATED_CLASSES.map(|class| format!("org.apache.hadoop.{class}")));
    Process::spawn(command).wait_within(JVM_TIMEOUT).ok();
    let theirs = Schema::of(
        FileDescriptorSet::decode(&*fs::read(folder.path().join("hadoop.bin")).unwrap()).unwrap(),
    );

    let mut ours = FileDescriptorSet::decode(triply_hadoop::proto::DESCRIPTORS).unwrap();
    ours.file.retain(|file| {
        CLIENT_FILES.iter().any(|name| file.name() == format!("hadoop/{name}.proto"))
    });
    let ours = Schema::of(ours);
    assert!(ours.fields.len() > 300 && ours.values.len() > 50);

    for (place, field) in &ours.fields {
        assert_eq!(
            Some(&field.shape),
            theirs.fields.get(place).map(|field| &field.shape),
            "{place:?}"
        );
    }
    for (place, field) in &theirs.fields {
        if field.required && ours.messages.contains(&place.0) {
            assert!(
                ours.fields.get(place).is_some_and(|field| field.required),
                "Hadoop requires {place:?}"
            );
        }
    }
    for (place, name) in &ours.values {
        // Hadoop's values have prefixes of their own, such as `NS_` for a node's state.
        assert!(
            theirs.values.get(place).is_some_and(|theirs| theirs.ends_with(name)),
            "{place:?} is not {name}"
        );
    }
}

/// A type's full name, and a number within it.
type Place = (String, i32);

#[derive(Default)]
struct Schema {
    messages: Vec<String>,
    fields: BTreeMap<Place, Field>,
    values: BTreeMap<Place, String>,
}

struct Field {
    shape: String,
    required: bool,
}

impl Schema {
    fn of(set: FileDescriptorSet) -> Self {
        let mut schema = Self::default();
        for file in &set.file {
            schema.add(file.package(), &file.message_type, &file.enum_type);
        }
        schema
    }

    fn add(&mut self, scope: &str, messages: &[DescriptorProto], enums: &[EnumDescriptorProto]) {
        for message in messages {
            let name = type_name(&format!("{scope}.{}", message.name()));
            self.fields.extend(
                message
                    .field
                    .iter()
                    .map(|field| ((name.clone(), field.number()), Field::of(field))),
            );
            self.add(&name, &message.nested_type, &message.enum_type);
            self.messages.push(name);
        }
        for choice in enums {
            for value in &choice.value {
                let name = plain(value.name());
                let name = name.strip_prefix(&plain(choice.name())).unwrap_or(&name).to_owned();
                self.values.insert(
                    (type_name(&format!("{scope}.{}", choice.name())), value.number()),
                    name,
                );
            }
        }
    }
}

impl Field {
    fn of(field: &FieldDescriptorProto) -> Self {
        // Zero is the default anyway, as is an enum's first value.
        let default = Some(field.default_value()).filter(|value| {
            !["0", "false", "ALL", "NORMAL", "NEVER_RETRY", "STRING"].contains(value)
        });
        let (name, kind, named_type) =
            (plain(field.name()), field.r#type(), type_name(field.type_name()));
        let repeated = field.label() == Label::Repeated;
        Self {
            shape: format!(
                "{name} {kind:?} {named_type} repeated={repeated} default={}",
                default.unwrap_or_default()
            ),
            required: field.label() == Label::Required,
        }
    }
}

fn type_name(full: &str) -> String {
    full.split('.')
        .map(|part| part.strip_suffix("Proto").unwrap_or(part))
        .collect::<Vec<_>>()
        .join(".")
}

/// Hadoop mixes `camelCase` with `snake_case`.
fn plain(name: &str) -> String {
    name.replace('_', "").to_lowercase()
}
