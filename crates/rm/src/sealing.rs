//! Encrypting entries and images whole, so that no secret in them needs care of its own.
//!
//! It happens beneath `apply`, which sees only plain entries. An image is encrypted with the key of
//! the latest encrypted entry, and with a salt that follows from its contents, so equal states still
//! give equal bytes.

use std::path::PathBuf;

use bytes::Bytes;
use prost::Message;
use triply_consensus::{
    KeyError, KeyId, Keyring, LOG_FILE_BYTES, StateKey, Unreadable, encode_around,
};
use triply_net::tls::TlsFiles;
use triply_proto::store::{Entry, Sealed, SealedEntry, SealedSnapshot, SnapshotCounts};
use triply_state::{Cluster, FEATURE_LEVEL};

pub const STATE_KEY_FILE: &str = "state.key";
/// The feature level from which the state may be encrypted.
pub(crate) const LEVEL: u32 = 2;
/// The numbers of `SealedSnapshot.snapshot` and `Sealed.ciphertext`.
const SNAPSHOT_FIELD: u32 = 50;
const CIPHERTEXT_FIELD: u32 = 3;

/// What can be told of an image without its key.
pub struct ImageSummary {
    pub feature_level: u32,
    pub key: Option<KeyId>,
    pub counts: SnapshotCounts,
}

/// It lies beside the replica's other key, and so apart from the data that it protects.
pub fn state_key_file(tls: &TlsFiles) -> PathBuf {
    tls.key.as_ref().unwrap_or(&tls.ca).with_file_name(STATE_KEY_FILE)
}

/// `replaces_key` pads the entry, so that all earlier entries lie in files that can be deleted.
pub(crate) fn seal_entry(entry: &Entry, key: &StateKey, replaces_key: bool) -> Vec<u8> {
    let (mut message, salt) = (entry.encode_to_vec(), rand::random::<[u8; 24]>());
    key.encrypt(&salt, &mut message);
    let sealed = Sealed {
        key_id: key.id().0,
        salt: Bytes::copy_from_slice(&salt),
        ciphertext: message.into(),
    };
    let padding = match replaces_key {
        true => vec![0; LOG_FILE_BYTES.saturating_sub(sealed.ciphertext.len())],
        false => Vec::new(),
    };
    let feature_level = entry.feature_level.max(LEVEL);
    SealedEntry { feature_level, entry: Some(sealed), padding: padding.into() }.encode_to_vec()
}

/// Decodes an entry of the log, encrypted or not.
pub fn open_entry(stored: Bytes, keyring: &Keyring) -> Result<Entry, Unreadable> {
    let plain = match SealedEntry::decode(stored.clone()).map_err(Unreadable::format)?.entry {
        Some(sealed) => open(sealed, keyring)?.into(),
        None => stored,
    };
    Entry::decode(plain).map_err(Unreadable::format)
}

pub(crate) fn seal_image(cluster: &Cluster, key: &StateKey) -> Vec<u8> {
    let mut image = cluster.encode();
    let salt = Bytes::copy_from_slice(&key.salt_for(&image));
    key.encrypt(&salt, &mut image);
    let inside = Sealed { key_id: key.id().0, salt, ciphertext: Bytes::new() };
    let (feature_level, counts) = (cluster.feature_level(), counts_of(cluster));
    let outside = SealedSnapshot { feature_level, counts, snapshot: None };
    encode_around(&outside, SNAPSHOT_FIELD, encode_around(&inside, CIPHERTEXT_FIELD, image))
}

/// Decodes the image in a snapshot or a backup, encrypted or not.
pub fn open_image(image: &Bytes, keyring: &Keyring) -> Result<Cluster, Unreadable> {
    let decoded = match outside_of(image)?.snapshot {
        Some(sealed) => Cluster::decode(&open(sealed, keyring)?),
        None => Cluster::decode(image),
    };
    decoded.map_err(Unreadable::format)
}

pub fn summarize_image(image: &Bytes) -> Result<ImageSummary, Unreadable> {
    let SealedSnapshot { feature_level, snapshot, counts } = outside_of(image)?;
    let key = snapshot.map(|sealed| KeyId(sealed.key_id));
    let counts = match key {
        Some(_) => counts,
        None => counts_of(&Cluster::decode(image).map_err(Unreadable::format)?),
    };
    Ok(ImageSummary { feature_level, key, counts })
}

fn outside_of(image: &Bytes) -> Result<SealedSnapshot, Unreadable> {
    let outside = SealedSnapshot::decode(image.clone()).map_err(Unreadable::format)?;
    if outside.feature_level > FEATURE_LEVEL {
        let too_new = triply_state::Unreadable::FeatureLevel(outside.feature_level);
        return Err(Unreadable::format(too_new));
    }
    Ok(outside)
}

fn counts_of(cluster: &Cluster) -> SnapshotCounts {
    SnapshotCounts {
        queue_revision: cluster.queue_revision(),
        applications: cluster.applications().count() as u64,
        live_applications: cluster.live_applications().count() as u64,
        containers: cluster.container_count() as u64,
        nodes: cluster.nodes().count() as u64,
    }
}

fn open(sealed: Sealed, keyring: &Keyring) -> Result<Vec<u8>, KeyError> {
    keyring.take_up(KeyId(sealed.key_id))?.decrypt(&sealed.salt, sealed.ciphertext.into())
}
