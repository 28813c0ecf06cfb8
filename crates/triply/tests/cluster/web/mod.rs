//! A replica's HTTP port.

mod console;
mod https;
mod monitoring;
mod proxy;
mod rest;
mod security;

use triply_proto::v1::{ApplicationId, MasterEndpoint, RegisterMasterRequest, Token};
use triply_testkit::{Api, Cluster};

const TWO_QUEUES: &str = r#"<configuration>
  <property><name>yarn.scheduler.capacity.root.queues</name><value>default,etl</value></property>
  <property><name>yarn.scheduler.capacity.root.default.capacity</name><value>40</value></property>
  <property><name>yarn.scheduler.capacity.root.default.maximum-capacity</name><value>80</value></property>
  <property><name>yarn.scheduler.capacity.root.default.user-limit-factor</name><value>2</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.capacity</name><value>60</value></property>
</configuration>"#;

fn a_follower(cluster: &Cluster) -> String {
    let leader = cluster.leader();
    cluster.replicas().into_iter().map(|replica| replica.id).find(|id| *id != leader).unwrap()
}

/// An unmanaged application whose master names `url` as its page.
fn application_with_page(api: &Api, url: &str) -> (ApplicationId, Token) {
    let id = api.submit(None);
    (id, register_with_page(api, id, url))
}

fn register_with_page(api: &Api, id: ApplicationId, url: &str) -> Token {
    let token = api.details(id).master_token.unwrap();
    let endpoint = MasterEndpoint { tracking_url: url.to_owned(), ..Default::default() };
    api.call_as(&token, RegisterMasterRequest { endpoint, ..Default::default() }).unwrap();
    token
}
