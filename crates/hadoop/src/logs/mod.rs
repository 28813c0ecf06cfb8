//! Aggregated logs, as `yarn logs` reads them: files for each application and node.

mod patterns;
mod tfile;

use std::io::{self, Read, Seek, Write};

use triply_proto::v1::{Acl, ApplicationId, ContainerId, NodeId};

pub use self::patterns::{LogFilter, PatternError};
use self::tfile::damaged;
use crate::records::acl_entries;

/// In each user's folder. It holds buckets, and they hold applications' folders.
pub const BUCKETS: &str = "bucket-logs-tfile";
/// Ends the name of a file that is still being uploaded.
pub const UNFINISHED: &str = ".tmp";

/// The path of an application's folder, below that of its user.
pub fn folder_of(application: ApplicationId) -> String {
    format!("{BUCKETS}/{:04}/{application}", application.sequence % 10_000)
}

/// A node that uploads while the application runs stamps each file with a time, in milliseconds.
pub fn file_name_of(node: &NodeId, stamp: Option<u64>) -> String {
    let name = node.to_string().replace(':', "_");
    stamp.map_or(name.clone(), |stamp| format!("{name}_{stamp}"))
}

/// The node that wrote a file, and its stamp.
pub fn parse_file_name(name: &str) -> Option<(NodeId, Option<u64>)> {
    let node = |text: &str| {
        let (host, port) = text.rsplit_once('_')?;
        Some(NodeId { host: host.into(), port: port.parse::<u16>().ok()?.into() })
    };
    if let Some(node) = node(name) {
        return Some((node, None));
    }
    let (rest, stamp) = name.rsplit_once('_')?;
    Some((node(rest)?, Some(stamp.parse().ok()?)))
}

/// One file of one container.
pub struct Log<R> {
    pub name: String,
    pub size: u64,
    pub content: R,
}

pub struct Writer<W>(tfile::Writer<W>);

impl<W: Write> Writer<W> {
    pub fn new(output: W, owner: &str, viewers: &Acl) -> io::Result<Self> {
        let acls = [text("VIEW_APP")?, text(&acl_entries(viewers, viewers)[0].acl)?].concat();
        let version = 1_i32.to_be_bytes().to_vec();
        let mut file = tfile::Writer::new(output)?;
        for (key, value) in
            [("VERSION", version), ("APPLICATION_ACL", acls), ("APPLICATION_OWNER", text(owner)?)]
        {
            file.append(&text(key)?, |output| output.write_all(&value))?;
        }
        Ok(Self(file))
    }

    pub fn add_container(
        &mut self,
        id: ContainerId,
        logs: impl IntoIterator<Item = io::Result<Log<impl Read>>>,
    ) -> io::Result<()> {
        self.0.append(&text(&id.to_string())?, |output| {
            for log in logs {
                let Log { name, size, content } = log?;
                output.write_all(&[text(&name)?, text(&size.to_string())?].concat())?;
                if io::copy(&mut content.take(size), output)? < size {
                    return Err(io::Error::other(format!("{name:?} shrank while it was copied")));
                }
            }
            Ok(())
        })
    }

    pub fn finish(self) -> io::Result<W> {
        self.0.finish()
    }
}

/// Shows each log of the `wanted` containers to `visit`, which may leave it unread.
pub fn read(
    file: impl Read + Seek,
    wanted: impl Fn(ContainerId) -> bool,
    mut visit: impl FnMut(ContainerId, Log<&mut dyn Read>) -> io::Result<()>,
) -> io::Result<()> {
    tfile::read(file, |mut key, mut value| {
        let container = read_text(&mut key)?.and_then(|key| key.parse().ok());
        let Some(container) = container.filter(|id| wanted(*id)) else { return Ok(()) };
        while let Some(name) = read_text(&mut value)? {
            let size = read_text(&mut value)?.and_then(|size| size.parse().ok());
            let size = size.ok_or_else(damaged)?;
            let mut content = (&mut *value).take(size);
            visit(container, Log { name, size, content: &mut content })?;
            io::copy(&mut content, &mut io::sink())?;
            if content.limit() > 0 {
                return Err(damaged());
            }
        }
        Ok(())
    })
}

/// Java's `writeUTF`: a length, then UTF-8 of each UTF-16 unit by itself.
fn text(text: &str) -> io::Result<Vec<u8>> {
    let tail = |bits: u16| 0x80 | (bits & 0x3f) as u8;
    let mut bytes = Vec::new();
    for unit in text.encode_utf16() {
        match unit {
            1..0x80 => bytes.push(unit as u8),
            ..0x800 => bytes.extend([0xc0 | (unit >> 6) as u8, tail(unit)]),
            _ => bytes.extend([0xe0 | (unit >> 12) as u8, tail(unit >> 6), tail(unit)]),
        }
    }
    let too_long = |_| io::Error::other("a name or an access list is longer than 64 KiB");
    Ok([&u16::try_from(bytes.len()).map_err(too_long)?.to_be_bytes(), &bytes[..]].concat())
}

/// Nothing at the end of the input.
fn read_text(input: &mut impl Read) -> io::Result<Option<String>> {
    let mut length = [0; 2];
    if input.read(&mut length[..1])? == 0 {
        return Ok(None);
    }
    input.read_exact(&mut length[1..])?;
    let mut bytes = vec![0; u16::from_be_bytes(length).into()];
    input.read_exact(&mut bytes)?;
    let mut units: Vec<u16> = Vec::new();
    for byte in bytes {
        let bits = u16::from(byte) & 0xff >> byte.leading_ones();
        match units.last_mut() {
            Some(unit) if byte.leading_ones() == 1 => *unit = *unit << 6 | bits,
            _ => units.push(bits),
        }
    }
    Ok(Some(String::from_utf16_lossy(&units)))
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    fn container(number: u8) -> ContainerId {
        format!("container_7_0001_01_00000{number}").parse().unwrap()
    }

    fn log<'a>(name: &str, content: &'a str) -> io::Result<Log<&'a [u8]>> {
        Ok(Log { name: name.into(), size: content.len() as u64, content: content.as_bytes() })
    }

    fn writer() -> Writer<Vec<u8>> {
        Writer::new(Vec::new(), "ann", &Acl::default()).unwrap()
    }

    #[test]
    fn only_the_wanted_containers_are_shown() {
        let mut writer = writer();
        writer.add_container(container(1), [log("stdout", "first")]).unwrap();
        let logs = [log("unread", "xyz"), log("empty", ""), log("é€🪵", "second")];
        writer.add_container(container(2), logs).unwrap();

        let mut seen = Vec::new();
        let visit = |_, log: Log<&mut dyn Read>| {
            if log.name != "unread" {
                seen.push(format!("{}={}", log.name, io::read_to_string(log.content)?));
            }
            Ok(())
        };
        read(Cursor::new(writer.finish().unwrap()), |id| id == container(2), visit).unwrap();
        assert_eq!(seen, ["empty=", "é€🪵=second"]);
    }

    #[test]
    fn a_log_that_shrinks_fails_the_file() {
        let log = Log { name: "stdout".into(), size: 9, content: &b"short"[..] };
        assert!(writer().add_container(container(1), [Ok(log)]).is_err());
    }

    #[test]
    fn text_is_as_java_writes_it() {
        assert_eq!(text("\0🪵").unwrap(), b"\0\x08\xc0\x80\xed\xa0\xbe\xed\xba\xb5");
    }

    #[test]
    fn a_files_name_gives_its_node() {
        let node: NodeId = "rack_1.example:8041".parse().unwrap();
        for stamp in [None, Some(1_700_000_000_000)] {
            assert_eq!(parse_file_name(&file_name_of(&node, stamp)), Some((node.clone(), stamp)));
        }
        assert_eq!(file_name_of(&node, Some(99_999)), "rack_1.example_8041_99999");
        assert_eq!(parse_file_name("rack_1.example_8041.tmp"), None);
    }
}
