//! The formats by which MapReduce's and Tez's reducers fetch the output of maps.

use std::io::{self, BufReader, Read};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::{Buf, Bytes};
use subtle::ConstantTimeEq;
use triply_proto::v1::ApplicationId;

use crate::tokens::hmac_sha1;
use crate::writable::{Malformed, put_bytes, put_vlong, take_token};

/// The auxiliary service's name.
pub const SERVICE: &str = "mapreduce_shuffle";
/// Both a request and its reply carry these.
pub const VERSION_HEADERS: [(&str, &str); 2] = [("name", "mapreduce"), ("version", "1.0.0")];

const ENTRY_BYTES: usize = 24;

/// What a node tells masters of the service.
pub fn metadata(port: u16) -> Bytes {
    Bytes::from_owner(i32::from(port).to_be_bytes())
}

/// Reads a job's id, such as `job_1700000000000_0001`.
pub fn application_of(job: &str) -> Option<ApplicationId> {
    format!("application_{}", job.strip_prefix("job_")?).parse().ok()
}

/// The key that a job's tasks share with the nodes that hold their output.
pub struct JobSecret(Bytes);

impl JobSecret {
    /// From the service's data in a launch, which is the job's token.
    pub fn parse(mut service_data: Bytes) -> Result<Self, Malformed> {
        Ok(Self(take_token(&mut service_data)?.password))
    }

    /// If `url_hash` proves that the caller knows the secret, the reply's proof that the node does.
    pub fn reply_hash(&self, port: u16, path_and_query: &str, url_hash: &str) -> Option<String> {
        let expected = self.hash(&format!("{port}{path_and_query}"));
        bool::from(expected.as_bytes().ct_eq(url_hash.as_bytes())).then(|| self.hash(url_hash))
    }

    fn hash(&self, text: &str) -> String {
        BASE64_STANDARD.encode(hmac_sha1(&self.0, text.as_bytes()))
    }
}

/// One reducer's part of a map's output file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub offset: u64,
    pub length: u64,
    uncompressed_length: u64,
    reducer: u32,
}

impl Part {
    /// Reads a map's index of `index_bytes`, as Hadoop's `SpillRecord` does, but keeps one entry
    /// only. Gives nothing if the index is damaged, or has no such reducer.
    pub fn find(index: impl Read, index_bytes: u64, reducer: u32) -> io::Result<Option<Self>> {
        let mut index = BufReader::new(index);
        let (mut hasher, mut found) = (crc32fast::Hasher::new(), None);
        let mut entry = [0; ENTRY_BYTES];
        for number in 0..index_bytes / ENTRY_BYTES as u64 {
            index.read_exact(&mut entry)?;
            hasher.update(&entry);
            if number == u64::from(reducer) {
                let mut fields = &entry[..];
                let (offset, uncompressed_length) = (fields.get_u64(), fields.get_u64());
                found =
                    Some(Self { offset, length: fields.get_u64(), uncompressed_length, reducer });
            }
        }
        let mut checksum = [0; 8];
        index.read_exact(&mut checksum)?;
        Ok(found.filter(|_| u64::from_be_bytes(checksum) == u64::from(hasher.finalize())))
    }

    /// What goes before its bytes in a reply.
    pub fn header(&self, map: &str) -> Vec<u8> {
        let mut header = Vec::new();
        put_bytes(&mut header, map.as_bytes());
        for number in [self.length, self.uncompressed_length, self.reducer.into()] {
            put_vlong(&mut header, number as i64);
        }
        header
    }
}
