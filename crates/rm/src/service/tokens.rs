//! Signing tokens for what has committed. Tokens are never stored: any leader signs the same ones.

use std::collections::BTreeMap;

use triply_hadoop::tokens::{Claims, ContainerClaims, MasterClaims, NodeClaims, node_key};
use triply_model::AttemptId;
use triply_model::time::WallTime;
use triply_proto::store;
use triply_proto::v1::{Grant, MasterKey, NodeToken, Token};
use triply_state::{Application, Cluster, Container, Node, NodeNumber};

use super::reports;

pub(super) fn master_token(cluster: &Cluster, attempt: AttemptId) -> Token {
    MasterClaims { attempt: attempt.into() }.sign(&cluster.keys().signing().into())
}

/// Every key that `node` should accept, oldest first.
pub(super) fn node_keys(cluster: &Cluster, node: &Node) -> Vec<MasterKey> {
    cluster.keys().all().map(|key| key_for(key, node, node.spec.record_id)).collect()
}

fn key_for(key: &store::MasterKey, node: &Node, record_id: u64) -> MasterKey {
    node_key(&key.into(), &(&node.id).into(), record_id)
}

/// A token that starts `container`, signed at `signed`.
pub(super) fn container_token(
    cluster: &Cluster,
    application: &Application,
    container: &Container,
    node: &Node,
    signed: WallTime,
) -> Token {
    let key = key_for(cluster.keys().signing(), node, container.node_record);
    container_claims(cluster, application, container, node, signed).sign(&key)
}

/// By the wall clock, since that is what Hadoop's NodeManager compares it with. Triply's own node
/// asks the leader about a token that looks expired, so there only the leader's timer counts.
pub(super) fn token_expiry_ms(cluster: &Cluster, signed: WallTime) -> u64 {
    signed.0.saturating_add(cluster.settings().grant_expiry_ms)
}

fn container_claims(
    cluster: &Cluster,
    application: &Application,
    container: &Container,
    node: &Node,
    signed: WallTime,
) -> ContainerClaims {
    ContainerClaims {
        id: container.id.into(),
        node: (&node.id).into(),
        user: application.user.clone(),
        proof: application.proof,
        size: container.granted_size().into(),
        priority: container.priority,
        request_id: container.request_id,
        is_master: container.master,
        granted_ms: container.granted_ms,
        expires_ms: token_expiry_ms(cluster, signed),
        cluster_timestamp: cluster.timestamp(),
        log_patterns: application.submission.log_patterns.as_ref().map(|it| Box::new(it.into())),
        version: container.version(),
    }
}

/// The tokens of one answer to a master: one for each grant, and one for each of their nodes.
pub(super) struct TokenBatch<'a> {
    cluster: &'a Cluster,
    application: &'a Application,
    /// Each with its key, which is derived once however many grants it signs.
    nodes: BTreeMap<NodeNumber, (&'a Node, MasterKey)>,
}

impl<'a> TokenBatch<'a> {
    pub fn new(cluster: &'a Cluster, application: &'a Application) -> Self {
        Self { cluster, application, nodes: BTreeMap::new() }
    }

    /// `None` if its node has been forgotten.
    pub fn grant(&mut self, container: &Container) -> Option<Grant> {
        let (cluster, application) = (self.cluster, self.application);
        let signed = WallTime(container.signed_ms());
        let (node, key) = self.add_node(container.node)?;
        let token = if container.node_record == node.spec.record_id {
            container_claims(cluster, application, container, node, signed).sign(key)
        } else {
            container_token(cluster, application, container, node, signed)
        };
        Some(Grant {
            id: container.id.into(),
            node: reports::addresses(node),
            size: container.granted_size().into(),
            priority: container.priority,
            request_id: container.request_id,
            token,
            tags: container.tags().iter().map(ToString::to_string).collect(),
            version: container.version(),
        })
    }

    pub fn add_node(&mut self, number: NodeNumber) -> Option<&(&'a Node, MasterKey)> {
        let (node, signing) = (self.cluster.node(number)?, self.cluster.keys().signing());
        let derive = || (node, key_for(signing, node, node.spec.record_id));
        Some(self.nodes.entry(number).or_insert_with(derive))
    }

    pub fn node_tokens(self) -> Vec<NodeToken> {
        let Application { attempt, user, proof, .. } = self.application;
        let sign = |(node, key): (&Node, MasterKey)| {
            let claims = NodeClaims {
                attempt: attempt.id.into(),
                node: (&node.id).into(),
                user: user.clone(),
                proof: *proof,
            };
            NodeToken { token: claims.sign(&key), node: claims.node }
        };
        self.nodes.into_values().map(sign).collect()
    }
}
