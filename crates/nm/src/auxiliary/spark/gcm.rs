//! Spark's `GcmTransportCipher`: each message is its length, and then one of Tink's
//! `AesGcmHkdfStreaming` streams, which is a header and then segments.

use anyhow::{Context, Result, ensure};
use ring::aead::{AES_128_GCM, AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, KeyType, Salt};

use super::messages::LENGTH_BYTES;

const SEGMENT_BYTES: usize = 32 << 10;
const TAG_BYTES: usize = 16;
const NONCE_PREFIX_BYTES: usize = 7;

pub struct Gcm(pub Vec<u8>);

impl Gcm {
    /// The header's first byte gives this: itself, a salt as long as the key, and a nonce's prefix.
    pub fn header_bytes(&self) -> usize {
        1 + self.0.len() + NONCE_PREFIX_BYTES
    }

    /// Spark and Tink disagree on where a first segment ends, so each message here has only one.
    pub fn seal(&self, plain: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(plain.len() + plain.len() / 256 + 64);
        for part in plain.chunks(SEGMENT_BYTES - self.header_bytes() - TAG_BYTES) {
            let start = out.len();
            let length = LENGTH_BYTES + self.header_bytes() + part.len() + TAG_BYTES;
            out.extend((length as u64).to_be_bytes());
            out.push(self.header_bytes() as u8);
            out.extend(rand::random_iter::<u8>().take(self.header_bytes() - 1));
            let (key, prefix) = self.key_for(&out[start..]);
            let body = out.len();
            out.extend_from_slice(part);
            let nonce = nonce(prefix, 0, true);
            let tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), &mut out[body..]);
            out.extend_from_slice(tag.expect("a segment is far below GCM's limit").as_ref());
        }
        out
    }

    /// Appends the plain text of one whole `message`, its length included.
    pub fn open(&self, message: &mut [u8], plain: &mut impl bytes::BufMut) -> Result<()> {
        let parts = message.split_at_mut_checked(LENGTH_BYTES + self.header_bytes());
        let (head, body) = parts.context("an encrypted message is cut short")?;
        let (key, prefix) = self.key_for(head);
        let count = body.len().div_ceil(SEGMENT_BYTES);
        ensure!(count > 0, "an encrypted message is empty");
        for (number, segment) in body.chunks_mut(SEGMENT_BYTES).enumerate() {
            let nonce = nonce(prefix, number as u32, number + 1 == count);
            let opened = key.open_in_place(nonce, Aad::empty(), segment).ok();
            plain.put_slice(opened.context("an encrypted message was altered")?);
        }
        Ok(())
    }

    /// `head` is a message's length and its header.
    fn key_for(&self, head: &[u8]) -> (LessSafeKey, [u8; NONCE_PREFIX_BYTES]) {
        let (length, header) = head.split_at(LENGTH_BYTES);
        let (salt, prefix) = header[1..].split_last_chunk().expect("the header is whole");
        (aes_key(&hkdf(&self.0, salt, length, self.0.len())), *prefix)
    }
}

fn nonce(prefix: [u8; NONCE_PREFIX_BYTES], segment: u32, is_last: bool) -> Nonce {
    let bytes = [&prefix[..], &segment.to_be_bytes(), &[is_last.into()]].concat();
    Nonce::try_assume_unique_for_key(&bytes).expect("these make 12 bytes")
}

/// `bytes` has 16 or 32.
pub fn aes_key(bytes: &[u8]) -> LessSafeKey {
    let algorithm = if bytes.len() == 16 { &AES_128_GCM } else { &AES_256_GCM };
    LessSafeKey::new(UnboundKey::new(algorithm, bytes).expect("the key has one of AES's sizes"))
}

/// With SHA-256.
pub fn hkdf(secret: &[u8], salt: &[u8], info: &[u8], length: usize) -> Vec<u8> {
    struct Length(usize);

    impl KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }

    let mut out = vec![0; length];
    let extracted = Salt::new(HKDF_SHA256, salt).extract(secret);
    let filled = extracted.expand(&[info], Length(length)).and_then(|key| key.fill(&mut out));
    filled.expect("a key is far shorter than HKDF's limit");
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_with_any_byte_changed_is_refused() {
        let gcm = Gcm(vec![7; 16]);
        let sealed = gcm.seal(b"a block");
        let mut plain = Vec::new();
        gcm.open(&mut sealed.clone(), &mut plain).unwrap();
        assert_eq!(plain, b"a block");
        // The header's own length is not read: the key's size gives it.
        for place in (0..sealed.len()).filter(|place| *place != LENGTH_BYTES) {
            let mut changed = sealed.clone();
            changed[place] ^= 1;
            assert!(gcm.open(&mut changed, &mut Vec::new()).is_err(), "{place}");
        }
    }
}
