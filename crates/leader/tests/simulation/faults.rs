//! What may go wrong after any step.

use rand::prelude::*;
use triply_jepsen::actors::{self, CLOSED, NODE_MB};
use triply_jepsen::history::{Fact, Subject};
use triply_proto::store::command::Kind;
use triply_proto::store::{
    ApplyQueuesRequest, Attributes, ChangeAttributesRequest, ChangeLabelsRequest, FailAttempt,
    NodeLabel, NodeMode, SetDeadline, SetHostLists, SetTrackingUrl, UpdateNodeRequest,
};
use triply_state::{Application, NodeNumber};

use crate::host::COUNT;
use crate::limits::{self, EXCLUSIVE, LENT};
use crate::service::administrator;
use crate::world::{Caller, EXPIRY_MS, Event, Leadership, NODE_WITH_LATE_HEARTBEATS, NODES, World};

const DAY_MS: u64 = 24 * 3_600_000;

impl World {
    pub fn tempt_fate(&mut self) {
        if !matches!(self.leadership, Leadership::Active) {
            return;
        }
        // Node 0 is never lost, so that every run has containers which nothing may kill.
        let node = self.rng.random_range(1..NODES);
        match self.rng.random_range(0..2000) {
            0..10 => self.depose_leader(),
            10 => self.pause_leader(),
            11 | 34..40 => self.step_wall_clock(),
            12 => self.restart_node(0),
            13..15 => self.restart_node(node),
            15 => self.reboot_node(node),
            16 => self.cut_off_node(node),
            17..20 => self.break_master(),
            20..30 => self.resize_node(node),
            30..34 => {
                let config = self.replicas.view().queues().config().clone();
                let config = limits::with_new_maximums(config.into(), &mut self.rng);
                self.propose(Kind::ApplyQueues(ApplyQueuesRequest {
                    config: config.into(),
                    ..Default::default()
                }));
            }
            40..140 => self.overtake_plan(),
            170..172 => self.fail_attempt(),
            172..180 => self.extend_lifetime(),
            180 => self.exclude_node(node),
            181..191 => {
                let label = *["", "", LENT, EXCLUSIVE].choose(&mut self.rng).unwrap();
                self.propose(labelling(node, label));
            }
            191..199 => {
                let is_closed = self.rng.random_bool(0.3);
                self.propose(closing(is_closed));
            }
            199..205 => self.change_tracking_url(),
            _ => {}
        }
    }

    /// Undoes what administrators did, so that all work has room to finish.
    pub fn restore_nodes(&mut self) {
        self.propose(Kind::SetHostLists(SetHostLists::default()));
        (0..NODES).for_each(|node| self.update_node(node, NodeMode::Serve, NODE_MB));
        (0..NODES).for_each(|node| self.propose(labelling(node, "")));
        self.propose(closing(false));
    }

    /// Some of its proposals commit without an answer, and the rest are lost.
    fn depose_leader(&mut self) {
        while !self.replicas.raft().proposed.is_empty() && self.rng.random_bool(0.6) {
            self.commit(false);
        }
        self.replicas.depose();
        self.leadership = Leadership::Lost;
        self.schedule(0..800, Event::StepDown(self.replicas.leader, self.replicas.term));
        let longest_ms = if self.rng.random_bool(0.1) { 3 * EXPIRY_MS } else { 600 };
        self.schedule(0..longest_ms, Event::Elect);
    }

    fn pause_leader(&mut self) {
        self.leadership = Leadership::Paused;
        self.replicas.leader().server.frozen.set(true);
        self.schedule(0..3 * EXPIRY_MS, Event::Wake);
    }

    fn step_wall_clock(&mut self) {
        let replica = self.rng.random_range(0..COUNT);
        self.replicas.raft().wall_offsets_ms[replica] =
            self.rng.random_range(-3_600_000..3_600_000);
    }

    fn restart_node(&mut self, node: usize) {
        if node == NODE_WITH_LATE_HEARTBEATS {
            self.history.record(Fact::Condemned(Subject::Node(node)));
        }
        self.actors.restart_node(node);
        self.give_turn(Caller::Node(node), 50..300);
    }

    fn reboot_node(&mut self, node: usize) {
        self.actors.reboot_node(node);
        self.give_turn(Caller::Node(node), 50..300);
    }

    fn cut_off_node(&mut self, node: usize) {
        self.history.record(Fact::Condemned(Subject::Node(node)));
        self.silent
            .insert(Caller::Node(node), self.now_ms + self.rng.random_range(0..3 * EXPIRY_MS));
    }

    /// It crashes, or hangs until it is expired.
    fn break_master(&mut self) {
        match self.actors.condemn_master() {
            Some(attempt) if self.rng.random_bool(0.8) => self.actors.end_master(attempt, 1),
            Some(attempt) => _ = self.silent.insert(Caller::Master(attempt), u64::MAX),
            None => {}
        }
    }

    fn fail_attempt(&mut self) {
        if let Some(attempt) = self.actors.condemn_master() {
            let command = FailAttempt { caller: administrator(), attempt: attempt.into() };
            self.propose(Kind::FailAttempt(command));
        }
    }

    /// To beyond the end of the run, by any replica's wall clock.
    fn extend_lifetime(&mut self) {
        let view = self.replicas.view();
        if let Some(application) = view.live_applications().choose(&mut self.rng) {
            let (id, deadline_ms) = (application.id.into(), application.submitted_ms + DAY_MS);
            self.propose(Kind::SetDeadline(SetDeadline {
                caller: administrator(),
                id,
                deadline_ms,
            }));
        }
    }

    /// For a master that has gone on from its registration to `allocate`.
    fn change_tracking_url(&mut self) {
        let view = self.replicas.view();
        let has_called =
            |it: &&Application| it.session.as_ref().is_some_and(|it| it.sequence.is_some());
        if let Some(application) = view.live_applications().filter(has_called).choose(&mut self.rng)
        {
            let (attempt, url) =
                (application.attempt.id.into(), format!("http://localhost/{}", self.now_ms));
            self.propose(Kind::SetTrackingUrl(SetTrackingUrl { attempt, url }));
        }
    }

    /// It drains, and loses its containers if that takes too long.
    fn exclude_node(&mut self, node: usize) {
        self.history.record(Fact::Condemned(Subject::Node(node)));
        let mut command = SetHostLists { graceful: true, ..SetHostLists::default() };
        command.lists.excluded.push(actors::node_id(node).to_string());
        command.timeouts.default.ms = Some(self.rng.random_range(0..2000));
        self.propose(Kind::SetHostLists(command));
    }

    /// This makes any plan that is proposed behind it stale.
    fn resize_node(&mut self, node: usize) {
        let mode = if self.rng.random_bool(0.2) { NodeMode::Drain } else { NodeMode::Serve };
        let memory_mb = self.rng.random_range(1..=NODE_MB);
        self.update_node(node, mode, memory_mb);
    }

    /// Just before the plan in flight commits, a node shrinks, gets a label or has its host closed.
    /// So the plan's grants there no longer hold.
    fn overtake_plan(&mut self) {
        let (view, mut raft) = (self.replicas.view(), self.replicas.raft());
        let planned = raft.proposed.iter().enumerate().find_map(|(place, (command, _))| {
            let Kind::Plan(plan) = command else { return None };
            let number = NodeNumber(*plan.grants.first()?.nodes.first()?);
            Some((place, view.node(number)?.id.clone()))
        });
        if let Some((place, id)) = planned.filter(|(_, id)| *id != actors::node_id(0).into()) {
            let command = match self.rng.random_range(0..6) {
                0 => closing(true),
                1 => labelling(actors::node_number(&id.into()), EXCLUSIVE),
                _ => Kind::UpdateNode(UpdateNodeRequest {
                    id: id.into(),
                    capacity: Some(actors::size(1).into()),
                    ..Default::default()
                }),
            };
            raft.proposed.insert(place, (command, None));
        }
    }

    fn update_node(&mut self, node: usize, mode: NodeMode, memory_mb: u64) {
        let (id, capacity) = (actors::node_id(node), Some(actors::size(memory_mb)));
        let request = UpdateNodeRequest {
            id: id.into(),
            mode: Some(mode.into()),
            capacity: capacity.map(Into::into),
            partition: None,
        };
        self.propose(Kind::UpdateNode(request));
    }
}

fn labelling(node: usize, label: &str) -> Kind {
    Kind::ChangeLabels(ChangeLabelsRequest {
        add: [(EXCLUSIVE.to_owned(), true), (LENT.to_owned(), false)].into(),
        nodes: vec![NodeLabel { node: actors::node_id(node).into(), label: label.into() }],
        ..Default::default()
    })
}

/// All the nodes share one host.
fn closing(is_closed: bool) -> Kind {
    let attributes = Attributes { values: [(CLOSED.to_owned(), is_closed.to_string())].into() };
    let hosts = [(actors::node_id(0).host, attributes)].into();
    Kind::ChangeAttributes(ChangeAttributesRequest { hosts, ..Default::default() })
}
