//! A node's heartbeat: at the leader, or at a follower if it is idle.

use std::sync::Arc;

use triply_model::{CallError, NodeId};
use triply_proto::store::HeardNodes;
use triply_proto::store::command::Kind;
use triply_proto::v1::{HeartbeatRequest, HeartbeatResponse};
use triply_state::{Node, Rejection};

use super::handle::Calls;
use super::long_poll::LongPoll;
use crate::heartbeat::{self, Orders, Review};
use crate::host::Host;
use crate::liveness::heard_in;
use crate::relay::Relay;
use crate::view::View;

/// A relayed heartbeat can be lost. Under a shorter expiry, that could cost a node its life.
const SHORTEST_RELAYED_EXPIRY_MS: u64 = 20_000;

impl<H: Host> Calls<H> {
    /// `owner` is the name in the node's certificate. `respond` puts the orders into an answer.
    pub async fn heartbeat(
        &self,
        owner: &str,
        request: &HeartbeatRequest,
        respond: impl Fn(&View, &Node, Orders) -> HeartbeatResponse,
    ) -> Result<HeartbeatResponse, CallError> {
        let id = NodeId::from(&request.node);
        let record_id = request.spec.as_ref().map(|spec| spec.record_id);
        let review = |view: Arc<View>| {
            let node = view.node_named(&id);
            node.map_or(Ok(()), |node| node.check_owner(owner, record_id))?;
            let review = heartbeat::review(&view, node, owner, request);
            if let (Some(node), Review::Known | Review::News(_)) = (node, &review) {
                self.liveness.hear_node(heard_in(request, node.number), self.host.now().wall);
            }
            Ok(review)
        };
        // Whether the state is known to be no older than this call.
        let mut confirmed = false;
        loop {
            let review = self.read_or_refuse(review).await?;
            match review {
                Review::Known => break,
                Review::News(news) => {
                    self.host.propose(Kind::NodeNews(*news)).await?;
                    confirmed = true;
                    break;
                }
                Review::RegisterAbove(incarnation) if confirmed => {
                    let register_above = Some(incarnation);
                    return Ok(HeartbeatResponse { register_above, ..Default::default() });
                }
                Review::RegisterAbove(_) => self.host.read_barrier().await?,
            }
            confirmed = true;
        }

        loop {
            {
                let view = self.view();
                let unknown = || CallError::from(Rejection::UnknownNode(id.clone()));
                let node = view.node_named(&id).ok_or_else(unknown)?;
                node.check_owner(owner, None).map_err(CallError::from)?;
                let orders = heartbeat::orders(&view, node, request);
                if confirmed || !orders.needs_barrier() {
                    return Ok(respond(&view, node, orders));
                }
            }
            self.host.read_barrier().await?;
            confirmed = true;
        }
    }

    /// On a follower, answers a long poll in which neither side has anything to say. An order that
    /// this replica has yet to apply will wake the call. `None` unless the host runs [`Self::relay`].
    pub fn idle_heartbeat(
        &self,
        owner: &str,
        request: &HeartbeatRequest,
        respond: impl Fn(&View, &Node, Orders) -> HeartbeatResponse,
    ) -> Option<HeartbeatResponse> {
        let view = self.view();
        if request.wait_ms == 0 || view.settings().node_expiry_ms < SHORTEST_RELAYED_EXPIRY_MS {
            return None;
        }
        let node = view.node_named(&NodeId::from(&request.node))?;
        node.check_owner(owner, None).ok()?;
        let is_known =
            matches!(heartbeat::review(&view, Some(node), owner, request), Review::Known);
        if !is_known || heartbeat::orders(&view, node, request) != Orders::default() {
            return None;
        }
        let answer = respond(&view, node, Orders::default());
        let is_relayed = request.may_keep_ms(&answer) > 0
            && answer.system_tokens.is_empty()
            && self.relay.offer(heard_in(request, node.number), self.host.now().steady);
        is_relayed.then_some(answer)
    }

    pub fn relay(&self) -> &Relay {
        &self.relay
    }

    /// On the leader, takes what a follower has relayed.
    pub fn hear(&self, relayed: &HeardNodes) {
        let now = self.host.now().wall;
        relayed.nodes.iter().for_each(|heard| self.liveness.hear_node(heard.clone(), now));
    }
}
