//! No method of Hadoop's protocols, and no field of their requests, is passed over in silence.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use prost::Message;
use prost_types::{DescriptorProto, FileDescriptorSet};
use triply_interop::{JVM_TIMEOUT, hadoop, java, project};
use triply_testkit::Process;

/// Under `org.apache.hadoop`.
const PROTOCOLS: [&str; 6] = [
    "ha.proto.HAServiceProtocolProtos",
    "yarn.proto.ApplicationClientProtocol",
    "yarn.proto.ApplicationMasterProtocol",
    "yarn.proto.ContainerManagementProtocol",
    "yarn.proto.ResourceManagerAdministrationProtocol",
    "yarn.proto.ResourceTracker",
];
/// Messages that Triply decodes as another of the same shape.
const READ_AS: [(&str, &str); 1] =
    [("IncreaseContainersResourceRequest", "ContainerUpdateRequest")];
/// The crates that answer calls, or convert their requests.
const READERS: [&str; 3] = ["crates/hadoop/src", "crates/nm/src", "crates/rm/src"];

#[test]
fn every_method_is_answered_and_every_field_is_read_or_listed_as_without_effect() {
    let (theirs, ours) = (hadoops(), triply_hadoop::proto::DESCRIPTORS);
    let ours = FileDescriptorSet::decode(ours).unwrap();
    let source: String = READERS.iter().map(|folder| sources(&project(folder))).collect();
    let words: BTreeSet<_> = source.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    let absent = fs::read_to_string(project("crates/rm/src/hadoop/absent.rs")).unwrap();

    let services = theirs.file.iter().flat_map(|file| &file.service);
    let methods: Vec<_> = services.flat_map(|service| &service.method).collect();
    assert!(methods.len() >= 80, "only {} methods were found", methods.len());
    let mut to_visit = Vec::new();
    for method in methods {
        let quoted = format!("{:?}", method.name());
        assert!(source.contains(&quoted), "nothing answers {quoted}");
        if !absent.contains(&quoted) {
            to_visit.push(short(method.input_type()));
        }
    }

    let (their_messages, our_messages) = (messages(&theirs), messages(&ours));
    let (mut visited, mut unread) = (BTreeSet::new(), BTreeSet::new());
    while let Some(name) = to_visit.pop() {
        let Some(message) = their_messages.get(name).filter(|_| visited.insert(name)) else {
            continue;
        };
        let read_as = READ_AS.iter().find(|(theirs, _)| *theirs == name).map(|(_, ours)| *ours);
        let declared = our_messages.get(read_as.unwrap_or(name));
        for field in &message.field {
            let own =
                declared.and_then(|ours| ours.field.iter().find(|f| f.number == field.number));
            if own.is_some_and(|own| words.contains(own.name())) {
                to_visit.push(short(field.type_name()));
            } else if field.name() == "sub_cluster_id" {
                unread.insert(field.name().to_owned());
            } else {
                unread.insert(format!("{name}.{}", field.name()));
            }
        }
    }
    let listed = listed_as_without_effect();
    let (unlisted, stale) = (&unread - &listed, &listed - &unread);
    assert!(unlisted.is_empty(), "read these, or list them in hadoop-clients.md: {unlisted:#?}");
    assert!(stale.is_empty(), "these are read, so take them out of hadoop-clients.md: {stale:#?}");
}

fn hadoops() -> FileDescriptorSet {
    let folder = tempfile::tempdir().unwrap();
    let (output, jar) = (folder.path().join("set"), java::jar("hadoop", &java::hadoop_classpath()));
    let mut command = Command::new(java::home().join("bin/java"));
    command.args(java::CHEAP_FLAGS).arg("-cp");
    command.arg(format!("{}:{}", jar.display(), hadoop::classpath())).arg("Descriptors");
    command.arg(&output).args(PROTOCOLS.map(|class| format!("org.apache.hadoop.{class}")));
    Process::spawn(command).wait_within(JVM_TIMEOUT).ok();
    FileDescriptorSet::decode(&*fs::read(output).unwrap()).unwrap()
}

fn messages(set: &FileDescriptorSet) -> BTreeMap<&str, &DescriptorProto> {
    let all = set.file.iter().flat_map(|file| &file.message_type);
    all.map(|message| (short(message.name()), message)).collect()
}

/// `.hadoop.yarn.ResourceProto` becomes `Resource`.
fn short(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name).trim_end_matches("Proto")
}

fn sources(folder: &Path) -> String {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| fs::read_to_string(&path).unwrap_or_else(|_| sources(&path))).collect()
}

/// The names in the first column of the manual's table. One that begins with a dot is a field of
/// the message before it.
fn listed_as_without_effect() -> BTreeSet<String> {
    let page = fs::read_to_string(project("docs/hadoop-clients.md")).unwrap();
    let section = page.split("\n## ").find(|each| each.starts_with("Fields without effect"));
    let cells = section.unwrap().lines().filter_map(|row| row.split('|').nth(1));
    let mut message = "";
    let names = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(|name| {
        match name.split_once('.') {
            Some(("", field)) => format!("{message}.{field}"),
            Some((own, _)) => {
                message = own;
                name.to_owned()
            }
            None => name.to_owned(),
        }
    });
    names.collect()
}
