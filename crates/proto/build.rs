//! Generates the messages and the table of methods of `proto/triply/{v1,store}`.

#[path = "build/methods.rs"]
mod methods;

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;
use prost_types::DescriptorProto;
use prost_types::field_descriptor_proto::{Label, Type};

const ROOT: &str = "../../proto";
const ORDERED: [&str; 7] = [
    "v1.ApplicationId",
    "v1.AttemptId",
    "v1.ContainerId",
    "v1.NodeId",
    "v1.Resources",
    "store.DemandKey",
    "store.Resources",
];
/// Every command takes the room of the largest, and is moved several times on each replica.
const LARGE_COMMANDS: [&str; 3] = ["begin", "create_cluster", "submit"];
const SECRET: [&str; 3] = [".triply.v1.Token", ".triply.v1.MasterKey", ".triply.store.MasterKey"];

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for package in ["v1", "store"] {
        let descriptors = protox::compile(files_of(&format!("triply/{package}"))?, [ROOT])?;
        fs::write(out.join(format!("{package}.bin")), descriptors.encode_to_vec())?;
    }

    let mut all =
        protox::compile([files_of("triply/v1")?, files_of("triply/store")?].concat(), [ROOT])?;
    all.file.iter_mut().flat_map(|file| &mut file.message_type).for_each(drop_needless_options);

    fs::write(out.join("methods.rs"), methods::generate(&all))?;

    let mut config = prost_build::Config::new();
    // Ordered maps keep the encoding, and so the replicas' digests, deterministic.
    config.btree_map(["."]).bytes(["."]).skip_debug(SECRET);
    for name in ORDERED {
        config.type_attribute(format!(".triply.{name}"), "#[derive(PartialOrd, Ord)]");
    }
    for name in ["v1.Resources", "store.Resources", "store.DemandKey"] {
        config.type_attribute(format!(".triply.{name}"), "#[derive(Eq, Hash)]");
    }
    for variant in LARGE_COMMANDS {
        config.boxed(format!(".triply.store.Command.kind.{variant}"));
    }
    // Clients and servers go by the table of methods, so no service is generated.
    config.compile_fds(all)?;
    Ok(())
}

fn files_of(package: &str) -> std::io::Result<Vec<PathBuf>> {
    println!("cargo::rerun-if-changed={ROOT}/{package}");
    let mut files = fs::read_dir(format!("{ROOT}/{package}"))?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}

/// Makes prost generate `T`, not `Option<T>`, for a message-typed field that is not `optional`.
fn drop_needless_options(message: &mut DescriptorProto) {
    if message.options.as_ref().is_some_and(|options| options.map_entry()) {
        return;
    }
    for field in &mut message.field {
        let singular = field.label() == Label::Optional && field.oneof_index.is_none();
        if singular && field.r#type() == Type::Message {
            field.set_label(Label::Required);
        }
    }
    message.nested_type.iter_mut().for_each(drop_needless_options);
}
