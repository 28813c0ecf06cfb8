//! No method of Hadoop's protocols, and no field of their requests, is passed over in silence.
//!
//! A field counts as honoured if the code that handles its message reads it, and a conformance
//! scenario sends it, so that what comes of it is compared with Hadoop.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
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
/// The folders that answer calls, or convert their requests.
const READERS: [&str; 5] = [
    "crates/hadoop/src/logs",
    "crates/hadoop/src/records",
    "crates/nm/src/hadoop",
    "crates/rm/src/hadoop",
    "crates/rm/src/stock",
];
/// A macro converts every field of these both ways, and scenarios send them as variables.
const TAKEN_WHOLE: [&str; 5] =
    ["ApplicationAttemptId", "ApplicationId", "ContainerId", "NodeId", "Token"];
/// Scenarios play its methods through a scripted node, and a real NodeManager has tests of its own.
const TRACKER: &str = "ResourceTrackerService";
/// These are read, but no scenario can show it. They act only on HDFS and its tokens, on logs that are
/// uploaded, or on a resource that the scenarios' one JVM would have to know of.
const IN_NO_SCENARIO: [&str; 4] = [
    "ApplicationSubmissionContext.cancel_tokens_when_complete",
    "ApplicationSubmissionContext.log_aggregation_context",
    "ResourceInformation.units",
    "URL.userInfo",
];

#[test]
fn every_method_is_answered_and_every_field_is_honoured_or_listed_as_without_effect() {
    let theirs = hadoops();
    let ours = FileDescriptorSet::decode(triply_hadoop::proto::DESCRIPTORS).unwrap();
    let sources: Vec<_> = READERS.iter().flat_map(|folder| texts(folder)).map(code).collect();
    let absent = fs::read_to_string(project("crates/rm/src/hadoop/absent.rs")).unwrap();
    let mut scenarios = texts("crates/interop/conformance/scenarios").concat();
    scenarios += &texts("crates/interop/conformance/src").concat();
    let mut walk = Walk {
        theirs: messages(&theirs),
        ours: messages(&ours),
        sources: &sources,
        scenarios: &scenarios,
        ..Walk::default()
    };

    let mut methods = 0;
    for service in theirs.file.iter().flat_map(|file| &file.service) {
        for method in &service.method {
            let quoted = format!("{:?}", method.name());
            assert!(sources.iter().any(|file| file.contains(&quoted)), "nothing answers {quoted}");
            if !absent.contains(&quoted) {
                walk.visit(short(method.input_type()), &[], service.name() != TRACKER);
            }
            methods += 1;
        }
    }
    assert!(methods >= 80, "only {methods} methods were found");

    let listed = listed_as_without_effect();
    let (unlisted, stale) = (&walk.unread - &listed, &listed - &walk.unread);
    assert!(unlisted.is_empty(), "read these, or list them in hadoop-clients.md: {unlisted:#?}");
    assert!(stale.is_empty(), "these are read, so take them out of hadoop-clients.md: {stale:#?}");
    assert_eq!(Vec::from_iter(walk.unsent), IN_NO_SCENARIO, "send each new field in a scenario");
}

#[test]
fn only_a_read_counts() {
    for read in ["f(it.size)", "it.size == 1", "let Ask { size, .. } = it", "|Ask { size }| 1"] {
        assert!(reads(read, "Ask", "size"), "{read}");
    }
    for other in ["it.size = 1", "it.size_mb", "Ask { size: 1 };", "let Grant { size } = it"] {
        assert!(!reads(other, "Ask", "size"), "{other}");
    }
    assert_eq!(code("a // it.size\n#[cfg(test)]\nit.size".into()).trim(), "a");
}

#[derive(Default)]
struct Walk<'a> {
    theirs: BTreeMap<&'a str, &'a DescriptorProto>,
    ours: BTreeMap<&'a str, &'a DescriptorProto>,
    sources: &'a [String],
    scenarios: &'a str,
    visited: BTreeSet<(&'a str, bool)>,
    unread: BTreeSet<String>,
    unsent: BTreeSet<String>,
}

impl<'a> Walk<'a> {
    /// A message is handled in the files that name it, and in `holders`, which read a field that
    /// holds it.
    fn visit(&mut self, name: &'a str, holders: &[&'a str], must_be_sent: bool) {
        let Some(&message) = self.theirs.get(name) else { return };
        if !self.visited.insert((name, must_be_sent)) {
            return;
        }
        let read_as = READ_AS.iter().find(|(theirs, _)| *theirs == name);
        let own_name = read_as.map_or(name, |(_, ours)| *ours);
        let declared = self.ours.get(own_name).map_or(&[][..], |ours| &ours.field);
        let naming = self.sources.iter().filter(|file| has_word(file, own_name));
        let handlers: Vec<_> = naming.map(String::as_str).chain(holders.iter().copied()).collect();
        let is_whole = TAKEN_WHOLE.contains(&name);

        for field in &message.field {
            let full_name = format!("{name}.{}", field.name());
            let own = declared.iter().find(|own| own.number == field.number);
            let is_reader =
                |file: &&str| own.is_some_and(|own| is_whole || reads(file, own_name, own.name()));
            let readers: Vec<_> = handlers.iter().copied().filter(is_reader).collect();
            if readers.is_empty() {
                let is_common = field.name() == "sub_cluster_id";
                self.unread.insert(if is_common { field.name().into() } else { full_name });
                continue;
            }
            let is_sent = is_whole || self.is_sent(field.name());
            if must_be_sent && !is_sent {
                self.unsent.insert(full_name);
            }
            self.visit(short(field.type_name()), &readers, must_be_sent && is_sent);
        }
    }

    /// In protobuf's text format.
    fn is_sent(&self, field: &str) -> bool {
        let mut ends =
            around(self.scenarios, field).filter(|(before, _)| !before.ends_with(in_name));
        ends.any(|(_, rest)| [":", " {", " $"].iter().any(|value| rest.starts_with(value)))
    }
}

/// Whether `code` takes the value of the field, by a dot or by a pattern.
fn reads(code: &str, message: &str, field: &str) -> bool {
    let by_dot = |spelling: String| {
        around(code, &spelling)
            .any(|(_, rest)| !rest.starts_with(in_name) && !rest.starts_with(" = "))
    };
    let by_pattern = around(code, &format!("{message} {{")).any(|(_, rest)| {
        let (inside, rest) = rest.split_once('}').unwrap_or_default();
        has_word(inside, field) && (rest.starts_with(" =") || rest.starts_with('|'))
    });
    by_dot(format!(".{field}")) || by_dot(format!(".r#{field}")) || by_pattern
}

/// What comes before and after each `part` of `text`.
fn around<'a>(text: &'a str, part: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
    text.match_indices(part).map(|(at, part)| (&text[..at], &text[at + part.len()..]))
}

fn in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// In any case, since Rust spells `URL` as `Url`.
fn has_word(text: &str, word: &str) -> bool {
    text.split(|letter| !in_name(letter)).any(|each| each.eq_ignore_ascii_case(word))
}

/// A source file without its comments and its tests.
fn code(source: String) -> String {
    let lines = source.lines().take_while(|line| *line != "#[cfg(test)]");
    let bare = lines.map(|line| line.split("// ").next().unwrap_or(line));
    bare.collect::<Vec<_>>().join("\n")
}

fn texts(folder: &str) -> Vec<String> {
    let paths = fs::read_dir(project(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| fs::read_to_string(path).unwrap()).collect()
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
