//! The ordered log of events, and which of them are dropped when.
//!
//! Tenants, nodes and the cluster itself each have a pool of room, so none can push out the
//! others' events. A full pool drops the oldest event of whoever has about the most in it. So a
//! tenant that floods, or a node that flaps, pushes out only its own.

use std::ops::RangeBounds;
use std::sync::Arc;

use bytes::Bytes;
use imbl::{OrdMap, OrdSet, Vector};
use prost::Message;
use triply_model::ApplicationId;
use triply_model::time::ClusterTime;
use triply_proto::store::cluster_event::Kind;
use triply_proto::store::{ClusterEvent, DroppedEvent, StoredEventLog};

use super::kinds::name_of_kind;
use super::periods::DAY_MS;
use crate::{Unreadable, always, never};

/// By the cluster's clock, so that a step of the wall clock drops nothing.
const RETENTION_MS: u64 = 90 * DAY_MS;
/// What an event costs in memory, besides its encoding.
const OVERHEAD_BYTES: usize = 192;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventLog {
    by_sequence: OrdMap<u64, Arc<KeptEvent>>,
    last_sequence: u64,
    /// The highest sequence number and the latest time among the events that were dropped.
    newest_dropped: Option<DroppedEvent>,
    /// Indexed by [`Topic`]. They follow from `by_sequence`, and are not stored.
    pools: [Pool; 3],
}

/// An event stays encoded, which takes a third of the memory. The rest is what filters ask first.
#[derive(Debug, PartialEq)]
pub struct KeptEvent {
    pub sequence: u64,
    pub time_ms: u64,
    pub application: Option<ApplicationId>,
    /// Such as `node.lost`.
    pub kind: &'static str,
    clock: ClusterTime,
    topic: Topic,
    /// Whose share of the pool it takes.
    source: Arc<str>,
    encoded: Box<[u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Topic {
    Tenants,
    Nodes,
    Cluster,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Pool {
    /// Invariant: the sum of `shares`.
    bytes: usize,
    shares: OrdMap<Arc<str>, Arc<Share>>,
    /// The same, by [`Share::rough_bytes`], smallest first.
    by_size: OrdSet<(usize, Arc<str>)>,
}

/// One source's events. Invariant: it has some.
#[derive(Clone, Debug, Default, PartialEq)]
struct Share {
    bytes: usize,
    /// Oldest first, which is also the order in which they are dropped.
    sequences: Vector<u64>,
}

impl EventLog {
    /// That of the newest event, whether or not it is still kept.
    pub fn last_sequence(&self) -> u64 {
        self.last_sequence
    }

    pub fn newest_dropped(&self) -> Option<DroppedEvent> {
        self.newest_dropped
    }

    /// The events with these sequence numbers, oldest first.
    pub fn range(
        &self,
        sequences: impl RangeBounds<u64>,
    ) -> impl DoubleEndedIterator<Item = &KeptEvent> {
        self.by_sequence.range(sequences).map(|(_, event)| event.as_ref())
    }

    /// Gives the event its sequence number, and drops what it leaves no room for.
    pub(crate) fn push(&mut self, mut event: ClusterEvent) {
        self.last_sequence = self.last_sequence.saturating_add(1);
        event.sequence = self.last_sequence;
        let kept = KeptEvent::new(&event);
        let (topic, now) = (kept.topic, kept.clock);
        self.insert(kept);

        while self.pools[topic as usize].bytes > topic.room_bytes()
            && let Some(sequence) = self.pools[topic as usize].oldest_of_largest_share()
        {
            self.drop_event(sequence);
        }
        while let Some((sequence, oldest)) = self.by_sequence.get_min()
            && now.ms_since(oldest.clock) > RETENTION_MS
        {
            self.drop_event(*sequence);
        }
    }

    /// After a restore, the next numbers may have been given out before. This leaps past them, so
    /// that a caller's cursor hides no new event.
    pub(crate) fn skip_lost_sequences(&mut self, now_ms: u64) {
        self.last_sequence = self.last_sequence.max(now_ms.saturating_mul(1000));
    }

    fn insert(&mut self, event: KeptEvent) {
        self.pools[event.topic as usize].edit_share(&event.source, |share| {
            share.sequences.push_back(event.sequence);
            share.bytes += event.bytes();
        });
        self.by_sequence.insert(event.sequence, Arc::new(event));
    }

    fn drop_event(&mut self, sequence: u64) {
        let Some(event) = self.by_sequence.remove(&sequence) else {
            // Forgotten everywhere, so that it is not chosen again.
            self.pools = Default::default();
            return never!("event {sequence} is in a pool, but not in the log");
        };
        self.pools[event.topic as usize].edit_share(&event.source, |share| {
            let oldest = share.sequences.pop_front();
            always!(oldest == Some(sequence), "event {sequence} is dropped out of turn");
            share.bytes = share.bytes.saturating_sub(event.bytes());
        });
        let newest = self.newest_dropped.get_or_insert_default();
        newest.sequence = newest.sequence.max(sequence);
        newest.time_ms = newest.time_ms.max(event.time_ms);
    }

    pub(super) fn stored(&self) -> StoredEventLog {
        StoredEventLog {
            events: self.range(..).map(|event| Bytes::copy_from_slice(&event.encoded)).collect(),
            last_sequence: self.last_sequence,
            newest_dropped: self.newest_dropped,
        }
    }

    pub(super) fn restored(stored: StoredEventLog) -> Result<Self, Unreadable> {
        let StoredEventLog { events, last_sequence, newest_dropped } = stored;
        let mut log = Self { last_sequence, newest_dropped, ..Self::default() };
        for encoded in events {
            let event = ClusterEvent::decode(encoded).ok().filter(|event| event.kind.is_some());
            let unknown = || Unreadable::Garbled("it holds an unknown kind of event".to_owned());
            log.insert(KeptEvent::new(&event.ok_or_else(unknown)?));
        }
        Ok(log)
    }
}

impl KeptEvent {
    fn new(event: &ClusterEvent) -> Self {
        let (topic, source) = match (&event.application, &event.node) {
            // Anyone can claim any number of names, so all of those have one share between them.
            (Some(application), _) if application.unproven => (Topic::Tenants, "".into()),
            (Some(application), _) => (Topic::Tenants, application.user.as_str().into()),
            (None, Some(node)) => (Topic::Nodes, node.to_string().into()),
            // Any user may ask for tokens, and as often as for applications.
            _ if matches!(event.kind, Some(Kind::TokenIssued(_) | Kind::TokenCancelled(_))) => {
                (Topic::Tenants, event.actor.as_str().into())
            }
            (None, None) => (Topic::Cluster, event.actor.as_str().into()),
        };
        Self {
            sequence: event.sequence,
            time_ms: event.time_ms,
            application: event.application.as_ref().map(|application| application.id.into()),
            kind: event.kind.as_ref().map_or("", name_of_kind),
            clock: ClusterTime(event.clock_ms),
            topic,
            source,
            encoded: event.encode_to_vec().into(),
        }
    }

    /// The host and port of the node that it is about.
    pub fn node(&self) -> Option<&str> {
        (self.topic == Topic::Nodes).then_some(&*self.source)
    }

    pub fn decode(&self) -> ClusterEvent {
        ClusterEvent::decode(&*self.encoded).unwrap_or_else(|cause| {
            never!("event {} cannot be read back: {cause}", self.sequence);
            ClusterEvent::default()
        })
    }

    fn bytes(&self) -> usize {
        self.encoded.len() + OVERHEAD_BYTES
    }
}

impl Topic {
    fn room_bytes(self) -> usize {
        match self {
            Self::Tenants => 24 << 20,
            Self::Nodes => 16 << 20,
            Self::Cluster => 4 << 20,
        }
    }
}

impl Pool {
    fn edit_share(&mut self, source: &Arc<str>, edit: impl FnOnce(&mut Share)) {
        let share = Arc::make_mut(self.shares.entry(source.clone()).or_default());
        let (bytes_before, rough_before) = (share.bytes, share.rough_bytes());
        edit(share);
        self.bytes = self.bytes - bytes_before + share.bytes;
        let rough = share.rough_bytes();
        if rough == rough_before {
            return;
        }
        self.by_size.remove(&(rough_before, source.clone()));
        if rough == 0 {
            self.shares.remove(source);
        } else {
            self.by_size.insert((rough, source.clone()));
        }
    }

    fn oldest_of_largest_share(&self) -> Option<u64> {
        let (_, source) = self.by_size.get_max()?;
        self.shares.get(source)?.sequences.front().copied()
    }
}

impl Share {
    /// Its size, rounded down by less than a fifth, so that most events leave its rank alone.
    fn rough_bytes(&self) -> usize {
        let dropped_bits = self.bytes.checked_ilog2().unwrap_or(0).saturating_sub(2);
        self.bytes >> dropped_bits << dropped_bits
    }
}
