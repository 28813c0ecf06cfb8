//! What the node keeps in order to reach HDFS for an application, and to upload its logs.

use bytes::Bytes;
use prost::Message;
use triply_hadoop::credentials::Credentials;
use triply_proto::v1::LogPatterns;

/// Tokens of launches are gathered up to this size, as the record rewrites them with each start.
const MAX_TOKEN_BYTES: usize = 64 << 10;

/// A message of the node's record. Later versions read it, so fields are only ever added.
#[derive(Clone, PartialEq, Message)]
pub struct Archiving {
    #[prost(message, optional, tag = "1")]
    pub patterns: Option<LogPatterns>,
    /// A credentials file with the newest tokens for storage that its launches brought.
    #[prost(bytes = "bytes", tag = "2")]
    pub own_tokens: Bytes,
    /// One with those that the leader got as its user's proxy.
    #[prost(bytes = "bytes", tag = "3")]
    pub system_tokens: Bytes,
    /// Absent until the leader has been asked for those, and zero if it had none.
    #[prost(uint64, optional, tag = "4")]
    pub system_version: Option<u64>,
    /// The stamp of the latest upload that began while it ran.
    #[prost(uint64, optional, tag = "5")]
    pub last_roll: Option<u64>,
}

impl Archiving {
    pub fn note_launch(&mut self, patterns: Option<&LogPatterns>, credentials: &[u8]) {
        self.patterns = patterns.cloned();
        let gathered = self.own_tokens_with(credentials);
        if gathered != Credentials::default() {
            let encoded = gathered.encode();
            if encoded.len() <= MAX_TOKEN_BYTES {
                self.own_tokens = encoded.into();
            }
        }
    }

    /// The credentials file for uploads, or for a fetch whose launch brought `credentials`.
    pub fn tokens(&self, credentials: &[u8]) -> Vec<u8> {
        let mut all = self.own_tokens_with(credentials);
        // These are the ones that the leader keeps alive.
        let system = Credentials::parse(&self.system_tokens).unwrap_or_default();
        system.tokens().for_each(|token| all.add(token.clone()));
        all.encode()
    }

    pub fn forget_tokens(&mut self) {
        (self.own_tokens, self.system_tokens, self.system_version) = Default::default();
    }

    /// The stamp of the upload at the end, which is the same however often that is repeated.
    pub fn final_stamp(&self) -> Option<u64> {
        self.last_roll.map(|stamp| stamp + 1)
    }

    /// Takes a stamp that no upload has had, whatever the clock has done.
    pub fn begin_roll(&mut self, now_ms: u64) -> u64 {
        // A smaller number would read as a port.
        let earliest = self.final_stamp().unwrap_or(u16::MAX.into()) + 1;
        *self.last_roll.insert(now_ms.max(earliest))
    }

    fn own_tokens_with(&self, credentials: &[u8]) -> Credentials {
        let mut own = Credentials::parse(&self.own_tokens).unwrap_or_default();
        own.add_storage_tokens(Credentials::parse(credentials).unwrap_or_default());
        own
    }
}
