//! An ApplicationMaster's calls.

use std::sync::atomic::Ordering;

use triply_hadoop::ipc::Exception;
use triply_hadoop::proto::yarn::{
    self, FinalApplicationStatus, NodeUpdateType, SchedulerResourceTypes,
};
use triply_hadoop::records::{Units, acl_entries, each, int, required_label, unsigned};
use triply_hadoop::tokens::{Claims, MasterClaims};
use triply_model::{ErrorKind, Resources};
use triply_proto::v1::{self, FinalStatus, NodeState};
use triply_state::{Cluster, Rejection};

use super::updates::Updates;
use super::{Answer, Session, exception, reports};

impl Session<'_> {
    pub(super) async fn register(
        &self,
        request: yarn::RegisterApplicationMasterRequest,
    ) -> Answer<yarn::RegisterApplicationMasterResponse> {
        self.refuse_second_registration()?;
        let rpc_port = request.rpc_port.try_into().ok();
        let endpoint =
            v1::MasterEndpoint { host: request.host, rpc_port, tracking_url: request.tracking_url };
        let spec = |entry: yarn::PlacementConstraintMapEntry| {
            let constraint = entry.placement_constraint.try_into()?;
            Ok(v1::PlacementSpec { tags: entry.allocation_tags, constraint })
        };
        let placements =
            request.placement_constraints.into_iter().map(spec).collect::<Answer<_>>()?;
        let ours = self
            .ask_as_master(
                v1::RegisterMasterRequest { endpoint, stock: true, placements },
                Exception::INVALID_MASTER_REQUEST,
            )
            .await
            .map_err(outside_allocate)?;
        let mut application_acls = acl_entries(&ours.view_acl, &ours.modify_acl);
        application_acls.retain(|entry| !entry.acl.trim().is_empty());
        let client_to_am_token_master_key = self.own_client_key().await?;
        self.connection.registered.store(true, Ordering::Relaxed);
        let units = self.units();
        let inherited = ours.inherited.into_iter().map(|grant| container(grant, &units));
        let counted = [
            Some(SchedulerResourceTypes::Memory),
            ours.counts_vcores.then_some(SchedulerResourceTypes::Cpu),
        ];
        Ok(yarn::RegisterApplicationMasterResponse {
            resource_types: self.types_with(&ours.maximum_allocation),
            maximum_capability: yarn::Resource::with_units(&ours.maximum_allocation, &units),
            client_to_am_token_master_key,
            application_acls,
            containers_from_previous_attempts: inherited.collect(),
            queue: ours.queue,
            nm_tokens_from_previous_attempts: ours
                .node_tokens
                .into_iter()
                .map(node_token)
                .collect(),
            scheduler_resource_types: counted.into_iter().flatten().map(Into::into).collect(),
        })
    }

    /// Hadoop refuses every second registration, even the resend of one whose answer was lost.
    /// Triply refuses it if the master is known to have had the answer: on this connection, or
    /// because it has gone on to `allocate`.
    fn refuse_second_registration(&self) -> Answer<()> {
        let Some(attempt) = self.caller.attempt.map(Into::into) else { return Ok(()) };
        let was_answered = self.connection.registered.load(Ordering::Relaxed);
        let is_second = self.service.inspect(|cluster| {
            cluster
                .session(attempt)
                .is_ok_and(|(_, session)| was_answered || session.sequence.is_some())
        });
        if is_second {
            let message = Rejection::AlreadyRegistered(attempt.application).to_string();
            return Err(Exception::new(Exception::INVALID_MASTER_REQUEST, message));
        }
        Ok(())
    }

    /// A master replaces its own list of resource types with this one, so it must hold all that
    /// the cluster has, and all that `maximum` names.
    fn types_with(&self, maximum: &v1::Resources) -> Vec<yarn::ResourceTypeInfo> {
        let capacity: Resources =
            self.service.inspect(|cluster| cluster.partitions().map(|(_, total)| total).sum());
        self.types_of(&capacity.combine(&maximum.into(), u64::max).into())
    }

    /// Hadoop's clients only echo `response_id`, so it can serve as the cursor. A resend has a new
    /// call id, which orders it after an original that is still on its way.
    pub(super) async fn allocate(
        &self,
        request: yarn::AllocateRequest,
        call_id: u32,
    ) -> Answer<yarn::AllocateResponse> {
        let units = self.units();
        let plain = request.ask.into_iter().map(|theirs| ask(theirs, &units));
        let constrained =
            request.scheduling_requests.into_iter().map(|theirs| constrained_ask(theirs, &units));
        let asks = plain.chain(constrained).collect::<Answer<_>>()?;
        let may_resize = self.service.inspect(|cluster| cluster.is_at_level(2));
        let (updates, resizes) = Updates::sort(request.update_requests, may_resize, &units)?;
        self.check_releases(&request.release)?;
        if let Some(url) = request.tracking_url {
            self.set_tracking_url(url).await?;
        }
        let ours = v1::AllocateRequest {
            cursor: self.cursor(request.response_id).await?,
            sequence: call_id,
            asks,
            resizes,
            releases: each(request.release),
            blacklist_additions: request.blacklist_request.blacklist_additions,
            blacklist_removals: request.blacklist_request.blacklist_removals,
            progress: request.progress,
            // Spark keeps its allocator locked during the call.
            wait_ms: 0,
        };
        let answer = self.ask_as_master(ours, Exception::INVALID_RESOURCE_REQUEST).await?;
        // If this answer is lost, so is the connection, and the next one shows which token it holds.
        if let Some(Ok((_, key_id))) =
            answer.master_token.as_ref().map(|token| MasterClaims::read(&token.identifier))
        {
            self.connection.caller.lock().set_key_id(key_id);
        }
        let update_errors = updates.errors(&answer.refused_resizes);
        Ok(yarn::AllocateResponse { update_errors, ..allocation(answer, &units) })
    }

    pub(super) async fn finish(
        &self,
        request: yarn::FinishApplicationMasterRequest,
    ) -> Answer<yarn::FinishApplicationMasterResponse> {
        let final_status = match request.final_application_status() {
            FinalApplicationStatus::Undefined => FinalStatus::Undefined,
            FinalApplicationStatus::Succeeded => FinalStatus::Succeeded,
            FinalApplicationStatus::Ended => FinalStatus::Ended,
            FinalApplicationStatus::Failed => FinalStatus::Failed,
            FinalApplicationStatus::Killed => FinalStatus::Killed,
        };
        let yarn::FinishApplicationMasterRequest { diagnostics, tracking_url, .. } = request;
        let finish = v1::FinishMasterRequest {
            final_status: final_status.into(),
            diagnostics,
            tracking_url,
        };
        match self.ask_as_master(finish, Exception::INVALID_MASTER_REQUEST).await {
            Err(refusal) if refusal.class != Exception::ATTEMPT_NOT_FOUND => return Err(refusal),
            // As in Hadoop, a master that was killed may still unregister on its way out.
            Err(refusal) if !self.has_application_ended().await? => {
                return Err(outside_allocate(refusal));
            }
            _ => {}
        }
        Ok(yarn::FinishApplicationMasterResponse { is_unregistered: true })
    }

    async fn has_application_ended(&self) -> Answer<bool> {
        self.service.catch_up().await.map_err(exception)?;
        let id = self.caller.attempt.unwrap_or_default().application.into();
        let is_over =
            |cluster: &Cluster| cluster.application(id).is_none_or(|own| own.outcome.is_some());
        Ok(self.service.inspect(is_over))
    }

    fn check_releases(&self, releases: &[yarn::ContainerId]) -> Answer<()> {
        let own = self.caller.attempt.unwrap_or_default().application;
        let mut ids = releases.iter().map(|id| v1::ContainerId::from(*id));
        match ids.find(|id| id.application() != own) {
            Some(foreign) => {
                let message = format!("{foreign} is not for {own} to release");
                Err(Exception::new(Exception::INVALID_RELEASE, message))
            }
            None => Ok(()),
        }
    }

    /// An upgrade that is under way must not fail a master, which would end on any exception.
    async fn set_tracking_url(&self, url: String) -> Answer<()> {
        if !self.service.inspect(|cluster| cluster.is_at_level(2)) {
            tracing::warn!("{} keeps its tracking URL below feature level 2", self.caller.name);
            return Ok(());
        }
        let request = v1::SetTrackingUrlRequest { url };
        self.ask_as_master(request, Exception::INVALID_MASTER_REQUEST).await.map(drop)
    }

    /// Hadoop's `response_id` holds only the low 32 bits of the cursor. The rest is in the state.
    async fn cursor(&self, response_id: i32) -> Answer<u64> {
        // The cursor, and whether the attempt has had that many events.
        let read = || {
            let attempt = self.caller.attempt?;
            self.service.inspect(|cluster| {
                let mailbox = &cluster.session(attempt.into()).ok()?.1.mailbox;
                let cursor = widen(response_id as u32, mailbox.acknowledged());
                Some((cursor, cursor <= mailbox.end()))
            })
        };
        if let Some((cursor, true)) = read() {
            return Ok(cursor);
        }
        // This replica may be behind.
        self.service.catch_up().await.map_err(exception)?;
        match read() {
            Some((_, false)) => Err(Exception::new(
                Exception::INVALID_MASTER_REQUEST,
                format!("Invalid responseId {response_id}; send the one from the last response"),
            )),
            // Without a session, the leader will say that the attempt is over.
            known => Ok(known.map_or(0, |(cursor, _)| cursor)),
        }
    }

    /// `invalid` is the class of exception for a request that is wrong in itself.
    async fn ask_as_master<R: crate::Call>(
        &self,
        request: R,
        invalid: &str,
    ) -> Answer<R::Response> {
        self.service.call(&self.caller, request).await.map_err(|error| match error.kind {
            ErrorKind::Invalid => Exception::new(invalid, error.message),
            _ => exception(error),
        })
    }
}

/// Hadoop says that an attempt is not found only in answer to `allocate`.
fn outside_allocate(refusal: Exception) -> Exception {
    if refusal.class == Exception::ATTEMPT_NOT_FOUND {
        return Exception::new(Exception::INVALID_MASTER_REQUEST, refusal.message);
    }
    refusal
}

/// The number closest to `near` that has these low bits.
fn widen(low: u32, near: u64) -> u64 {
    let distance = low.wrapping_sub(near as u32).cast_signed();
    near.checked_add_signed(distance.into()).unwrap_or(low.into())
}

fn size(theirs: &yarn::Resource, units: &Units) -> Answer<v1::Resources> {
    let yarn::Resource { memory, virtual_cores, .. } = *theirs;
    if memory < 0 || virtual_cores < 0 {
        let message = format!("a container cannot have {memory} MiB and {virtual_cores} vcores");
        return Err(Exception::new(Exception::INVALID_RESOURCE_REQUEST, message));
    }
    theirs.counted_in(units)
}

fn ask(theirs: yarn::ResourceRequest, units: &Units) -> Answer<v1::Ask> {
    Ok(v1::Ask {
        priority: theirs.priority.priority,
        request_id: theirs.allocation_request_id,
        size: size(&theirs.capability, units)?,
        count: unsigned(theirs.num_containers),
        location: theirs.resource_name,
        strict: !theirs.relax_locality,
        partition: theirs.node_label_expression,
        gang: false,
        placement: None,
    })
}

/// Its count replaces the last one, as under Hadoop's handler `scheduler`.
fn constrained_ask(theirs: yarn::SchedulingRequest, units: &Units) -> Answer<v1::Ask> {
    let Some(sizing) = theirs.resource_sizing else {
        return Err(Exception::yarn("No ResourceSizing found in the scheduling request"));
    };
    let constraint = theirs.placement_constraint.unwrap_or_default().try_into()?;
    Ok(v1::Ask {
        priority: theirs.priority.priority,
        request_id: theirs.allocation_request_id,
        size: size(&sizing.resources, units)?,
        count: unsigned(sizing.num_allocations),
        partition: required_label(&constraint)?,
        placement: Some(v1::PlacementSpec { tags: theirs.allocation_tags, constraint }),
        ..v1::Ask::default()
    })
}

fn rejected(ours: v1::Ask, units: &Units) -> yarn::RejectedSchedulingRequest {
    let v1::PlacementSpec { tags, constraint } = ours.placement.unwrap_or_default();
    let resources = yarn::Resource::with_units(&ours.size, units);
    yarn::RejectedSchedulingRequest {
        reason: yarn::RejectionReason::CouldNotPlaceOnNode.into(),
        request: yarn::SchedulingRequest {
            allocation_request_id: ours.request_id,
            priority: ours.priority.into(),
            allocation_tags: tags,
            resource_sizing: Some(yarn::ResourceSizing {
                num_allocations: int(ours.count),
                resources,
            }),
            placement_constraint: (constraint != Default::default()).then(|| constraint.into()),
        },
    }
}

fn updated(ours: v1::Resized, units: &Units) -> yarn::UpdatedContainer {
    use yarn::ContainerUpdateType::{DecreaseResource, IncreaseResource};
    let update_type = if ours.grew { IncreaseResource } else { DecreaseResource };
    yarn::UpdatedContainer {
        update_type: update_type.into(),
        container: container(ours.container, units),
    }
}

fn allocation(ours: v1::AllocateResponse, units: &Units) -> yarn::AllocateResponse {
    let completed = ours
        .completed
        .into_iter()
        .map(|ended| yarn::ContainerStatus::new(ended.id, Some(ended.exit)));
    let warned: Vec<_> = ours
        .preemption_warnings
        .into_iter()
        .map(|id| yarn::PreemptionContainer { id: id.into() })
        .collect();
    yarn::AllocateResponse {
        response_id: ours.cursor as i32,
        allocated_containers: ours.granted.into_iter().map(|each| container(each, units)).collect(),
        updated_containers: ours.resized.into_iter().map(|each| updated(each, units)).collect(),
        rejected_scheduling_requests: ours
            .rejected
            .into_iter()
            .map(|each| rejected(each, units))
            .collect(),
        completed_container_statuses: completed.collect(),
        limit: yarn::Resource::with_units(&ours.headroom, units),
        updated_nodes: ours.updated_nodes.into_iter().map(updated_node).collect(),
        num_cluster_nodes: int(ours.cluster_nodes),
        preempt: (!warned.is_empty()).then_some(yarn::PreemptionMessage {
            contract: yarn::PreemptionContract { container: warned },
        }),
        nm_tokens: ours.node_tokens.into_iter().map(node_token).collect(),
        am_rm_token: ours.master_token.map(Into::into),
        application_priority: ours.priority.into(),
        update_errors: Vec::new(),
    }
}

fn container(grant: v1::Grant, units: &Units) -> yarn::Container {
    yarn::Container {
        id: grant.id.into(),
        node_id: grant.node.id.into(),
        node_http_address: grant.node.http,
        resource: yarn::Resource::with_units(&grant.size, units),
        priority: grant.priority.into(),
        container_token: Some(grant.token.into()),
        allocation_request_id: grant.request_id,
        version: Some(int(grant.version)),
        allocation_tags: grant.tags,
    }
}

fn node_token(ours: v1::NodeToken) -> yarn::NmToken {
    yarn::NmToken { node_id: ours.node.into(), token: ours.token.into() }
}

fn updated_node(ours: v1::NodeReport) -> yarn::NodeReport {
    let update = match ours.state() {
        NodeState::Running => NodeUpdateType::Usable,
        NodeState::Decommissioning => NodeUpdateType::Decommissioning,
        _ => NodeUpdateType::Unusable,
    };
    yarn::NodeReport { node_update_type: Some(update.into()), ..reports::node(ours) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_survives_the_trip_through_a_response_id() {
        for cursor in [0, 7, (1 << 31) + 3, (1 << 32) - 1, 1 << 32, (5 << 32) + 9] {
            let sent =
                allocation(v1::AllocateResponse { cursor, ..Default::default() }, &Units::new());
            // The state is behind the master as a rule, and ahead of it for a late call.
            for acknowledged in [cursor.saturating_sub(500_000), cursor, cursor + 500_000] {
                assert_eq!(widen(sent.response_id as u32, acknowledged), cursor);
            }
        }
    }
}
