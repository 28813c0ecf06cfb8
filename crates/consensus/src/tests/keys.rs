//! What a change of key does to the log.

use std::fs::{self, File};

use super::*;
use crate::StateKey;

/// It has no state, and takes up the newest key when it is told to.
#[derive(Clone)]
struct KeyTaker(Keyring);

impl Machine for KeyTaker {
    type Output = ();
    type Image = BTreeSet<Bytes>;
    const FEATURE_LEVEL: u32 = 2;

    fn level_in_use(&self) -> u32 {
        2
    }

    fn apply(&mut self, _index: u64, word: Bytes) -> Result<(), Unreadable> {
        if word == "rekey" {
            self.0.take_up(self.0.newest().unwrap().id())?;
        }
        Ok(())
    }

    fn image(&self) -> Self::Image {
        BTreeSet::new()
    }

    fn restore(&mut self, _: Bytes) -> Result<(), Unreadable> {
        Ok(())
    }
}

#[tokio::test]
async fn entries_under_the_old_key_go_even_if_the_old_snapshot_is_slow_to_delete() {
    let mut cluster = Cluster::empty(Tuning::default());
    let key_file = cluster.dir.path().join("state.key");
    fs::write(&key_file, StateKey::file_text(&[StateKey::random()])).unwrap();
    cluster.keyring = Keyring::open(key_file).unwrap();
    cluster.start("rm1").await.unwrap();
    cluster.admin().bootstrap().await.unwrap();
    cluster.write("first").await;
    cluster.kill("rm1").await;

    let replica = cluster.open("rm1", &KeyTaker(cluster.keyring.clone())).await.unwrap();
    let (folder, write) = (&replica.runtime.local.folder, async |word: &'static str| {
        eventually(async || replica.propose(|| word.into()).await.ok()).await
    });
    eventually(async || replica.checkpoint().await.ok()).await;
    eventually(async || folder.snapshot.summary()).await;
    write("under the old key").await;
    let last_old = folder.wal.last().unwrap().index;
    // The hole takes no space, but hundreds of steps to release.
    File::options().write(true).open(folder.snapshot.path()).unwrap().set_len(2 << 30).unwrap();

    write("rekey").await;
    eventually(async || folder.wal.purged().filter(|purged| purged.index >= last_old)).await;
}
