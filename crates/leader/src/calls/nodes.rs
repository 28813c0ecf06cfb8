//! A node's heartbeat, at the leader.

use std::sync::Arc;

use triply_model::{CallError, NodeId};
use triply_proto::store::command::Kind;
use triply_proto::v1::{HeartbeatRequest, HeartbeatResponse};
use triply_state::{Node, Rejection};

use super::handle::Calls;
use crate::heartbeat::{self, Orders, Review};
use crate::host::Host;
use crate::view::View;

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
                self.liveness.hear_node(node.number, request, self.host.now().wall);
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
}
