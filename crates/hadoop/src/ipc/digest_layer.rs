//! DIGEST-MD5's integrity and privacy (RFC 2831, 2.3 and 2.4). Of its ciphers, `3des` is the least weak.

use cbc::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use des::TdesEde2;
use hmac::{Hmac, KeyInit, Mac};
use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

use super::Exception;

const BLOCK_BYTES: usize = 8;
const MAC_BYTES: usize = 10;
const MESSAGE_TYPE: [u8; 2] = [0, 1];
/// The message type and the sequence number.
const TRAILER_BYTES: usize = 6;

#[derive(Clone, Copy)]
pub enum Side {
    Client,
    Server,
}

pub struct DigestLayer {
    outgoing: Direction<cbc::Encryptor<TdesEde2>>,
    incoming: Direction<cbc::Decryptor<TdesEde2>>,
}

struct Direction<Cipher> {
    signing_key: [u8; 16],
    /// Its chain runs on from one message to the next. Absent under integrity alone.
    cipher: Option<Cipher>,
    sequence: u32,
}

impl DigestLayer {
    /// `session_key` is the RFC's H(A1).
    pub fn new(session_key: &[u8], side: Side, encrypt: bool) -> Self {
        let (outgoing, incoming) = match side {
            Side::Client => ("client-to-server", "server-to-client"),
            Side::Server => ("server-to-client", "client-to-server"),
        };
        Self {
            outgoing: Direction::new(session_key, outgoing, encrypt),
            incoming: Direction::new(session_key, incoming, encrypt),
        }
    }

    pub fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>, Exception> {
        let outgoing = &mut self.outgoing;
        let sequence = outgoing.next_sequence()?;
        let mut token = Vec::with_capacity(message.len() + BLOCK_BYTES + MAC_BYTES + TRAILER_BYTES);
        token.extend_from_slice(message);
        if outgoing.cipher.is_some() {
            let padding = BLOCK_BYTES - (message.len() + MAC_BYTES) % BLOCK_BYTES;
            token.resize(message.len() + padding, padding as u8);
        }
        token.extend(outgoing.mac(sequence, message));
        if let Some(cipher) = &mut outgoing.cipher {
            for block in token.as_chunks_mut::<BLOCK_BYTES>().0 {
                cipher.encrypt_block(block.into());
            }
        }
        token.extend(MESSAGE_TYPE);
        token.extend(sequence);
        Ok(token)
    }

    /// Every fault gets the same answer, so that it tells nothing of the plain text.
    pub fn unwrap(&mut self, token: &[u8]) -> Result<Vec<u8>, Exception> {
        let sequence = self.incoming.next_sequence()?;
        self.open(token, sequence).ok_or_else(|| {
            Exception::new(Exception::SASL, "a message was altered, repeated or not protected")
        })
    }

    fn open(&mut self, token: &[u8], sequence: [u8; 4]) -> Option<Vec<u8>> {
        let mut body = token.strip_suffix(&sequence)?.strip_suffix(&MESSAGE_TYPE)?.to_vec();
        if let Some(cipher) = &mut self.incoming.cipher {
            let (blocks, []) = body.as_chunks_mut::<BLOCK_BYTES>() else { return None };
            blocks.iter_mut().for_each(|block| cipher.decrypt_block(block.into()));
        }
        let mac = body.split_off(body.len().checked_sub(MAC_BYTES)?);
        let mut is_padded = true;
        if self.incoming.cipher.is_some() {
            let count = (*body.last()?).clamp(1, BLOCK_BYTES as u8);
            let padding = body.split_off(body.len().saturating_sub(count.into()));
            is_padded = padding == vec![count; count.into()];
        }
        let is_signed: bool = self.incoming.mac(sequence, &body)[..].ct_eq(&mac).into();
        (is_signed && is_padded).then_some(body)
    }
}

impl<Cipher: KeyIvInit> Direction<Cipher> {
    fn new(session_key: &[u8], way: &str, encrypt: bool) -> Self {
        let derive = |constant: String| -> [u8; 16] {
            Md5::new().chain_update(session_key).chain_update(constant).finalize().into()
        };
        let sealing_key = derive(format!("Digest H(A1) to {way} sealing key magic constant"));
        let keys = [des_key(&sealing_key[..7]), des_key(&sealing_key[7..14])].concat();
        let cipher = || Cipher::new_from_slices(&keys, &sealing_key[8..]).expect("the sizes fit");
        Self {
            signing_key: derive(format!("Digest session key to {way} signing key magic constant")),
            cipher: encrypt.then(cipher),
            sequence: 0,
        }
    }

    /// A number is never used twice, or an old message could pass for a new one.
    fn next_sequence(&mut self) -> Result<[u8; 4], Exception> {
        let spent = || Exception::new(Exception::SASL, "the connection has run out of numbers");
        let sequence = self.sequence;
        self.sequence = sequence.checked_add(1).ok_or_else(spent)?;
        Ok(sequence.to_be_bytes())
    }

    fn mac(&self, sequence: [u8; 4], message: &[u8]) -> [u8; MAC_BYTES] {
        let mac = <Hmac<Md5> as KeyInit>::new_from_slice(&self.signing_key).expect("any size fits");
        let whole = mac.chain_update(sequence).chain_update(message).finalize().into_bytes();
        std::array::from_fn(|index| whole[index])
    }
}

/// DES takes seven bits of a key from the top of each of eight bytes.
fn des_key(seven_bytes: &[u8]) -> [u8; 8] {
    let bits = seven_bytes.iter().fold(0_u64, |bits, byte| (bits << 8) | u64::from(*byte));
    std::array::from_fn(|index| ((bits >> (49 - 7 * index)) << 1) as u8)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pair(encrypt: bool) -> [DigestLayer; 2] {
        [Side::Client, Side::Server].map(|side| DigestLayer::new(b"session", side, encrypt))
    }

    proptest! {
        #[test]
        fn messages_arrive_once_in_order_and_one_way(messages: [Vec<u8>; 3], encrypt: bool) {
            let [mut client, mut server] = pair(encrypt);
            let tokens = messages.each_ref().map(|message| client.wrap(message).unwrap());
            for (token, message) in tokens.iter().zip(&messages) {
                prop_assert_eq!(&server.unwrap(token)?, message);
                let is_plain = message.len() >= 8 && token.starts_with(message);
                prop_assert_eq!(is_plain, !encrypt && message.len() >= 8);
            }
            prop_assert!(server.unwrap(&tokens[2]).is_err(), "repeated");
            prop_assert!(pair(encrypt)[1].unwrap(&tokens[1]).is_err(), "out of order");
            prop_assert!(client.unwrap(&tokens[0]).is_err(), "sent back");
        }

        #[test]
        fn a_changed_or_cut_token_is_refused(
            message: Vec<u8>,
            encrypt: bool,
            place: prop::sample::Index,
            flip in 1..=255_u8,
        ) {
            let mut token = pair(encrypt)[0].wrap(&message)?;
            let cut = &token[1 + place.index(token.len())..];
            prop_assert!(pair(encrypt)[1].unwrap(cut).is_err());
            *place.get_mut(&mut token) ^= flip;
            prop_assert!(pair(encrypt)[1].unwrap(&token).is_err());
        }
    }
}
