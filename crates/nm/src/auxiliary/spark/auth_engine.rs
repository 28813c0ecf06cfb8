//! Spark's `AuthEngine`, which `spark.network.crypto.enabled` turns on.
//!
//! Each side sends a fresh X25519 key, encrypted under the application's secret. So only a holder of
//! that secret can learn the keys of the session.

use anyhow::{Result, anyhow, ensure};
use ring::aead::{AES_128_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce};
use ring::agreement::{EphemeralPrivateKey, UnparsedPublicKey, X25519, agree_ephemeral};
use ring::error::Unspecified;
use ring::rand::SystemRandom;

use super::gcm::{aes_key, hkdf};
use super::wire::{Reader, put_bytes};

/// The first byte of its messages.
pub const TAG: u8 = 0xFB;
/// The first byte of a challenge in the weak exchange that this one replaced in Spark 3.1.3.
pub const RETIRED_TAG: u8 = 0xFA;

pub struct AuthMessage<'a> {
    pub application: &'a str,
    salt: &'a [u8],
    /// A nonce, the sender's public key, and a tag.
    sealed_key: &'a [u8],
    /// All of it, as it was sent.
    encoded: &'a [u8],
}

pub struct SessionKeys {
    /// For each `spark.network.crypto.authEngineVersion`. The exchange does not say which is in use.
    pub by_version: [Vec<u8>; 2],
    pub incoming_iv: Vec<u8>,
    pub outgoing_iv: Vec<u8>,
}

impl<'a> AuthMessage<'a> {
    pub fn parse(encoded: &'a [u8]) -> Result<Self> {
        let mut fields = Reader(encoded);
        ensure!(fields.byte()? == TAG, "that is no challenge");
        let (application, salt, sealed_key) = (fields.text()?, fields.bytes()?, fields.bytes()?);
        Ok(Self { application, salt, sealed_key, encoded })
    }

    /// The answer to this challenge, and the keys that follow from the two.
    pub fn answer(&self, secret: &[u8]) -> Result<(Vec<u8>, SessionKeys)> {
        self.exchange(secret).map_err(|Unspecified| anyhow!("Authentication failed."))
    }

    fn exchange(&self, secret: &[u8]) -> Result<(Vec<u8>, SessionKeys), Unspecified> {
        let (nonce, sealed) = self.sealed_key.split_first_chunk().ok_or(Unspecified)?;
        let (key, context) = self.wrapping_key(secret, self.salt, &[]);
        let mut sealed = sealed.to_vec();
        let theirs = key.open_in_place(
            Nonce::assume_unique_for_key(*nonce),
            Aad::from(context),
            &mut sealed,
        )?;

        let ours = EphemeralPrivateKey::generate(&X25519, &SystemRandom::new())?;
        let (salt, nonce) = (rand::random::<[u8; 16]>(), rand::random::<[u8; NONCE_LEN]>());
        let (key, context) = self.wrapping_key(secret, &salt, self.encoded);
        let mut public = ours.compute_public_key()?.as_ref().to_vec();
        let unique = Nonce::assume_unique_for_key(nonce);
        key.seal_in_place_append_tag(unique, Aad::from(context), &mut public)?;
        let mut answer = vec![TAG];
        put_bytes(&mut answer, self.application);
        put_bytes(&mut answer, salt);
        put_bytes(&mut answer, [&nonce[..], &public].concat());

        let shared =
            agree_ephemeral(ours, &UnparsedPublicKey::new(&X25519, &*theirs), <[u8]>::to_vec)?;
        let transcript = [self.encoded, &answer].concat();
        let derive = |purpose: &str| hkdf(&shared, &transcript, purpose.as_bytes(), 16);
        // The names of the two IVs are from the client's side, and so the other way round.
        let keys = SessionKeys {
            by_version: [shared.clone(), derive("derivedKey")],
            incoming_iv: derive("outputIv"),
            outgoing_iv: derive("inputIv"),
        };
        Ok((answer, keys))
    }

    /// The key that encrypts a public key, and the data to which that is bound.
    fn wrapping_key(&self, secret: &[u8], salt: &[u8], earlier: &[u8]) -> (LessSafeKey, Vec<u8>) {
        let context = [self.application.as_bytes(), salt, earlier].concat();
        (aes_key(&hkdf(secret, salt, &context, AES_128_GCM.key_len())), context)
    }
}
