//! The endpoint for Hadoop's clients. One port serves all of their protocols.

mod absent;
mod access;
mod admin;
mod applications;
mod cluster;
mod labels;
mod lifetimes;
mod master;
mod queues;
mod reports;
mod stamp;
mod tokens;
mod updates;

use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use triply_auth::Principal;
use triply_auth::kerberos::Kerberos;
use triply_auth::rules::Applicant;
use triply_hadoop::ipc::{Call, Credential, Exception, Handler, Peer, protocol};
use triply_hadoop::records::Units;
use triply_model::{CallError, ErrorKind};

pub(crate) use self::access::refusal;
use crate::Service;

type Answer<T> = Result<T, Exception>;

pub struct Endpoint {
    pub service: Service,
}

/// What lasts from one call to the next.
pub struct Connection {
    /// A master's key changes when it is sent a new token.
    caller: Mutex<Principal>,
    /// The identifier of a person's token, which may end before the connection does.
    token: Option<Vec<u8>>,
    /// A master has been answered here that it is registered.
    registered: AtomicBool,
}

impl Handler for Endpoint {
    type Caller = Connection;

    fn kerberos(&self) -> Option<&Kerberos> {
        self.service.kerberos()
    }

    async fn password(&self, identifier: &[u8]) -> Answer<Vec<u8>> {
        self.service.token_password(identifier).await.map_err(exception)
    }

    async fn admit(&self, credential: Credential, peer: Peer) -> Answer<Connection> {
        let service = &self.service;
        let simple = || service.simple_from(peer.ip()).map_err(exception);
        let mut token = None;
        let caller = match credential {
            // With no rule about proxies at all, a proxy simply claims the user's name.
            Credential::Simple { user, real_user: Some(proxy) } if service.knows_proxies() => {
                let proxy = simple()?.connection(&proxy, peer).await.map_err(exception)?;
                service.impersonate(&proxy, &user, peer.ip()).await.map_err(refusal)?
            }
            Credential::Simple { user, .. } => {
                simple()?.connection(&user, peer).await.map_err(exception)?
            }
            Credential::Token { identifier } => {
                let bearer =
                    service.sasl_caller(&identifier, peer.ip()).await.map_err(exception)?;
                token = bearer.attempt.is_none().then_some(identifier);
                bearer
            }
            Credential::Kerberos { client, proxy_for } => {
                let user = service.kerberos_user(&client, proxy_for.as_deref(), peer.ip());
                user.await.map_err(refusal)?
            }
        };
        Ok(Connection { caller: Mutex::new(caller), token, registered: false.into() })
    }

    async fn call(&self, connection: &Connection, call: Call) -> Answer<Vec<u8>> {
        let service = &self.service;
        if let Some(identifier) = &connection.token {
            // Boxed, so that masters' calls do not each keep the room for this.
            Box::pin(service.check_token_is_live(identifier)).await.map_err(exception)?;
        }
        let caller = connection.caller.lock().clone().with_stamp(stamp::of(&call));
        if let Some(protocol) = access::service_of(&call.protocol) {
            let who = Applicant::of(&caller);
            service.admit_to(protocol, who, call.peer).await.map_err(refusal)?;
        }
        let session = Session { service, http: &service.addresses().http, caller, connection };
        match call.protocol.as_str() {
            protocol::CLIENT => session.serve_client(&call).await,
            protocol::MASTER => session.serve_master(&call).await,
            protocol::ADMIN => session.serve_admin(&call).await,
            protocol::HIGH_AVAILABILITY => session.serve_high_availability(&call).await,
            _ => Err(call.unsupported()),
        }
    }
}

/// One call's view of the service.
struct Session<'a> {
    service: &'a Service,
    /// Where tracking URLs lead.
    http: &'a str,
    caller: Principal,
    connection: &'a Connection,
}

impl Session<'_> {
    async fn serve_client(&self, call: &Call) -> Answer<Vec<u8>> {
        match call.method.as_str() {
            "getNewApplication" => call.answer(|()| self.new_application()).await,
            "submitApplication" => call.answer(|request| self.submit(request)).await,
            "forceKillApplication" => call.answer(|request| self.kill(request)).await,
            "signalToContainer" => call.answer(|request| self.signal(request)).await,
            "moveApplicationAcrossQueues" => {
                call.answer(|request| self.change_queue(request)).await
            }
            "updateApplicationPriority" => {
                call.answer(|request| self.change_priority(request)).await
            }
            "updateApplicationTimeouts" => {
                call.answer(|request| self.change_lifetime(request)).await
            }
            "failApplicationAttempt" => call.answer(|request| self.fail_attempt(request)).await,
            "getApplicationReport" => call.answer(|request| self.application(request)).await,
            "getApplications" => call.answer(|request| self.applications(request)).await,
            "getApplicationAttemptReport" => call.answer(|request| self.attempt(request)).await,
            "getApplicationAttempts" => call.answer(|request| self.attempts(request)).await,
            "getContainerReport" => call.answer(|request| self.container(request)).await,
            "getContainers" => call.answer(|request| self.containers(request)).await,
            "getClusterMetrics" => call.answer(|()| self.metrics()).await,
            "getResourceTypeInfo" => call.answer(|()| self.resource_types()).await,
            "getClusterNodes" => call.answer(|request| self.nodes(request)).await,
            "getClusterNodeLabels" => call.answer(|()| self.labels()).await,
            "getNodeToLabels" => call.answer(|()| self.labels_by_node()).await,
            "getDelegationToken" => call.answer(|request| self.get_token(request)).await,
            "renewDelegationToken" => call.answer(|request| self.renew_token(request)).await,
            "cancelDelegationToken" => call.answer(|request| self.cancel_token(request)).await,
            "getLabelsToNodes" => call.answer(|request| self.nodes_by_label(request)).await,
            "getClusterNodeAttributes" => call.answer(|()| self.attribute_names()).await,
            "getAttributesToNodes" => call.answer(|request| self.hosts_by_attribute(request)).await,
            "getNodesToAttributes" => call.answer(|request| self.attributes_by_host(request)).await,
            "getQueueInfo" => call.answer(|request| self.queue(request)).await,
            "getQueueUserAcls" => call.answer(|()| self.queue_acls()).await,
            _ => Err(absent::refusal(call)),
        }
    }

    async fn serve_master(&self, call: &Call) -> Answer<Vec<u8>> {
        match call.method.as_str() {
            "registerApplicationMaster" => call.answer(|request| self.register(request)).await,
            "allocate" => call.answer(|request| self.allocate(request, call.id)).await,
            "finishApplicationMaster" => call.answer(|request| self.finish(request)).await,
            _ => Err(call.unsupported()),
        }
    }

    /// Those in which the cluster counts its named resources.
    fn units(&self) -> Units {
        self.service.resource_units()
    }

    async fn ask<R: crate::Call>(&self, request: R) -> Answer<R::Response> {
        self.service.call(&self.caller, request).await.map_err(exception)
    }
}

/// The class that Hadoop throws for the same cause. Frameworks act on it.
pub(crate) fn exception(error: CallError) -> Exception {
    let class = match error.kind {
        // During an upgrade, an older leader takes some calls only from the client itself.
        ErrorKind::Unavailable | ErrorKind::Unsupported => Exception::STANDBY,
        ErrorKind::Unauthenticated => Exception::INVALID_TOKEN,
        ErrorKind::Denied => Exception::ACCESS_CONTROL,
        ErrorKind::UnknownApplication => Exception::APPLICATION_NOT_FOUND,
        ErrorKind::AttemptOver => Exception::ATTEMPT_NOT_FOUND,
        ErrorKind::NotRegistered => Exception::NOT_REGISTERED,
        ErrorKind::ImpossibleSize => Exception::INVALID_RESOURCE_REQUEST,
        ErrorKind::BadLabel => Exception::INVALID_LABEL,
        ErrorKind::Overloaded
        | ErrorKind::NotFound
        | ErrorKind::ApplicationOver
        | ErrorKind::NotPossibleNow
        | ErrorKind::Superseded
        | ErrorKind::Invalid
        | ErrorKind::AnswerTooLarge
        | ErrorKind::Internal => Exception::YARN,
    };
    Exception::new(class, error.message)
}

/// What Hadoop's `ClientRMService` would throw.
fn client_exception(error: CallError) -> Exception {
    match error.kind {
        // A bare AccessControlException is an IOException, on which older clients fail over.
        ErrorKind::Denied => {
            Exception::yarn(format!("{}: {}", Exception::ACCESS_CONTROL, error.message))
        }
        _ => exception(error),
    }
}
