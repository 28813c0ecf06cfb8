//! An application, its attempts, and what its present master has asked for.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use imbl::OrdSet;
use triply_model::access::Proof;
use triply_model::time::ClusterTime;
use triply_model::{ApplicationId, AttemptId, ContainerId, Label, Reason, Resources};
use triply_proto::store::{
    Accrued, ApplicationState, AttemptState, DemandKey, FinalStatus, Launch, MasterEndpoint,
    MasterKey, Submission,
};

use crate::{
    ByLabel, Containers, Demand, Demands, Ended, Mailbox, NodeNumber, QueuePath, RanNodes, Tags,
    TaskPlacement, Totals, sequence,
};

/// An application gets an `outcome`, then loses its `session`, and is retired to the history once
/// its last container is gone.
#[derive(Clone, Debug, PartialEq)]
pub struct Application {
    pub id: ApplicationId,
    pub user: String,
    pub proof: Proof,
    /// The application whose token submitted it.
    pub parent: Option<ApplicationId>,
    /// Its `master_size` is rounded as it will be granted.
    pub submission: Arc<Submission>,
    /// That size, in the form in which it is counted.
    pub master_size: Resources,
    /// How to start its master. Only the ACLs are kept once no master will start again.
    pub launch: Arc<Launch>,
    pub queue: QueuePath,
    pub priority: i32,
    /// The node label of asks that name none.
    pub partition: Label,
    /// That of its master.
    pub master_partition: Label,
    /// The submission's `master_locations`, in the form in which they are searched.
    pub master_demand: Option<Arc<Demand>>,
    pub submitted_ms: u64,
    /// The same moment, on the cluster's clock.
    pub submitted: ClusterTime,
    /// The submitter's IP address.
    pub submitted_from: String,
    pub deadline_ms: Option<u64>,
    /// The latest few, oldest first.
    pub earlier_attempts: Arc<VecDeque<Attempt>>,
    pub attempt: Attempt,
    /// When the attempts that count against it failed, on the cluster's clock.
    pub failures_ms: Vec<u64>,
    /// How many attempts in a row have ended soon after they began, whoever was to blame.
    pub short_attempts: u32,
    /// Invariant: it has a session, an outcome, or both.
    pub session: Option<Session>,
    pub outcome: Option<Outcome>,
    pub accrued: Accrued,
    pub preempted: u32,
    /// `None` if it was retired below feature level 2.
    pub totals: Option<Arc<Totals>>,
    pub nodes: RanNodes,
    /// Invariant: without a session, all of them are stopping.
    pub containers: Containers,
    /// Containers whose end its master has been told of, though their node has yet to confirm it.
    /// Invariant: each is in `containers`, and is stopping.
    pub reported_lost: OrdSet<ContainerId>,
    /// The first few containers that failed, and then the latest few that ended, oldest first.
    pub ended: VecDeque<Arc<Ended>>,

    /// Invariant: the sum of its containers' sizes, by the label of their nodes.
    pub held: ByLabel,
    /// Its containers that have been warned of preemption.
    pub warned: OrdSet<ContainerId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub id: AttemptId,
    pub state: AttemptState,
    pub started_ms: u64,
    pub finished_ms: Option<u64>,
    /// The same moment, on the cluster's clock.
    pub finished: Option<ClusterTime>,
    /// The master's container, and where it was granted.
    pub master: Option<(ContainerId, NodeNumber)>,
    pub endpoint: Option<MasterEndpoint>,
    pub reason: Reason,
}

/// The conversation with the present attempt's master.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Session {
    pub demands: Demands,
    /// Hosts and racks.
    pub blacklist: OrdSet<String>,
    pub mailbox: Mailbox,
    /// The sequence number of the newest call in the log. A call that is not newer is a late copy.
    pub sequence: Option<u32>,
    pub last_serial: u64,
    /// The master uses Hadoop's client.
    pub stock: bool,
    /// For Hadoop's client: the key that signed when it registered. The key of its own clients' tokens
    /// derives from this copy, and so outlives any roll.
    pub registered_key: Option<Arc<MasterKey>>,
    /// The constraints with which it registered, by the tags of the asks to which they apply.
    pub placements: Option<Arc<BTreeMap<Tags, Arc<TaskPlacement>>>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub state: ApplicationState,
    pub final_status: FinalStatus,
    pub reason: Reason,
    pub finished_ms: u64,
}

impl Application {
    /// See [`Proof::tenant`].
    pub fn tenant(&self) -> &str {
        self.proof.tenant(&self.user)
    }

    pub fn state(&self) -> ApplicationState {
        match (&self.outcome, self.attempt.state) {
            (Some(outcome), _) => outcome.state,
            (None, AttemptState::Running) => ApplicationState::Running,
            (None, _) => ApplicationState::Accepted,
        }
    }

    pub fn final_status(&self) -> FinalStatus {
        self.outcome.as_ref().map_or(FinalStatus::Undefined, |outcome| outcome.final_status)
    }

    /// False if its queue refused it, so that it has had no attempt.
    pub fn was_admitted(&self) -> bool {
        self.attempt.id.number > 0
    }

    /// It holds nothing and will run nothing more, so it has left its queue.
    pub fn is_retired(&self) -> bool {
        self.session.is_none() && self.outcome.is_some() && self.containers.is_empty()
    }

    /// Its present attempt waits for the master's container.
    pub fn wants_master(&self) -> bool {
        self.attempt.state == AttemptState::Scheduled
    }

    /// Its master's open demands, in the order in which they are served.
    pub fn demands(&self) -> impl Iterator<Item = (&DemandKey, &Demand)> {
        let all = self.session.iter().flat_map(|session| session.demands.iter());
        all.filter(|(_, demand)| demand.count() > 0)
    }

    /// Each size that it waits for, the master's too, with a count.
    pub fn pending(&self) -> impl Iterator<Item = (&Resources, u32)> {
        let master = self.wants_master().then_some((&self.master_size, 1));
        master.into_iter().chain(self.demands().map(|(_, demand)| (&demand.size, demand.count())))
    }

    /// How many containers it waits for, the master's too.
    pub fn pending_containers(&self) -> u64 {
        let tasks = self.session.as_ref().map_or(0, |session| session.demands.pending_containers());
        tasks + u64::from(self.wants_master())
    }

    /// What those containers add up to.
    pub fn pending_resources(&self) -> Resources {
        let master = self.wants_master().then_some(&self.master_size);
        let tasks = self.session.as_ref().map(|session| session.demands.pending_resources());
        master.into_iter().chain(tasks).sum()
    }

    pub fn allocated(&self) -> Resources {
        self.held.total()
    }

    /// When its lifetime runs out.
    pub fn expires(&self) -> Option<ClusterTime> {
        Some(self.submitted + self.deadline_ms?.saturating_sub(self.submitted_ms))
    }

    pub fn accrued_at(&self, now: ClusterTime) -> Accrued {
        accrued(self.accrued, &self.allocated(), now)
    }

    /// All that it has used by `now`: each amount, multiplied by the seconds for which it was held.
    pub fn resource_seconds(&self, now: ClusterTime) -> Resources {
        let Accrued { memory_mb_ms, vcore_ms, until_ms } = self.accrued;
        let mut total_ms = self.allocated().times(now.ms_since(ClusterTime(until_ms)));
        total_ms += &Resources::new(memory_mb_ms, vcore_ms);
        if let Some(totals) = &self.totals {
            total_ms += &totals.named_ms;
        }
        total_ms.map(|ms| ms / 1000)
    }

    /// Counts its use up to `now`. Call this before what it holds changes.
    pub(crate) fn accrue(&mut self, now: ClusterTime) {
        self.accrue_held(&self.allocated(), now);
    }

    /// As [`Self::accrue`], if `held` is what it has held since the last count.
    pub(crate) fn accrue_held(&mut self, held: &Resources, now: ClusterTime) {
        if held.has_named()
            && let Some(totals) = &mut self.totals
        {
            let mut more = held.times(now.ms_since(ClusterTime(self.accrued.until_ms)));
            (more.memory_mb, more.vcores) = (0, 0);
            Arc::make_mut(totals).named_ms += &more;
        }
        self.accrued = accrued(self.accrued, held, now);
    }

    pub(crate) fn edit_totals(&mut self, edit: impl FnOnce(&mut Totals)) {
        if let Some(totals) = &mut self.totals {
            edit(Arc::make_mut(totals));
        }
    }

    pub(crate) fn note_launch(&mut self, now_ms: u64) {
        self.edit_totals(|totals| totals.launched_ms = totals.launched_ms.or(Some(now_ms)));
    }
}

/// What has accrued by `now`, if `held` was held since the last count.
fn accrued(so_far: Accrued, held: &Resources, now: ClusterTime) -> Accrued {
    let more = held.times(now.ms_since(ClusterTime(so_far.until_ms)));
    Accrued {
        memory_mb_ms: so_far.memory_mb_ms.saturating_add(more.memory_mb),
        vcore_ms: so_far.vcore_ms.saturating_add(more.vcores),
        until_ms: now.0,
    }
}

impl Attempt {
    pub(crate) fn new(id: AttemptId, unmanaged: bool, now_ms: u64) -> Self {
        Self {
            id,
            state: if unmanaged { AttemptState::Launched } else { AttemptState::Scheduled },
            started_ms: now_ms,
            finished_ms: None,
            finished: None,
            master: None,
            endpoint: None,
            reason: Reason::NONE,
        }
    }
}

impl Session {
    /// The constraint with which the master registered for asks with these tags.
    pub fn registered_for(&self, tags: &Tags) -> Option<&TaskPlacement> {
        self.placements.as_ref()?.get(tags).map(Arc::as_ref)
    }

    /// Whether a call comes after every call that has been logged.
    pub fn is_newer(&self, sequence: u32, cursor: u64) -> bool {
        cursor >= self.mailbox.acknowledged()
            && self.sequence.is_none_or(|last| sequence::is_newer(sequence, last))
    }
}
