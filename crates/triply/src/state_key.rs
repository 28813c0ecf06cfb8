//! The master copy of `state.key`, which lies beside the authority, and the replicas' copies of it.

use std::path::Path;

use triply_consensus::StateKey;
use triply_net::tls::{Authority, write_private};
use triply_rm::STATE_KEY_FILE;

/// The keys of the cluster whose authority is in `dir`, writing the first if there is none.
///
/// The first is derived from the authority's own key. So two administrators get the same one, and a
/// copy of the authority from before the cluster was encrypted still opens its backups.
pub fn of(authority: &Authority, dir: &Path) -> anyhow::Result<Vec<StateKey>> {
    let mut keys = StateKey::read_all(&dir.join(STATE_KEY_FILE))?;
    if keys.is_empty() {
        keys.push(StateKey::new(authority.derive_secret("Triply state key")));
        copy_to(dir, &keys)?;
    }
    Ok(keys)
}

/// Adds a new key to `keys`, and to their master copy in `dir`.
pub fn rotate(dir: &Path, keys: &mut Vec<StateKey>) -> anyhow::Result<()> {
    keys.push(StateKey::random());
    let file = triply_text::behind_link(&dir.join(STATE_KEY_FILE));
    Ok(write_private(&file, &StateKey::file_text(keys))?)
}

pub fn copy_to(dir: &Path, keys: &[StateKey]) -> anyhow::Result<()> {
    Ok(write_private(&dir.join(STATE_KEY_FILE), &StateKey::file_text(keys))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_writes_through_a_link() {
        let [dir, vault] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [link, file] = [&dir, &vault].map(|folder| folder.path().join(STATE_KEY_FILE));
        let mut keys = vec![StateKey::random()];
        copy_to(vault.path(), &keys).unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        rotate(dir.path(), &mut keys).unwrap();
        assert!(link.is_symlink());
        assert_eq!(StateKey::read_all(&file).unwrap().len(), 2);
    }
}
