//! Fetching a file or a folder from HDFS, as the user whom `HADOOP_USER_NAME` names.

use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use triply_storage::{Entry, Store};
use url::Url;

use super::unpack::Budget;

/// Each read is a request to a DataNode.
const READ_BYTES: usize = 8 << 20;

/// `check` is shown the source's modification time first, and may refuse it.
pub fn download(
    url: &Url,
    check: impl FnOnce(u64) -> Result<()>,
    budget: &mut Budget,
    target: &Path,
) -> Result<()> {
    let (store, path) = Store::open(url, None)?;
    let source = store.find(&path)?.context("HDFS has no such file")?;
    check(source.modified_ms)?;

    let mut pending = vec![(path, source.is_folder, target.to_owned())];
    while let Some((path, is_folder, target)) = pending.pop() {
        if !is_folder {
            budget.write_file(BufReader::with_capacity(READ_BYTES, store.read(&path)?), &target)?;
            continue;
        }
        budget.make_folder(&target)?;
        for Entry { name, is_folder, .. } in store.list(&path)? {
            ensure!(Path::new(&name).file_name().is_some(), "{path} holds a file named {name:?}");
            let path = format!("{}/{name}", path.trim_end_matches('/'));
            pending.push((path, is_folder, target.join(name)));
        }
    }
    Ok(())
}
