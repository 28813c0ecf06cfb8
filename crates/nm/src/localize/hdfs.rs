//! Fetching a file or a folder from HDFS.

use std::io::{BufReader, SeekFrom};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use triply_storage::issuer::check_fit_for_keytab;
use triply_storage::{Entry, Keytab, Login, Store};
use url::Url;

use super::unpack::Budget;

/// Each read is a request to a DataNode.
const READ_BYTES: usize = 8 << 20;
const OTHERS_READ: u32 = 0o004;
const OTHERS_PASS: u32 = 0o001;

/// Acts as the process's tokens or `HADOOP_USER_NAME` say, or with the node's own `keytab`.
/// `check` is shown the source's modification time first, and may refuse it.
pub fn download(
    url: &Url,
    keytab: Option<&Keytab>,
    check: impl FnOnce(u64) -> Result<()>,
    budget: &mut Budget,
    target: &Path,
) -> Result<()> {
    if keytab.is_some() {
        check_fit_for_keytab(url)?;
    }
    let (store, path) = Store::open(url, keytab.map_or(Login::Process, Login::Keytab))?;
    // The node may read what the job's user may not, such as everybody's logs.
    let only_public = keytab.is_some() && store.is_kerberized();
    if only_public {
        check_way_is_public(&store, &path)?;
    }
    let source = store.find(&path)?.context("HDFS has no such file")?;
    if only_public {
        check_is_public(&path, &source)?;
    }
    check(source.modified_ms)?;

    let mut pending = vec![(path, source, target.to_owned())];
    while let Some((path, source, target)) = pending.pop() {
        if !source.is_folder {
            let mut input = store.read(&path)?;
            let is_whole = input.seek(SeekFrom::End(0))? >= source.length;
            ensure!(is_whole, "{path} is still being written; close it");
            input.rewind()?;
            budget.write_file(BufReader::with_capacity(READ_BYTES, input), &target)?;
            continue;
        }
        budget.make_folder(&target)?;
        let entries = store.list(&path)?;
        let is_gone = entries.is_empty() && store.find(&path)?.is_none();
        ensure!(!is_gone, "{path} was removed while it was being fetched");
        for entry in entries {
            let name = &entry.name;
            ensure!(Path::new(name).file_name().is_some(), "{path} holds a file named {name:?}");
            let path = format!("{}/{name}", path.trim_end_matches('/'));
            if only_public {
                check_is_public(&path, &entry)?;
            }
            let target = target.join(name);
            pending.push((path, entry, target));
        }
    }
    Ok(())
}

/// As `FSDownload.isPublic` does.
fn check_way_is_public(store: &Store, path: &str) -> Result<()> {
    // Below `/.reserved` a file is named by its number, whatever folders it is in.
    let is_plain = path.split('/').all(|name| ![".reserved", ".."].contains(&name));
    ensure!(is_plain, "a public resource must be named by its plain path");
    let mut folders: Vec<_> = Path::new(path).ancestors().skip(1).collect();
    folders.reverse();
    for folder in folders.into_iter().filter_map(Path::to_str) {
        // The folders above a mount point of viewfs need not exist.
        if let Some(entry) = store.find(folder)? {
            check_others(folder, &entry, OTHERS_PASS)?;
        }
    }
    Ok(())
}

fn check_is_public(path: &str, entry: &Entry) -> Result<()> {
    check_others(path, entry, if entry.is_folder { OTHERS_READ | OTHERS_PASS } else { OTHERS_READ })
}

fn check_others(path: &str, entry: &Entry, rights: u32) -> Result<()> {
    ensure!(
        entry.mode & rights == rights,
        "{path} is not publicly accessible; open it to everybody, or make the resource private"
    );
    Ok(())
}
