//! How to start a container's process.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use triply_proto::v1::local_resource::{Kind, Source};
use triply_proto::v1::{self, LocalResource};

const SCRIPT: &str = ".triply-command";

/// A process to start in a container, with its environment and files: at most 4 MiB in all.
///
/// Its output goes to the container's logs, `stdout` and `stderr`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Launch(pub(crate) v1::Launch);

impl Launch {
    /// A program and its arguments, which reach it exactly as given.
    pub fn command(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        // No quoting would hide the words on a command line from the node's own replacements.
        let mut script = b"exec --".to_vec();
        for word in words {
            let parts: Vec<_> = word.as_ref().as_bytes().split(|&byte| byte == b'\'').collect();
            script.extend([b" '", &*parts.join(&br"'\''"[..]), b"'"].concat());
        }
        Self::shell(format!("source ./{SCRIPT}")).file(SCRIPT, script)
    }

    /// A command line, under YARN's rules: the node replaces `<LOG_DIR>` and `{{VARIABLE}}`, and
    /// runs `bash -c "LINE"` without escaping anything.
    pub fn shell(line: impl Into<String>) -> Self {
        Self(v1::Launch { commands: vec![line.into()], ..Default::default() })
    }

    /// Sets an environment variable. As in YARN, the value may refer to others: `$PWD/lib`.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.environment.insert(name.into(), value.into());
        self
    }

    /// Puts an executable file with this content in the working folder.
    pub fn file(self, name: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        self.resource(name.into(), Source::Content(content.into().into()), Kind::File)
    }

    /// Has the node fetch an `hdfs://`, `http(s)://` or `file://` URL, or that of an
    /// [`Upload`](crate::Upload), into the working folder.
    pub fn download(self, name: impl Into<String>, url: impl Into<String>) -> Self {
        self.resource(name.into(), Source::Url(url.into()), Kind::File)
    }

    /// As [`Launch::download`], but unpacks the archive into a folder with that name.
    pub fn unpack(self, name: impl Into<String>, url: impl Into<String>) -> Self {
        self.resource(name.into(), Source::Url(url.into()), Kind::Archive)
    }

    fn resource(mut self, name: String, source: Source, kind: Kind) -> Self {
        let resource =
            LocalResource { source: Some(source), kind: kind.into(), ..Default::default() };
        self.0.resources.insert(name, resource);
        self
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn every_byte_passes_through_bash_unchanged() {
        let every_byte: Vec<u8> = (1..=255).collect();
        let words =
            ["printf".as_ref(), "[%s]".as_ref(), OsStr::from_bytes(&every_byte), "".as_ref()];
        let source = Launch::command(words).0.resources.remove(SCRIPT).unwrap().source;
        let Some(Source::Content(script)) = source else { panic!("the script is inline") };
        let run = Command::new("bash").arg("-c").arg(OsStr::from_bytes(&script)).output();
        let printed = run.unwrap().stdout;
        assert_eq!(printed, [b"[", &every_byte[..], b"][]"].concat());
    }
}
