//! The endpoint for stock NodeManagers, called as they call it. `scripts/test stock` runs real ones.

use triply_hadoop::ipc::{Client, Login, protocol};
use triply_hadoop::proto::yarn::{self, NodeAction};
use triply_proto::v1::{
    ApplicationId, ContainerId, Exit, NodeState, Resources, Signal, SignalContainerRequest,
};
use triply_testkit::{Api, Cluster, Port, RawMaster, wait_for, wait_until};

/// Nothing listens at its own address.
struct StockNode {
    api: Api,
    host: &'static str,
    is_healthy: bool,
    own: Port,
    trackers: Vec<Port>,
    /// Which of them it calls.
    replica: usize,
    response_id: i32,
    key: Option<yarn::MasterKey>,
}

fn cluster_and_node(replicas: usize) -> (Cluster, StockNode) {
    cluster_and_node_with(replicas, &[])
}

fn cluster_and_node_with(replicas: usize, settings: &[String]) -> (Cluster, StockNode) {
    let trackers: Vec<_> = (0..replicas).map(|_| Port::free().unwrap()).collect();
    let mut builder = crate::cluster().replicas(replicas).nodes(0);
    for setting in settings {
        builder = builder.set(setting);
    }
    for (number, port) in (1..).zip(&trackers) {
        builder = builder.set(&format!("rm{number}.listen.stock_node_port={}", port.number()));
    }
    let (cluster, own) = (builder.start(), Port::free().unwrap());
    let node = StockNode {
        api: cluster.api(),
        host: "127.0.0.1",
        is_healthy: true,
        own,
        trackers,
        replica: 0,
        response_id: 0,
        key: None,
    };
    (cluster, node)
}

impl StockNode {
    fn id(&self) -> yarn::NodeId {
        yarn::NodeId { host: self.host.into(), port: self.own.number().into() }
    }

    /// Repeats the call until it is answered.
    fn call<T: prost::Message + Default>(&self, method: &str, request: &impl prost::Message) -> T {
        wait_for(method, || {
            self.api.runtime.block_on(async {
                let (address, login) =
                    (self.trackers[self.replica].address(), Login::Simple { user: "yarn" });
                let mut client = Client::connect(address, protocol::TRACKER, login).await.ok()?;
                client.call(method, request).await.ok()
            })
        })
    }

    fn try_to_register(
        &mut self,
        applications: &[ApplicationId],
    ) -> yarn::RegisterNodeManagerResponse {
        let request = yarn::RegisterNodeManagerRequest {
            node_id: self.id(),
            resource: (&Resources::new(4096, 4)).into(),
            running_applications: applications.iter().map(|id| (*id).into()).collect(),
            ..Default::default()
        };
        self.call("registerNodeManager", &request)
    }

    fn register(&mut self, applications: &[ApplicationId]) {
        let answer = self.try_to_register(applications);
        assert_eq!(answer.node_action(), NodeAction::Normal, "{}", answer.diagnostics_message);
        (self.response_id, self.key) = (0, answer.container_token_master_key);
    }

    /// A heartbeat whose answer the node never gets.
    fn beat_in_vain(
        &mut self,
        containers: &[(ContainerId, Option<Exit>)],
    ) -> yarn::NodeHeartbeatResponse {
        let statuses =
            containers.iter().map(|(id, exit)| yarn::ContainerStatus::new(*id, exit.clone()));
        let node_status = yarn::NodeStatus {
            node_id: self.id(),
            response_id: self.response_id,
            containers_statuses: statuses.collect(),
            node_health_status: Some(yarn::NodeHealthStatus {
                is_node_healthy: self.is_healthy,
                ..Default::default()
            }),
            ..Default::default()
        };
        let last_known_container_token_master_key = self.key.clone();
        let request = yarn::NodeHeartbeatRequest {
            node_status,
            last_known_container_token_master_key,
            ..Default::default()
        };
        self.call("nodeHeartbeat", &request)
    }

    fn beat(&mut self, containers: &[(ContainerId, Option<Exit>)]) -> yarn::NodeHeartbeatResponse {
        let answer = self.beat_in_vain(containers);
        assert_eq!(answer.node_action(), NodeAction::Normal);
        self.response_id = answer.response_id;
        self.key = answer.container_token_master_key.clone().or(self.key.take());
        answer
    }
}

#[test]
fn a_node_is_given_each_signal_once() {
    let (cluster, mut node) = cluster_and_node(1);
    node.register(&[]);
    let id = RawMaster::new(cluster.api()).grant(128).id;
    node.beat(&[(id, None)]);
    for signal in [Signal::Kill, Signal::ThreadDump, Signal::Kill] {
        node.api.call(SignalContainerRequest { id, signal: signal.into() }).unwrap();
    }
    let given = node.beat(&[(id, None)]).containers_to_signal;
    let given: Vec<_> =
        given.iter().map(|it| (it.container_id.into(), it.command().into())).collect();
    assert_eq!(given, [(id, Signal::ThreadDump), (id, Signal::Kill)]);
    assert_eq!(node.beat(&[(id, None)]).containers_to_signal, []);
}

#[test]
fn a_node_never_resyncs_at_a_failover_and_hears_of_every_application_that_ends() {
    let (cluster, mut node) = cluster_and_node(3);
    let leader = cluster.leader();
    node.replica = leader["rm".len()..].parse::<usize>().unwrap() - 1;
    node.register(&[]);
    let mut master = RawMaster::new(cluster.api());
    let grant = master.grant(128);
    node.beat(&[(grant.id, None)]);

    cluster.kill(&leader);
    node.replica = (node.replica + 1) % 3;
    assert!(node.beat(&[(grant.id, None)]).containers_to_cleanup.is_empty());
    let answer = node.beat(&[(grant.id, Some(Exit::new(7, "seven")))]);
    assert_eq!(answer.containers_to_be_removed_from_nm, [grant.id.into()]);
    assert_eq!(master.exit(&grant), Exit::new(7, "seven"));

    // The node names the application no more, and moves to a replica that it has never called.
    assert!(node.beat(&[]).applications_to_cleanup.is_empty());
    master.kill_application();
    node.replica = (node.replica + 1) % 3;
    let ended = [master.application.into()];
    wait_until("the application's end", || node.beat_in_vain(&[]).applications_to_cleanup == ended);
    assert_eq!(node.beat(&[]).applications_to_cleanup, ended);
    assert!(node.beat(&[]).applications_to_cleanup.is_empty());
}

#[test]
fn a_node_from_another_cluster_registers_and_is_cleared_of_its_work() {
    let (_cluster, mut node) = cluster_and_node(1);
    assert_eq!(node.beat_in_vain(&[]).node_action(), NodeAction::Resync);
    let idle: ApplicationId = "application_5_0001".parse().unwrap();
    let running: ContainerId = "container_5_0002_01_000001".parse().unwrap();
    node.register(&[idle]);
    let answer = node.beat(&[(running, None)]);
    assert_eq!(answer.containers_to_cleanup, [running.into()]);
    assert_eq!(answer.applications_to_cleanup, [idle.into(), running.application().into()]);

    node.call::<()>(
        "unRegisterNodeManager",
        &yarn::UnRegisterNodeManagerRequest { node_id: node.id() },
    );
    assert_eq!(node.api.nodes()[0].state(), NodeState::Shutdown);
}

#[test]
fn a_master_that_cannot_be_launched_fails_its_application() {
    let (_cluster, mut node) = cluster_and_node(1);
    node.register(&[]);
    let id = node.api.submit(Some("true"));
    let report = wait_for("the application to fail", || {
        node.beat(&[]);
        Some(node.api.details(id).application).filter(|report| report.state().is_final())
    });
    assert!(report.diagnostics.contains("did not start it: Connection refused"), "{report:?}");
}

#[test]
fn a_node_known_by_name_is_excluded_by_address_on_any_port_and_has_the_tables_rack() {
    let files = tempfile::tempdir().unwrap();
    let (excluded, table) = (files.path().join("exclude"), files.path().join("racks"));
    std::fs::write(&excluded, "").unwrap();
    std::fs::write(&table, "127.0.0.1 /left").unwrap();
    let settings = [
        format!("rm.excluded_nodes={}", excluded.display()),
        format!("rm.topology_table={}", table.display()),
    ];
    let (cluster, mut node) = cluster_and_node_with(1, &settings);
    node.host = "localhost";
    node.register(&[]);
    node.beat(&[]);
    let report = node.api.nodes().remove(0);
    assert_eq!((report.state(), &*report.rack), (NodeState::Running, "/left"));

    std::fs::write(&excluded, "127.0.0.1").unwrap();
    cluster.run(&["node", "refresh"]).ok();
    assert_eq!(node.api.nodes()[0].state(), NodeState::Decommissioned);
    // It restarts on another port, as by default it does.
    node.own = Port::free().unwrap();
    assert_eq!(node.try_to_register(&[]).node_action(), NodeAction::Shutdown);
    let states: Vec<_> = node.api.nodes().iter().map(|node| node.state()).collect();
    assert_eq!(states, [NodeState::Decommissioned; 2]);
}

#[test]
fn the_containers_of_a_node_that_stays_unhealthy_are_lost_but_keep_their_room() {
    let (cluster, mut node) = cluster_and_node_with(1, &["rm.cluster.unhealthy_grace=1s".into()]);
    node.register(&[]);
    let mut master = RawMaster::new(cluster.api());
    let grant = master.grant(128);
    node.is_healthy = false;
    let stops = [grant.id.into()];
    wait_until("the order to stop", || {
        node.beat(&[(grant.id, None)]).containers_to_cleanup == stops
    });
    let exit = master.exit(&grant);
    assert!(exit.status == -100 && exit.diagnostics.contains("unhealthy"), "{exit:?}");
    assert_eq!(node.api.nodes()[0].containers, 1);
    node.beat(&[(grant.id, Some(Exit::new(143, "")))]);
    assert_eq!(node.api.nodes()[0].containers, 0);
}
