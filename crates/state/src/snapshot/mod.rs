//! The state as bytes, and back. Equal states give equal bytes.

mod outline;
mod records;

use std::collections::BTreeSet;
use std::sync::Arc;

use prost::Message;
use prost::encoding::message::encode as append_field;
use triply_model::time::ClusterTime;
use triply_proto::store::{Snapshot, StoredApplication, StoredContainer};

use self::outline::{APPLICATIONS_FIELD, CONTAINERS_FIELD, Outline};
use crate::delegation::Delegations;
use crate::history::History;
use crate::recent_writes::RecentWrites;
use crate::unused_ids::UnusedIds;
use crate::{Application, Cluster, Container, FEATURE_LEVEL, Keys, Node, QueuePath, Unreadable};

/// Above what a usual container takes.
const CONTAINER_BYTES: usize = 100;

impl Cluster {
    pub fn encode(&self) -> Vec<u8> {
        let (unused_ids, unused_ids_by_user) = self.unused_ids.stored();
        let head = Snapshot {
            feature_level: self.feature_level,
            raft_cluster_id: self.raft_cluster_id,
            cluster_timestamp: self.timestamp,
            container_epoch: self.container_epoch,
            settings: (*self.settings).clone(),
            keys: self.keys.0.clone(),
            queues: self.queues.config().clone(),
            queue_revision: self.queue_revision,
            last_application: self.last_application,
            unused_ids,
            unused_ids_by_user,
            last_node: self.last_node,
            ended: self.ended,
            ended_by_queue: (self.ended_by_queue.iter())
                .map(|(queue, counts)| (queue.to_string(), *counts))
                .collect(),
            nodes: self.nodes().map(Into::into).collect(),
            history: self.history.iter().map(Into::into).collect(),
            clock_ms: self.clock.map(|clock| clock.0),
            settings_revision: self.settings_revision,
            host_lists: (!self.host_lists.is_empty()).then(|| self.host_lists().into()),
            labels: self.labels.stored(),
            write_count: self.recent_writes.count(),
            recent_writes: self.recent_writes.stored(),
            delegation_tokens: self.delegations.stored(),
            past: self.past.stored(),
            trust: (self.trust.changes() > 0).then(|| (*self.trust.0).clone()),
            job_tokens: self.held_tokens.jobs().cloned().collect(),
            applications: Vec::new(),
            containers: Vec::new(),
        };
        let mut bytes = head.encode_to_vec();
        for application in self.applications() {
            append_field(APPLICATIONS_FIELD, &StoredApplication::from(application), &mut bytes);
        }
        // A buffer that has to grow may be copied whole, while room that is not used costs no memory.
        bytes.reserve(self.container_count() * CONTAINER_BYTES);
        for container in self.containers() {
            append_field(CONTAINERS_FIELD, &StoredContainer::from(container), &mut bytes);
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let Outline { head: snapshot, applications, containers } =
            Outline::of(bytes).map_err(garbled)?;
        if snapshot.feature_level > FEATURE_LEVEL {
            return Err(Unreadable::FeatureLevel(snapshot.feature_level));
        }
        let mut cluster = Self {
            feature_level: snapshot.feature_level,
            raft_cluster_id: snapshot.raft_cluster_id,
            timestamp: snapshot.cluster_timestamp,
            container_epoch: snapshot.container_epoch,
            settings: Arc::new(snapshot.settings),
            keys: Arc::new(Keys(snapshot.keys)),
            queues: crate::Queues::restored(snapshot.queues),
            queue_revision: snapshot.queue_revision,
            last_application: snapshot.last_application,
            unused_ids: UnusedIds::restored(snapshot.unused_ids, snapshot.unused_ids_by_user),
            last_node: snapshot.last_node,
            ended: snapshot.ended,
            ended_by_queue: (snapshot.ended_by_queue.iter())
                .map(|(queue, counts)| (QueuePath::from(queue.as_str()), *counts))
                .collect(),
            history: snapshot.history.into_iter().map(Into::into).collect(),
            clock: snapshot.clock_ms.map(ClusterTime),
            settings_revision: snapshot.settings_revision,
            host_lists: Arc::new(snapshot.host_lists.unwrap_or_default().into()),
            labels: Arc::new(snapshot.labels.unwrap_or_default().into()),
            recent_writes: RecentWrites::restored(snapshot.write_count, snapshot.recent_writes),
            delegations: Delegations::restored(snapshot.delegation_tokens),
            past: Arc::new(History::restored(snapshot.past.unwrap_or_default())?),
            trust: crate::Trust(Arc::new(snapshot.trust.unwrap_or_default())),
            held_tokens: snapshot.job_tokens.into_iter().collect(),
            ..Self::default()
        };
        for node in snapshot.nodes {
            cluster.add_node(Node::from(node));
        }
        let retired: BTreeSet<_> = cluster.history.iter().copied().collect();
        for application in applications {
            let application =
                StoredApplication::decode_length_delimited(application).map_err(garbled)?;
            let id = application.id.into();
            cluster.applications.insert(id, Arc::new(Application::try_from(application)?));
            if !retired.contains(&id) {
                cluster.enlist(id);
            }
        }
        for container in containers {
            let container = StoredContainer::decode_length_delimited(container).map_err(garbled)?;
            let container = Container::from(container);
            let id = container.id;
            let homeless = || garbled(format_args!("{id} lacks its node or application"));
            cluster.add_container(Arc::new(container)).ok_or_else(homeless)?;
        }
        Ok(cluster)
    }
}

fn garbled(cause: impl ToString) -> Unreadable {
    Unreadable::Garbled(cause.to_string())
}
