//! What the ResourceManager puts around [`Calls`]: forwarding to the leader, and wording answers.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures::channel::oneshot;
use futures::executor::LocalSpawner;
use futures::task::LocalSpawnExt;
use prost::Message;
use triply_jepsen::actors::{MasterAnswer, MasterCall};
use triply_leader::{Calls, Delivery, Host, Orders};
use triply_model as model;
use triply_model::{CallError, ErrorKind};
use triply_proto::store::command::Kind;
use triply_proto::store::{self, Finish, SentSignal, SignalContainer};
use triply_proto::v1::*;
use triply_state::{Answer, Container};

use crate::host::{VirtualHost, unavailable};

/// So few that answers are often cut short.
const EVENTS_PER_ANSWER: usize = 4;

#[derive(Clone)]
pub enum Call {
    Heartbeat(Box<HeartbeatRequest>),
    Master(AttemptId, MasterCall),
    /// A user's, which goes straight to the log.
    Command(Box<Kind>),
    Signal(SignalContainerRequest),
}

pub enum Reply {
    Orders(Box<HeartbeatResponse>),
    Master(MasterAnswer),
    Applied(Answer),
    /// The signal was logged, or its container is gone.
    Signalled,
}

/// A replica, as calls reach it.
#[derive(Clone)]
pub struct Server {
    pub calls: Rc<Calls<VirtualHost>>,
    pub spawner: LocalSpawner,
    pub frozen: Rc<Cell<bool>>,
}

/// Connects the replicas, without delay.
#[derive(Default)]
pub struct Network {
    servers: RefCell<BTreeMap<usize, Server>>,
    traffic: Cell<bool>,
}

impl Network {
    pub fn connect(&self, server: Server) {
        self.servers.borrow_mut().insert(server.calls.host().index, server);
    }

    /// Whether a replica may have woken another, since this was last asked.
    pub fn had_traffic(&self) -> bool {
        self.traffic.take()
    }

    /// Replica `index` receives `call`. There is no reply if it finds no leader.
    pub fn receive(self: Rc<Self>, index: usize, call: Call, reply: impl FnOnce(Reply) + 'static) {
        let server = self.servers.borrow()[&index].clone();
        if server.frozen.get() {
            return;
        }
        let calls = server.calls.clone();
        let serve = async move {
            match self.dispatch(&calls, call).await {
                Ok(answer) => reply(answer),
                Err(CallError { kind: ErrorKind::Unavailable, .. }) => {}
                Err(CallError { kind: ErrorKind::AttemptOver, .. }) => {
                    reply(Reply::Master(MasterAnswer::AttemptOver))
                }
                Err(rejection) => {
                    panic!("violated: a sound call was refused: {rejection}")
                }
            }
        };
        server.spawner.spawn_local(serve).unwrap();
    }

    async fn dispatch(
        self: &Rc<Self>,
        calls: &Calls<VirtualHost>,
        call: Call,
    ) -> Result<Reply, CallError> {
        let from = calls.host();
        match call {
            Call::Command(command) => {
                let propose = |leader: Rc<Calls<VirtualHost>>| async move {
                    leader.host().propose(*command).await
                };
                Ok(Reply::Applied(self.forward(from, propose).await?.answer))
            }
            Call::Signal(SignalContainerRequest { id, signal }) => {
                let command = Kind::Signal(SignalContainer {
                    caller: administrator(),
                    id: id.into(),
                    signal,
                });
                let propose = |leader: Rc<Calls<VirtualHost>>| async move {
                    leader.host().propose(command).await
                };
                match self.forward(from, propose).await {
                    Err(error) if error.kind != ErrorKind::Invalid => Err(error),
                    _ => Ok(Reply::Signalled),
                }
            }
            Call::Heartbeat(request) => {
                let ask = |request| self.forward(from, |leader| heartbeat(leader, request));
                Ok(Reply::Orders(
                    calls.long_poll(&Caller::default(), request.into(), ask).await?.into(),
                ))
            }
            Call::Master(attempt, MasterCall::Register(request)) => {
                let register = |leader: Rc<Calls<VirtualHost>>| async move {
                    leader.register(attempt.into(), request).await
                };
                match self.forward(from, register).await {
                    // A late copy, after the tracking URL has changed. Nobody waits for its answer.
                    Err(error) if error.kind == ErrorKind::Invalid => Err(unavailable()),
                    outcome => outcome.map(|_| Reply::Master(MasterAnswer::Registered)),
                }
            }
            Call::Master(attempt, MasterCall::Allocate(request)) => {
                let caller = Caller { attempt: Some(attempt), ..Caller::default() };
                let ask =
                    |request| self.forward(from, move |leader| allocate(leader, attempt, request));
                let response = calls.long_poll(&caller, request.into(), ask).await?;
                Ok(Reply::Master(MasterAnswer::Allocated(response.into())))
            }
            Call::Master(attempt, MasterCall::Finish(request)) => {
                let command =
                    Kind::Finish(Finish { attempt: attempt.into(), request: request.into() });
                self.forward(from, |leader| async move { leader.host().propose(command).await })
                    .await?;
                Ok(Reply::Master(MasterAnswer::Finished))
            }
        }
    }

    /// Runs `serve` at the leader. A deposed one that has yet to notice serves its own callers.
    async fn forward<T: 'static, F: Future<Output = Result<T, CallError>> + 'static>(
        self: &Rc<Self>,
        from: &VirtualHost,
        serve: impl FnOnce(Rc<Calls<VirtualHost>>) -> F,
    ) -> Result<T, CallError> {
        let leader = if from.is_active() { Some(from.index) } else { from.raft.lock().leader };
        let leader = leader.map(|index| self.servers.borrow()[&index].clone());
        let leader = leader.filter(|leader| !leader.frozen.get()).ok_or(unavailable())?;
        let ((reply, replied), network, work) =
            (oneshot::channel(), self.clone(), serve(leader.calls));
        let task = async move {
            _ = reply.send(work.await);
            network.traffic.set(true);
        };
        leader.spawner.spawn_local(task).unwrap();
        self.traffic.set(true);
        replied.await.unwrap_or(Err(unavailable()))
    }
}

pub fn administrator() -> store::Caller {
    store::Caller { name: "admin".into(), role: store::Role::Admin.into(), ..Default::default() }
}

/// The container that an order launches.
pub fn launched(order: &LaunchOrder) -> ContainerId {
    ContainerId::decode(&order.container_token.identifier[..]).unwrap()
}

/// The size that an update gives.
pub fn updated(token: &Token) -> Resize {
    Resize::decode(&token.identifier[..]).unwrap()
}

async fn heartbeat(
    leader: Rc<Calls<VirtualHost>>,
    request: Arc<HeartbeatRequest>,
) -> Result<HeartbeatResponse, CallError> {
    leader.heartbeat("node", &request, |_, _, orders| response(orders)).await
}

pub fn response(orders: Orders) -> HeartbeatResponse {
    let launch = |container: &Container| LaunchOrder {
        container_token: Token {
            identifier: ContainerId::from(container.id).encode_to_vec().into(),
            ..Token::default()
        },
        ..LaunchOrder::default()
    };
    let stop = |(id, exit): (model::ContainerId, model::Exit)| StopOrder {
        id: id.into(),
        exit: exit.into(),
        refuse_until_ms: 0,
    };
    let update = |container: &Container| {
        let (id, size) = (container.id.into(), container.granted_size().into());
        let order = Resize { id, version: container.version(), size };
        Token { identifier: order.encode_to_vec().into(), ..Token::default() }
    };
    let signal =
        |SentSignal { number, id, signal, .. }| SignalOrder { number, id: id.into(), signal };
    HeartbeatResponse {
        signals: orders.signals.into_iter().map(signal).collect(),
        updates: orders.updates.into_iter().map(update).collect(),
        launches: orders.launches.into_iter().map(launch).collect(),
        stops: orders.stops.into_iter().map(stop).collect(),
        acknowledged: orders.acknowledged.into_iter().map(Into::into).collect(),
        finished_applications: orders.finished_applications.into_iter().map(Into::into).collect(),
        ..HeartbeatResponse::default()
    }
}

async fn allocate(
    leader: Rc<Calls<VirtualHost>>,
    attempt: AttemptId,
    request: Arc<AllocateRequest>,
) -> Result<AllocateResponse, CallError> {
    let Delivery { view, response, granted, resized, .. } =
        leader.allocate(attempt.into(), &request, EVENTS_PER_ANSWER).await?;
    let grant = |container: &Arc<Container>| Grant {
        id: container.id.into(),
        node: NodeAddresses {
            id: (&view.node(container.node).expect("nodes are remembered").id).into(),
            ..NodeAddresses::default()
        },
        size: container.granted_size().into(),
        version: container.version(),
        request_id: container.request_id,
        ..Grant::default()
    };
    let resized =
        resized.iter().map(|each| Resized { container: grant(each), grew: false }).collect();
    Ok(AllocateResponse { granted: granted.iter().map(grant).collect(), resized, ..response })
}
