//! Grants that are never launched.
//!
//! Nearly every grant is launched within seconds, and a timer for each would cost every replica as
//! much as the grant itself. So the leader looks through them now and then instead.

use std::mem::replace;

use foldhash::HashMap;
use triply_model::{ContainerId, ContainerState};
use triply_state::{Cluster, Node, NodeNumber};

/// How often each node is looked at in a period of expiry. A grant expires at most two looks late.
const LOOKS: u64 = 20;
/// Between the looks at one node and the next, so that no tick has them all.
const STAGGER_MS: u64 = 101;

#[derive(Default)]
pub(crate) struct Unlaunched {
    /// What the last look at each node found, in order, and when each was first found.
    found: HashMap<NodeNumber, Vec<(ContainerId, u64)>>,
    ticked_ms: u64,
}

impl Unlaunched {
    /// Each look names them again, in case a command was lost.
    pub(crate) fn overdue(&mut self, cluster: &Cluster, now_ms: u64) -> Vec<ContainerId> {
        let limit_ms = cluster.settings().grant_expiry_ms;
        let (then_ms, period_ms) =
            (replace(&mut self.ticked_ms, now_ms), (limit_ms / LOOKS).max(1));
        let mut overdue = Vec::new();
        for (place, node) in (0..).zip(cluster.nodes()) {
            let round = |at_ms: u64| (at_ms + place * STAGGER_MS) / period_ms;
            if round(then_ms) == round(now_ms) {
                continue;
            }
            let found = look_at(node, &self.found.remove(&node.number).unwrap_or_default(), now_ms);
            let is_overdue = |since_ms: u64| now_ms.saturating_sub(since_ms) >= limit_ms;
            overdue.extend(found.iter().filter(|each| is_overdue(each.1)).map(|each| each.0));
            if !found.is_empty() {
                self.found.insert(node.number, found);
            }
        }
        overdue
    }
}

fn look_at(node: &Node, before: &[(ContainerId, u64)], now_ms: u64) -> Vec<(ContainerId, u64)> {
    let since_ms =
        |id| before.binary_search_by_key(&id, |each| each.0).map_or(now_ms, |at| before[at].1);
    let waiting = node.containers.iter().filter(|(_, state)| *state == ContainerState::Allocated);
    waiting.map(|(id, _)| (id, since_ms(id))).collect()
}

#[cfg(test)]
mod tests {
    use triply_model::Resources;
    use triply_proto::store::Settings;
    use triply_proto::store::command::Kind;
    use triply_proto::store::{AllocateRequest, Ask, Caller, NodeSpec, Submission};
    use triply_scheduler::sandbox::Sandbox;

    use super::*;

    const LIMIT_MS: u64 = 60_000;

    /// Thirty nodes, each with one grant.
    fn granted() -> Sandbox {
        let (mut sandbox, size) = (Sandbox::default(), Resources::new(1024, 1));
        let settings = Settings { grant_expiry_ms: LIMIT_MS, ..sandbox.cluster.settings().clone() };
        sandbox.run(Kind::Configure(settings)).unwrap();
        for index in 0..30 {
            let spec = NodeSpec { capacity: size.clone().into(), ..NodeSpec::default() };
            sandbox.register(&format!("n{index}"), spec, None).unwrap();
        }
        let submission = Submission { unmanaged: true, ..Submission::default() };
        let id = sandbox.submit(Caller::default(), submission).unwrap();
        let asks = vec![Ask { size: size.into(), count: 30, ..Ask::default() }];
        sandbox.allocate(id, AllocateRequest { asks, ..AllocateRequest::default() }).unwrap();
        let plan = sandbox.scheduler.plan(&sandbox.cluster, 0);
        sandbox.run(Kind::Plan(plan)).unwrap();
        sandbox
    }

    #[test]
    fn each_grant_expires_soon_after_its_limit_and_never_before() {
        let (cluster, mut unlaunched) = (granted().cluster, Unlaunched::default());
        let mut expired = HashMap::default();
        for now_ms in (0..=LIMIT_MS + 2 * LIMIT_MS / LOOKS).step_by(100) {
            for id in unlaunched.overdue(&cluster, now_ms) {
                expired.entry(id).or_insert(now_ms);
            }
        }
        assert_eq!(expired.len(), 30);
        assert!(expired.values().all(|at_ms| *at_ms >= LIMIT_MS), "{expired:?}");
    }
}
