//! What encrypts a connection, once its caller has authenticated.

use aes::{Aes128, Aes256};
use anyhow::{Context, Result, ensure};
use bytes::{Buf, BytesMut};
use ctr::Ctr128BE;
use ctr::cipher::{KeyIvInit, StreamCipher};
use triply_hadoop::ipc::digest_layer::DigestLayer;

use super::auth_engine::SessionKeys;
use super::gcm::Gcm;
use super::messages::LENGTH_BYTES;

/// Of a frame from a client, and of an encrypted message that holds one.
const MAX_FRAME_BYTES: u64 = 4 << 20;
/// Spark's default for `spark.network.sasl.maxEncryptedBlockSize`.
const SASL_BLOCK_BYTES: usize = 64 << 10;

pub enum Cipher {
    None,
    Sasl(Box<DigestLayer>),
    /// The auth engine does not say which cipher the client uses. Its first bytes will.
    Undecided(SessionKeys),
    Ctr {
        incoming: Keystream,
        outgoing: Keystream,
    },
    Gcm(Gcm),
}

pub enum Keystream {
    Short(Box<Ctr128BE<Aes128>>),
    Long(Box<Ctr128BE<Aes256>>),
}

impl Cipher {
    pub fn seal(&mut self, mut plain: Vec<u8>) -> Result<Vec<u8>> {
        match self {
            Self::None => Ok(plain),
            Self::Undecided(_) => {
                ensure!(plain.is_empty(), "there is an answer before any request");
                Ok(plain)
            }
            Self::Ctr { outgoing, .. } => {
                outgoing.apply(&mut plain);
                Ok(plain)
            }
            Self::Gcm(gcm) => Ok(gcm.seal(&plain)),
            Self::Sasl(layer) => {
                let mut out = Vec::new();
                for part in plain.chunks(SASL_BLOCK_BYTES) {
                    let token = layer.wrap(part)?;
                    out.extend(((LENGTH_BYTES + token.len()) as u64).to_be_bytes());
                    out.extend(token);
                }
                Ok(out)
            }
        }
    }

    /// Moves as much of `sealed` as can be opened yet to the end of `plain`.
    pub fn open(&mut self, sealed: &mut BytesMut, plain: &mut BytesMut) -> Result<()> {
        match self {
            Self::None => plain.extend_from_slice(&sealed.split()),
            Self::Undecided(keys) => {
                if let Some(start) = sealed.first_chunk() {
                    *self = recognize(keys, start).context("the caller uses an unknown cipher")?;
                    return self.open(sealed, plain);
                }
            }
            Self::Ctr { incoming, .. } => {
                incoming.apply(sealed);
                plain.extend_from_slice(&sealed.split());
            }
            Self::Gcm(gcm) => {
                while let Some(mut message) = take_frame(sealed)? {
                    gcm.open(&mut message, plain)?;
                }
            }
            Self::Sasl(layer) => {
                while let Some(message) = take_frame(sealed)? {
                    plain.extend_from_slice(&layer.unwrap(&message[LENGTH_BYTES..])?);
                }
            }
        }
        Ok(())
    }
}

/// The first frame in `bytes` with its length, if all of it has come.
pub fn take_frame(bytes: &mut BytesMut) -> Result<Option<BytesMut>> {
    let Ok(length) = (&bytes[..]).try_get_u64() else { return Ok(None) };
    ensure!(
        is_frame_length(length),
        "a frame of {length} bytes is beyond the limit, or is not Spark's"
    );
    Ok((bytes.len() as u64 >= length).then(|| bytes.split_to(length as usize)))
}

fn is_frame_length(length: u64) -> bool {
    (LENGTH_BYTES as u64 + 1..=MAX_FRAME_BYTES).contains(&length)
}

/// Under GCM a connection begins with a length in the clear, and under CTR with an encrypted one. A
/// wrong key gives so small a number once in 2^42 times.
fn recognize(keys: &SessionKeys, start: &[u8; LENGTH_BYTES + 1]) -> Option<Cipher> {
    let [length @ .., header_bytes] = *start;
    keys.by_version.iter().find_map(|key| {
        let gcm = Gcm(key.clone());
        if is_frame_length(u64::from_be_bytes(length))
            && gcm.header_bytes() == usize::from(header_bytes)
        {
            return Some(Cipher::Gcm(gcm));
        }
        let mut decrypted = length;
        Keystream::new(key, &keys.incoming_iv).apply(&mut decrypted);
        is_frame_length(u64::from_be_bytes(decrypted)).then(|| Cipher::Ctr {
            incoming: Keystream::new(key, &keys.incoming_iv),
            outgoing: Keystream::new(key, &keys.outgoing_iv),
        })
    })
}

impl Keystream {
    fn new(key: &[u8], iv: &[u8]) -> Self {
        let made = match key.len() {
            16 => KeyIvInit::new_from_slices(key, iv).map(|it| Self::Short(Box::new(it))),
            _ => KeyIvInit::new_from_slices(key, iv).map(|it| Self::Long(Box::new(it))),
        };
        made.expect("the auth engine gives keys and IVs of AES's sizes")
    }

    fn apply(&mut self, bytes: &mut [u8]) {
        match self {
            Self::Short(stream) => stream.apply_keystream(bytes),
            Self::Long(stream) => stream.apply_keystream(bytes),
        }
    }
}
