//! Lists that are too long for one answer.

use tonic::Code;
use triply_hadoop::ipc::{Client, Login, protocol};
use triply_hadoop::proto::yarn::GetClusterNodesRequest;
use triply_proto::Method;
use triply_proto::Paged;
use triply_proto::v1::*;
use triply_testkit::{Api, RawMaster};

use crate::cluster;
use crate::logins::{hadoop_address, own_account};

/// Calls `between` after each page but the last.
fn pages<R>(api: &Api, mut request: R, mut between: impl FnMut()) -> Vec<R::Response>
where
    R: Method + Paged<Page = <R as Method>::Response>,
{
    let mut pages = vec![api.call(request.clone()).unwrap()];
    while request.turn_page(&pages[pages.len() - 1]) {
        between();
        pages.push(api.call(request.clone()).unwrap());
    }
    pages
}

#[test]
fn pages_hold_each_item_once_while_the_list_changes() {
    let cluster = cluster().replicas(1).nodes(3).start();
    let api = cluster.api();
    let mut submitted: Vec<_> = (0..7).map(|_| api.submit(None)).collect();
    submitted.reverse();
    let request = ListApplicationsRequest { page_size: 3, ..Default::default() };
    let listed = pages(&api, request, || _ = api.submit(None));
    let ids =
        |page: &ListApplicationsResponse| Vec::from_iter(page.applications.iter().map(|it| it.id));
    assert_eq!(Vec::from_iter(listed.iter().map(ids)), Vec::from_iter(submitted.chunks(3)));

    let listed = pages(&api, ListNodesRequest { page_size: 2, ..Default::default() }, || ());
    assert_eq!(
        Vec::from_iter(listed.iter().map(|it| (it.nodes.len(), it.total))),
        [(2, 3), (1, 3)]
    );
    let addresses = listed.into_iter().flat_map(|page| page.nodes).map(|node| node.addresses);
    assert!(addresses.eq(api.nodes().into_iter().map(|node| node.addresses)));

    let mut master = RawMaster::new(cluster.api());
    let grants = master.grants(5, 16);
    master.release(&grants[3]);
    master.exit(&grants[3]);
    let id = master.application;
    let request = GetApplicationRequest { id, detailed: true, page_size: 2, ..Default::default() };
    let listed = pages(&api, request, || ());
    assert_eq!(Vec::from_iter(listed.iter().map(|page| page.containers.len())), [2, 2, 1]);
    let containers = listed.into_iter().flat_map(|page| page.containers).map(|each| each.id);
    assert!(containers.eq(grants.iter().map(|grant| grant.id)));

    let foreign = ListApplicationsRequest { page_token: "node:1".into(), ..Default::default() };
    assert_eq!(api.call(foreign).unwrap_err().code(), Code::InvalidArgument);
}

#[test]
fn filters_are_bounded() {
    let cluster = cluster().replicas(1).nodes(0).start();
    let api = cluster.api();
    let mut tagged = api.draft(None);
    tagged.submission.tags = vec!["Tag999".into()];
    api.call(tagged).unwrap();
    let by_tags = |count| {
        let tags = (0..count).map(|number| format!("TAG{number}")).collect();
        api.call(ListApplicationsRequest { tags, ..Default::default() }).map(|list| list.total)
    };
    assert_eq!([999, 1000].map(|count| by_tags(count).unwrap()), [0, 1]);

    let by_states = ListNodesRequest { states: vec![1; 1001], ..Default::default() };
    let by_search = ListApplicationsRequest { search: "x".repeat(1 << 20), ..Default::default() };
    for refusal in [by_tags(1001).err(), api.call(by_states).err(), api.call(by_search).err()] {
        assert!(refusal.unwrap().message().contains("use fewer or shorter ones"));
    }
    let (address, user) = (hadoop_address(&cluster, "rm1"), &own_account());
    let over_ipc = api.runtime.block_on(async {
        let mut client = Client::connect(address, protocol::CLIENT, Login::Simple { user }).await?;
        client
            .call::<()>("getClusterNodes", &GetClusterNodesRequest { node_states: vec![1; 1001] })
            .await
    });
    assert!(over_ipc.unwrap_err().to_string().contains("use fewer or shorter ones"));
}
