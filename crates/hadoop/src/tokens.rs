//! YARN's tokens. A password is the HMAC-SHA1 of the identifier, under a key that it names.

use std::fmt::Write;

use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use prost::Message;
use sha1::Sha1;
use subtle::ConstantTimeEq;
pub use triply_auth::TokenError;
use triply_model::access::Proof;
use triply_proto::v1::{AttemptId, ContainerId, LogPatterns, MasterKey, NodeId, Resources, Token};

use crate::proto::yarn::{self, ContainerType};

/// What a token says about its bearer.
pub trait Claims: Sized {
    const KIND: &str;

    fn identifier(&self, key_id: i32) -> Vec<u8>;

    /// The claims in `identifier` and the id of its key, neither of them verified.
    fn read(identifier: &[u8]) -> Result<(Self, i32), TokenError>;

    /// The address by which Hadoop's client picks this token.
    fn service(&self) -> String;

    fn sign(&self, key: &MasterKey) -> Token {
        let identifier = self.identifier(key.id);
        let password = hmac_sha1(&key.secret, &identifier);
        Token {
            identifier: identifier.into(),
            password: password.into(),
            kind: Self::KIND.into(),
            service: self.service(),
        }
    }

    /// The password that `identifier` has if one of `keys` signed it. For SASL, where the bearer
    /// proves that it knows the password without sending it.
    fn password<'a>(
        identifier: &[u8],
        keys: impl IntoIterator<Item = &'a MasterKey>,
    ) -> Result<Vec<u8>, TokenError> {
        let (_, key_id) = Self::read(identifier)?;
        let key =
            keys.into_iter().find(|key| key.id == key_id).ok_or(TokenError::UnknownKey(key_id))?;
        Ok(hmac_sha1(&key.secret, identifier))
    }

    /// The claims of a token that one of `keys` signed. Expiry is the caller's to check.
    fn verify<'a>(
        token: &Token,
        keys: impl IntoIterator<Item = &'a MasterKey>,
    ) -> Result<Self, TokenError> {
        if Self::password(&token.identifier, keys)?.ct_eq(&token.password).into() {
            Ok(Self::read(&token.identifier)?.0)
        } else {
            Err(TokenError::WrongPassword)
        }
    }
}

/// Authenticates an ApplicationMaster to the ResourceManager.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MasterClaims {
    pub attempt: AttemptId,
}

impl Claims for MasterClaims {
    const KIND: &str = "YARN_AM_RM_TOKEN";

    fn identifier(&self, key_id: i32) -> Vec<u8> {
        yarn::AmrmTokenIdentifier { app_attempt_id: self.attempt.into(), key_id }.encode_to_vec()
    }

    fn read(identifier: &[u8]) -> Result<(Self, i32), TokenError> {
        let read: yarn::AmrmTokenIdentifier = decode(identifier, Self::KIND)?;
        Ok((Self { attempt: read.app_attempt_id.into() }, read.key_id))
    }

    /// The client fills in every replica's address, so one token serves them all.
    fn service(&self) -> String {
        String::new()
    }
}

/// Authenticates an ApplicationMaster to one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeClaims {
    pub attempt: AttemptId,
    pub node: NodeId,
    pub user: String,
    pub proof: Proof,
}

impl NodeClaims {
    /// See [`Proof::tenant`].
    pub fn tenant(&self) -> &str {
        self.proof.tenant(&self.user)
    }
}

impl Claims for NodeClaims {
    const KIND: &str = "NMToken";

    fn identifier(&self, key_id: i32) -> Vec<u8> {
        let identifier = yarn::NmTokenIdentifier {
            app_attempt_id: self.attempt.into(),
            node_id: self.node.clone().into(),
            app_submitter: self.user.clone(),
            key_id,
        };
        with_proof(&identifier, self.proof)
    }

    fn read(identifier: &[u8]) -> Result<(Self, i32), TokenError> {
        let read: yarn::NmTokenIdentifier = decode(identifier, Self::KIND)?;
        let claims = Self {
            attempt: read.app_attempt_id.into(),
            node: read.node_id.into(),
            user: read.app_submitter,
            proof: proof_in(identifier, Self::KIND)?,
        };
        Ok((claims, read.key_id))
    }

    fn service(&self) -> String {
        address_of(&self.node)
    }
}

/// Lets its bearer start one container.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContainerClaims {
    pub id: ContainerId,
    pub node: NodeId,
    pub user: String,
    pub proof: Proof,
    pub size: Resources,
    pub priority: i32,
    pub request_id: i64,
    pub is_master: bool,
    pub granted_ms: u64,
    pub expires_ms: u64,
    /// Hadoop's `rmIdentifier`.
    pub cluster_timestamp: u64,
    pub log_patterns: Option<Box<LogPatterns>>,
    /// Zero when it is granted, and higher with each change of its size.
    pub version: u32,
}

/// Triply's own part of a token for a node, which follows Hadoop's fields. Hadoop's NodeManager keeps
/// a field that it does not know, so the signature still holds there.
#[derive(Clone, PartialEq, Message)]
struct Extension {
    #[prost(uint32, tag = "1000")]
    proof: u32,
}

fn with_proof(identifier: &impl Message, proof: Proof) -> Vec<u8> {
    let extension = Extension { proof: proof as u32 };
    // Of the exact size, since it then becomes `Bytes` with no further allocation.
    let mut encoded = Vec::with_capacity(identifier.encoded_len() + extension.encoded_len());
    identifier.encode_raw(&mut encoded);
    extension.encode_raw(&mut encoded);
    encoded
}

fn proof_in(identifier: &[u8], kind: &'static str) -> Result<Proof, TokenError> {
    Ok(Proof::from_code(decode::<Extension>(identifier, kind)?.proof))
}

impl Claims for ContainerClaims {
    const KIND: &str = "ContainerToken";

    fn identifier(&self, key_id: i32) -> Vec<u8> {
        let kind =
            if self.is_master { ContainerType::ApplicationMaster } else { ContainerType::Task };
        let identifier = yarn::ContainerTokenIdentifier {
            container_id: self.id.into(),
            nm_host_addr: address_of(&self.node),
            app_submitter: self.user.clone(),
            resource: (&self.size).into(),
            expiry_time_stamp: self.expires_ms as i64,
            master_key_id: key_id,
            rm_identifier: self.cluster_timestamp as i64,
            priority: self.priority.into(),
            creation_time: self.granted_ms as i64,
            log_aggregation_context: self.log_patterns.clone().map(|patterns| (*patterns).into()),
            container_type: kind.into(),
            version: (self.version > 0).then_some(self.version as i32),
            allocation_request_id: self.request_id,
        };
        with_proof(&identifier, self.proof)
    }

    fn read(identifier: &[u8]) -> Result<(Self, i32), TokenError> {
        let read: yarn::ContainerTokenIdentifier = decode(identifier, Self::KIND)?;
        let claims = Self {
            id: read.container_id.into(),
            node: read.nm_host_addr.parse().map_err(|_| TokenError::Malformed(Self::KIND))?,
            size: (&read.resource).into(),
            priority: read.priority.priority,
            request_id: read.allocation_request_id,
            is_master: read.container_type() == ContainerType::ApplicationMaster,
            granted_ms: read.creation_time as u64,
            expires_ms: read.expiry_time_stamp as u64,
            cluster_timestamp: read.rm_identifier as u64,
            version: read.version() as u32,
            log_patterns: read.log_aggregation_context.map(|context| Box::new(context.into())),
            user: read.app_submitter,
            proof: proof_in(identifier, Self::KIND)?,
        };
        Ok((claims, read.master_key_id))
    }

    fn service(&self) -> String {
        address_of(&self.node)
    }
}

/// The key that signs one node's tokens. A node holds no other, so it cannot forge tokens for its
/// neighbours; and a node that lost its record, and so has a new `record_id`, refuses earlier ones.
pub fn node_key(key: &MasterKey, node: &NodeId, record_id: u64) -> MasterKey {
    let mut text = String::with_capacity(node.host.len() + 40);
    write!(text, "node {}:{} {record_id}", node.host, node.port).expect("a string has room");
    let secret = hmac_sha1(&key.secret, text.as_bytes());
    MasterKey { id: key.id, secret: secret.into() }
}

/// The key with which one attempt's master checks its clients' tokens.
pub fn client_key(key: &MasterKey, attempt: AttemptId) -> Bytes {
    hmac_sha1(&key.secret, format!("clients of {attempt}").as_bytes()).into()
}

/// Authenticates `client` to a master, as Hadoop's `ClientToAMTokenSecretManagerInRM` would.
/// The client fills in the master's address.
pub fn client_token(client_key: &[u8], attempt: AttemptId, client: &str) -> Token {
    let identifier = yarn::ClientToAmTokenIdentifier {
        app_attempt_id: attempt.into(),
        client_name: client.into(),
    };
    let identifier = identifier.encode_to_vec();
    Token {
        password: hmac_sha1(client_key, &identifier).into(),
        identifier: identifier.into(),
        kind: "YARN_CLIENT_TOKEN".into(),
        service: String::new(),
    }
}

pub fn hmac_sha1(key: &[u8], message: &[u8]) -> Vec<u8> {
    let mac = Hmac::<Sha1>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(message).finalize().into_bytes().to_vec()
}

/// As `to_string`, which would allocate three times for each of several tokens of each grant.
fn address_of(NodeId { host, port }: &NodeId) -> String {
    let mut address = String::with_capacity(host.len() + 6);
    write!(address, "{host}:{port}").expect("a string has room");
    address
}

fn decode<M: Message + Default>(identifier: &[u8], kind: &'static str) -> Result<M, TokenError> {
    M::decode(identifier).map_err(|_| TokenError::Malformed(kind))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn key(id: i32) -> MasterKey {
        MasterKey { id, secret: format!("secret {id}").into() }
    }

    fn container() -> ContainerClaims {
        let mut size = Resources::new(896, 4);
        size.set("yarn.io/gpu", 1);
        ContainerClaims {
            id: "container_e03_17_0012_01_000005".parse().unwrap(),
            node: "worker:8041".parse().unwrap(),
            user: "etl".into(),
            proof: Proof::Claimed,
            size,
            is_master: true,
            expires_ms: 99,
            ..Default::default()
        }
    }

    #[test]
    fn a_token_lasts_as_long_as_its_key() {
        let token = container().sign(&key(1));
        assert_eq!(ContainerClaims::verify(&token, &[key(2), key(1)]), Ok(container()));
        assert_eq!(ContainerClaims::verify(&token, &[key(2)]), Err(TokenError::UnknownKey(1)));
    }

    #[test]
    fn a_token_is_good_for_one_node_and_one_record() {
        let (node, neighbour) = (container().node, "other:8041".parse().unwrap());
        let token = container().sign(&node_key(&key(1), &node, 7));
        for wrong in [key(1), node_key(&key(1), &neighbour, 7), node_key(&key(1), &node, 8)] {
            assert_eq!(ContainerClaims::verify(&token, [&wrong]), Err(TokenError::WrongPassword));
        }
    }

    #[test]
    fn one_kind_of_token_does_not_pass_for_another() {
        let ContainerClaims { id, node, user, proof, .. } = container();
        let keys = [key(1)];
        let for_node = NodeClaims { attempt: id.attempt, node, user, proof }.sign(&keys[0]);
        let for_master = MasterClaims { attempt: id.attempt }.sign(&keys[0]);
        let for_container = container().sign(&keys[0]);
        let passes = |token| {
            [
                MasterClaims::verify(token, &keys).is_ok(),
                NodeClaims::verify(token, &keys).is_ok(),
                ContainerClaims::verify(token, &keys).is_ok(),
            ]
        };
        assert_eq!(passes(&for_master), [true, false, false]);
        assert_eq!(passes(&for_node), [false, true, false]);
        assert_eq!(passes(&for_container), [false, false, true]);
    }

    #[test]
    fn a_claimed_name_is_not_the_tenant_that_proves_it() {
        let ContainerClaims { id, node, user, .. } = container();
        let tenant = |proof| {
            let (node, user) = (node.clone(), user.clone());
            let token = NodeClaims { attempt: id.attempt, node, user, proof }.sign(&key(1));
            NodeClaims::verify(&token, [&key(1)]).unwrap().tenant().to_owned()
        };
        assert_eq!(
            [Proof::Proven, Proof::Believed, Proof::Claimed].map(tenant),
            ["etl", "etl", ""]
        );
    }

    proptest! {
        #[test]
        fn any_change_to_an_identifier_voids_the_token(place: prop::sample::Index, flip in 1..=255u8) {
            let mut token = container().sign(&key(1));
            let mut identifier = token.identifier.to_vec();
            *place.get_mut(&mut identifier) ^= flip;
            token.identifier = identifier.into();
            prop_assert!(ContainerClaims::verify(&token, &[key(1)]).is_err());
        }
    }
}
