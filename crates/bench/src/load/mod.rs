//! Simulated nodes and masters, which speak either Triply's protocols or Hadoop's.
//!
//! A master hands each container that it receives straight to its simulated node. A lasting one
//! then runs for ever; any other is reported as finished in the node's next heartbeat.

mod hadoop;
mod native;
mod pace;

use std::f64::consts::GOLDEN_RATIO;
use std::mem;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::{Notify, Semaphore, SetOnce, watch};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval_at, sleep};
use triply_proto::v1::{ContainerId, NodeId, Resources};

pub use self::hadoop::{HadoopWire, Ports};
pub use self::native::NativeWire;
pub use self::pace::Pace;

/// Containers that fit on each node.
const SLOTS: u64 = 256;
const QUEUES: usize = 10;
const HEARTBEAT: Duration = Duration::from_secs(1);
/// Nodes that may be joining at once.
const JOINING: usize = 64;
/// One master at a time may be joining for each this many nodes, so that a node of a large cluster
/// is handed as many containers at once as a node of a small one.
const NODES_PER_JOINING_MASTER: usize = 64;
const FIRST_PORT: u32 = 10_000;
const CALL_TIMEOUT: Duration = Duration::from_secs(600);

pub trait Wire: Send + Sync + 'static {
    type Node: NodeLink;
    type Master: MasterLink;

    /// Whether the server holds an idle heartbeat, and the node makes a new one when it has news.
    const HOLDS: bool;

    fn pace(&self) -> Pace {
        Pace::Real
    }

    fn node(&self, id: NodeId) -> impl Future<Output = anyhow::Result<Self::Node>> + Send;
    fn master(
        &self,
        index: usize,
        queue: String,
    ) -> impl Future<Output = anyhow::Result<Self::Master>> + Send;
}

pub trait NodeLink: Send {
    fn beat(
        &mut self,
        running: &[ContainerId],
        finished: &[ContainerId],
        idle: bool,
    ) -> impl Future<Output = anyhow::Result<()>> + Send;
}

pub trait MasterLink: Send {
    /// `wanted` is the new total, if it has changed.
    fn allocate(
        &mut self,
        wanted: Option<u32>,
    ) -> impl Future<Output = anyhow::Result<Delivery>> + Send;
}

pub struct Delivery {
    granted: Vec<(ContainerId, NodeId)>,
    completed: usize,
}

/// How hard the first `masters` masters keep asking for short containers.
#[derive(Clone, Copy, Default)]
pub struct Churn {
    pub masters: usize,
    /// How many each keeps asked for or running.
    pub window: u32,
    /// How many of those it asks for at once.
    pub batch: u32,
    /// The pause between two of its calls.
    pub poll: Duration,
}

/// What the masters have seen.
#[derive(Default)]
pub struct Tally {
    pub granted: u64,
    pub completed: u64,
    /// From an ask, when nothing else was asked for, until all of it was granted.
    pub waits: Vec<Duration>,
    /// Between two grants, to any masters.
    pub longest_gap: Duration,
    last_grant: Option<Instant>,
}

/// Runs in the background until it is dropped.
pub struct Load {
    floor: Arc<Floor>,
    tasks: JoinSet<anyhow::Result<()>>,
    /// The nodes' and the masters'. A real master never waits its turn behind thousands of nodes.
    _runtimes: [Runtime; 2],
}

struct Floor {
    inboxes: Vec<Inbox>,
    joining: Semaphore,
    /// Nodes that have registered, masters that have their lasting containers, and silent nodes
    /// that have reported those.
    ready: Mutex<usize>,
    filled: SetOnce<()>,
    churn: watch::Sender<Churn>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Inbox {
    /// Each with whether it lasts.
    containers: Mutex<Vec<(ContainerId, bool)>>,
    news: Notify,
}

impl Load {
    /// Returns once each master holds `lasting` containers.
    pub fn start(
        wire: impl Wire,
        nodes: usize,
        masters: usize,
        lasting: u32,
    ) -> anyhow::Result<Self> {
        let (runtimes, wire) = ([Runtime::new()?, Runtime::new()?], Arc::new(wire));
        let floor = Arc::new(Floor {
            inboxes: (0..nodes).map(|_| Inbox::default()).collect(),
            joining: Semaphore::new(JOINING),
            ready: Mutex::new(0),
            filled: SetOnce::new(),
            churn: watch::Sender::default(),
            tally: Mutex::default(),
        });
        let [of_nodes, of_masters] = runtimes.each_ref().map(|runtime| runtime.handle().clone());
        let mut load = Self { floor, tasks: JoinSet::new(), _runtimes: runtimes };
        for index in 0..nodes {
            load.tasks.spawn_on(run_node(wire.clone(), load.floor.clone(), index), &of_nodes);
        }
        load.wait_until_ready(nodes)?;
        load.floor.joining.forget_permits(JOINING);
        load.floor.joining.add_permits(nodes.div_ceil(NODES_PER_JOINING_MASTER));
        for index in 0..masters {
            load.tasks.spawn_on(
                run_master(wire.clone(), load.floor.clone(), index, lasting),
                &of_masters,
            );
        }
        load.wait_until_ready(nodes + masters)?;
        if wire.pace() == Pace::Light {
            load.floor.filled.set(())?;
            load.wait_until_ready(2 * nodes + masters)?;
        }
        Ok(load)
    }

    pub fn set_churn(&self, churn: Churn) {
        self.floor.churn.send_replace(churn);
    }

    /// What the masters see while `work` runs.
    pub fn during(&mut self, work: impl FnOnce()) -> anyhow::Result<Tally> {
        *self.floor.tally.lock() = Tally { last_grant: Some(Instant::now()), ..Tally::default() };
        work();
        let mut tally = mem::take(&mut *self.floor.tally.lock());
        // A silence that has not ended counts too.
        tally.note_grant();
        self.check().map(|()| tally)
    }

    pub fn observe(&mut self, time: Duration) -> anyhow::Result<Tally> {
        self.during(|| std::thread::sleep(time))
    }

    /// A large cluster takes long to fill, so this gives up only if it stops filling.
    fn wait_until_ready(&mut self, count: usize) -> anyhow::Result<()> {
        let (mut ready, mut since) = (0, Instant::now());
        while ready < count {
            self.check()?;
            if mem::replace(&mut ready, *self.floor.ready.lock()) != ready {
                since = Instant::now();
            } else if since.elapsed() > CALL_TIMEOUT {
                bail!("only {ready} of {count} nodes and masters became ready");
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    fn check(&mut self) -> anyhow::Result<()> {
        self.tasks.try_join_next().map_or(Ok(()), |ended| ended?)
    }
}

impl Tally {
    fn note_grant(&mut self) {
        let last = self.last_grant.replace(Instant::now());
        self.longest_gap = self.longest_gap.max(last.map_or(Duration::ZERO, |last| last.elapsed()));
    }
}

/// Ten equal queues that may each borrow the whole cluster, as `capacity-scheduler.xml` properties.
pub fn queues() -> Vec<(String, String)> {
    let names: Vec<_> = (0..QUEUES).map(queue_of).collect();
    let mut keys = vec![
        ("root.queues".to_owned(), names.join(",")),
        ("maximum-am-resource-percent".into(), "1".into()),
    ];
    keys.push(("maximum-applications".into(), "100000".into()));
    for name in names {
        keys.push((format!("root.{name}.capacity"), (100 / QUEUES).to_string()));
        keys.push((format!("root.{name}.user-limit-factor"), QUEUES.to_string()));
    }
    keys.into_iter().map(|(key, value)| (format!("yarn.scheduler.capacity.{key}"), value)).collect()
}

pub fn queue_of(master: usize) -> String {
    match master % QUEUES {
        0 => "default".to_owned(),
        number => format!("team{number}"),
    }
}

fn container_size() -> Resources {
    Resources::new(1024, 1)
}

/// Spreads callers over a period, evenly and out of order: real neighbours do not call in step.
fn phase(index: usize, period: Duration) -> Duration {
    period.mul_f64((index as f64 * GOLDEN_RATIO).fract())
}

async fn run_node<W: Wire>(wire: Arc<W>, floor: Arc<Floor>, index: usize) -> anyhow::Result<()> {
    // Nothing connects to a simulated node. Its address is a loopback one all the same.
    let host =
        Ipv4Addr::from_bits(Ipv4Addr::new(127, 1, 0, 1).to_bits() + index as u32).to_string();
    let turn = floor.joining.acquire().await?;
    let mut link = wire.node(NodeId { host, port: FIRST_PORT + index as u32 }).await?;
    drop(turn);
    *floor.ready.lock() += 1;

    let mut ticks = interval_at(tokio::time::Instant::now() + phase(index, HEARTBEAT), HEARTBEAT);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (inbox, mut running) = (&floor.inboxes[index], Vec::new());
    if wire.pace() == Pace::Light {
        floor.filled.wait().await;
        let turn = floor.joining.acquire().await?;
        running.extend(inbox.containers.lock().drain(..).map(|(id, _)| id));
        running.sort();
        link.beat(&running, &[], false).await?;
        drop(turn);
        // Their waits are all alike, so they would otherwise call in one crowd for ever.
        sleep(phase(index, Duration::from_millis(Pace::Light.idle_wait_ms().into()))).await;
        *floor.ready.lock() += 1;
    }
    loop {
        if !W::HOLDS {
            ticks.tick().await;
        }
        let arrived = mem::take(&mut *inbox.containers.lock());
        running.extend(arrived.iter().filter(|(_, lasts)| *lasts).map(|(id, _)| id));
        // In order, as a real node lists them.
        running.sort();
        let finished: Vec<_> =
            arrived.iter().filter(|(_, lasts)| !lasts).map(|(id, _)| *id).collect();
        tokio::select! {
            done = link.beat(&running, &finished, arrived.is_empty()) => done?,
            () = inbox.news.notified(), if W::HOLDS && arrived.is_empty() => {}
        }
    }
}

async fn run_master<W: Wire>(
    wire: Arc<W>,
    floor: Arc<Floor>,
    index: usize,
    mut lacking: u32,
) -> anyhow::Result<()> {
    let mut turn = Some(floor.joining.acquire().await?);
    let mut link = wire.master(index, queue_of(index)).await?;
    let mut churns = floor.churn.subscribe();
    let (mut asked, mut busy, mut asked_at, mut poll) = (0, 0, None, Duration::ZERO);
    loop {
        if lacking == 0 && turn.take().is_some() {
            *floor.ready.lock() += 1;
        }
        let churn = *churns.borrow_and_update();
        if mem::replace(&mut poll, churn.poll) != churn.poll {
            sleep(phase(index, churn.poll)).await;
        }
        let window = if index < churn.masters { churn.window } else { 0 };
        let wanted = lacking + window.saturating_sub(busy).min(churn.batch);
        if asked == 0 && wanted > 0 {
            asked_at = Some(Instant::now());
        }
        let delivery = tokio::select! {
            delivery = link.allocate((wanted != asked).then_some(wanted)) => delivery?,
            _ = churns.wait_for(|churn| index < churn.masters), if W::HOLDS && index >= churn.masters && wanted == 0 => continue,
        };

        asked = wanted.saturating_sub(delivery.granted.len() as u32);
        for (id, node) in &delivery.granted {
            let inbox = &floor.inboxes[(node.port - FIRST_PORT) as usize];
            inbox.containers.lock().push((*id, lacking > 0));
            inbox.news.notify_one();
            if lacking > 0 { lacking -= 1 } else { busy += 1 }
        }
        busy = busy.saturating_sub(delivery.completed as u32);
        {
            let mut tally = floor.tally.lock();
            tally.completed += delivery.completed as u64;
            if !delivery.granted.is_empty() {
                tally.granted += delivery.granted.len() as u64;
                tally.note_grant();
                tally.waits.extend(asked_at.take_if(|_| asked == 0).map(|since| since.elapsed()));
            }
        }
        if window > 0 || !W::HOLDS {
            sleep(if window > 0 { churn.poll } else { HEARTBEAT / 10 }).await;
        }
    }
}
