//! Hadoop's credentials file: the tokens and secrets that a container starts with.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use triply_proto::v1::Token;
use url::Url;

use crate::{
    proto::common,
    storage_tokens::{Identifier, is_for_storage},
    writable::{
        Malformed, put_bytes, put_token, put_vlong, take_bytes, take_text, take_token, take_vlong,
    },
};

const MAGIC: &[u8] = b"HDTS";
const WRITABLE_FORMAT: u8 = 0;
const PROTOBUF_FORMAT: u8 = 1;
/// With a file system's URL, the alias under which a client notes that file system's key provider.
const KEY_PROVIDER_ALIAS: &str = "dfs-kms-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the credentials are not in Hadoop's token storage format, or are cut short")]
pub struct CredentialsError;

/// Tokens and secrets, by alias.
#[derive(Clone, Default, PartialEq)]
pub struct Credentials {
    tokens: BTreeMap<String, Token>,
    secrets: BTreeMap<String, Bytes>,
}

impl Credentials {
    pub fn new(tokens: BTreeMap<String, Token>, secrets: BTreeMap<String, Bytes>) -> Self {
        Self { tokens, secrets }
    }

    /// Reads either of Hadoop's formats. No bytes at all are no credentials.
    pub fn parse(file: &[u8]) -> Result<Self, CredentialsError> {
        match file.strip_prefix(MAGIC) {
            Some([WRITABLE_FORMAT, body @ ..]) => {
                Self::from_writable(Bytes::copy_from_slice(body)).map_err(|_| CredentialsError)
            }
            Some([PROTOBUF_FORMAT, body @ ..]) => {
                Self::from_protobuf(body).map_err(|_| CredentialsError)
            }
            _ if file.is_empty() => Ok(Self::default()),
            _ => Err(CredentialsError),
        }
    }

    /// Files `token` under its service, as Hadoop's client does when it renews one, so that the
    /// renewed token replaces it.
    pub fn add(&mut self, token: Token) {
        self.tokens.insert(token.service.clone(), token);
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.tokens.values()
    }

    pub fn retain(&mut self, mut keeps: impl FnMut(&Token) -> bool) {
        self.tokens.retain(|_, token| keeps(token));
    }

    pub fn token_of_kind(&self, kind: &str) -> Option<&Token> {
        self.tokens.values().find(|token| token.kind == kind)
    }

    /// The URI of the key provider that the submitter found for `file_system`.
    pub fn key_provider_of(&self, file_system: &Url) -> Option<&str> {
        let (scheme, authority) = (file_system.scheme(), file_system.authority());
        let noted = self.secrets.get(&format!("{KEY_PROVIDER_ALIAS}{scheme}://{authority}"))?;
        str::from_utf8(noted).ok()
    }

    /// Takes in what `other` holds for HDFS and its key servers. Of two tokens for one service, the
    /// one that was issued later stays.
    pub fn add_storage_tokens(&mut self, other: Self) {
        let issued_ms = |token: &Token| Identifier::of(token).map_or(0, |it| it.issued_ms);
        for token in other.tokens.into_values().filter(is_for_storage) {
            if self.tokens.get(&token.service).is_none_or(|own| issued_ms(own) <= issued_ms(&token))
            {
                self.add(token);
            }
        }
        let notes = other.secrets.into_iter();
        self.secrets.extend(notes.filter(|(alias, _)| alias.starts_with(KEY_PROVIDER_ALIAS)));
    }

    /// In the older format, which every Hadoop reads.
    pub fn encode(&self) -> Vec<u8> {
        let mut file = [MAGIC, &[WRITABLE_FORMAT]].concat();
        put_vlong(&mut file, self.tokens.len() as i64);
        for (alias, token) in &self.tokens {
            put_bytes(&mut file, alias.as_bytes());
            put_token(&mut file, token);
        }
        put_vlong(&mut file, self.secrets.len() as i64);
        for (alias, secret) in &self.secrets {
            put_bytes(&mut file, alias.as_bytes());
            put_bytes(&mut file, secret);
        }
        file
    }

    fn from_writable(mut body: Bytes) -> Result<Self, Malformed> {
        let mut credentials = Self::default();
        for _ in 0..take_vlong(&mut body)? {
            credentials.tokens.insert(take_text(&mut body)?, take_token(&mut body)?);
        }
        for _ in 0..take_vlong(&mut body)? {
            credentials.secrets.insert(take_text(&mut body)?, take_bytes(&mut body)?);
        }
        Ok(credentials)
    }

    fn from_protobuf(body: &[u8]) -> Result<Self, prost::DecodeError> {
        let common::Credentials { tokens, secrets } = Message::decode_length_delimited(body)?;
        Ok(Self {
            tokens: tokens
                .into_iter()
                .filter_map(|entry| Some((entry.alias, entry.token?.into())))
                .collect(),
            secrets: secrets
                .into_iter()
                .filter_map(|entry| Some((entry.alias, entry.secret?)))
                .collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_empty_set_is_written_as_hadoop_writes_it() {
        assert_eq!(Credentials::parse(b"").unwrap().encode(), b"HDTS\0\0\0");
    }

    #[test]
    fn the_protobuf_format_is_rewritten_in_the_older_one() {
        let read = Credentials::parse(b"HDTS\x01\x08\x12\x06\x0a\x01k\x1a\x01v").unwrap();
        assert_eq!(read.encode(), b"HDTS\0\0\x01\x01k\x01v");
    }

    #[test]
    fn of_a_launch_only_the_newest_tokens_for_storage_are_kept() {
        let launch = |kind: &str, issued_ms: u8| {
            let identifier = vec![0, 0, 0, 0, issued_ms, 0, 0].into();
            let token =
                Token { identifier, kind: kind.into(), service: "nn:1".into(), ..Token::default() };
            let secrets = [("dfs-kms-hdfs://nn:1", "kms://"), ("shuffle", "secret")];
            Credentials {
                tokens: [("any alias".into(), token)].into(),
                secrets: secrets.map(|(alias, value)| (alias.into(), value.into())).into(),
            }
        };
        let mut kept = Credentials::default();
        let hdfs = crate::storage_tokens::HDFS_KIND;
        for (kind, issued_ms) in [(hdfs, 1), (hdfs, 3), (hdfs, 2), ("mapreduce.job", 4)] {
            kept.add_storage_tokens(launch(kind, issued_ms));
        }
        assert_eq!(Vec::from_iter(kept.tokens().map(|token| token.identifier[4])), [3]);
        assert_eq!(kept.key_provider_of(&"hdfs://nn:1/path".parse().unwrap()), Some("kms://"));
        assert_eq!(kept.secrets.len(), 1);
    }

    proptest! {
        #[test]
        fn a_file_reads_back_whole_or_not_at_all(
            tokens in prop::collection::vec(any::<(Vec<u8>, String)>(), 0..4),
            secret in prop::collection::vec(any::<u8>(), 0..300),
            cut: prop::sample::Index,
        ) {
            let mut written = Credentials { secrets: [("key".into(), secret.into())].into(), ..Default::default() };
            for (identifier, service) in tokens {
                written.add(Token { identifier: identifier.into(), service, ..Default::default() });
            }
            let file = written.encode();
            prop_assert!(Credentials::parse(&file) == Ok(written));
            prop_assert!(Credentials::parse(&file[..=cut.index(file.len() - 1)]).is_err());
        }

        #[test]
        fn noise_is_refused_or_stable(format in 0..2u8, noise: Vec<u8>) {
            if let Ok(read) = Credentials::parse(&[MAGIC, &[format], &noise].concat()) {
                prop_assert!(Credentials::parse(&read.encode()) == Ok(read));
            }
        }
    }
}
