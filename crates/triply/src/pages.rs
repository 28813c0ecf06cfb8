//! Reading lists that the cluster gives a page at a time.

use futures::{Stream, TryStreamExt, stream};
use tonic::Status;
use triply_client::rpc::RpcClient;
use triply_proto::Method;
use triply_proto::Paged;
use triply_proto::v1::{
    ApplicationId, ApplicationReport, GetApplicationRequest, GetApplicationResponse,
    ListNodesRequest, NodeReport,
};

/// Each page of the answer, asked for only when the one before has been taken.
pub fn pages<R>(
    cluster: &RpcClient,
    mut request: R,
) -> impl Stream<Item = Result<R::Response, Status>>
where
    R: Method + Paged<Page = R::Response>,
{
    request.first_page();
    stream::try_unfold(Some(request), move |request| async move {
        let Some(mut request) = request else { return Ok(None) };
        let page = cluster.call(request.clone()).await?;
        let next = request.turn_page(&page).then_some(request);
        Ok(Some((page, next)))
    })
}

pub async fn all_nodes(
    cluster: &RpcClient,
    request: ListNodesRequest,
) -> Result<Vec<NodeReport>, Status> {
    pages(cluster, request).map_ok(|page| page.nodes).try_concat().await
}

/// An application with all of its containers and nodes.
pub async fn details(
    cluster: &RpcClient,
    id: ApplicationId,
) -> Result<GetApplicationResponse, Status> {
    let mut request = GetApplicationRequest { id, detailed: true, ..Default::default() };
    request.first_page();
    let mut whole = cluster.call(request.clone()).await?;
    let mut has_more = request.turn_page(&whole);
    while has_more {
        let page = cluster.call(request.clone()).await?;
        has_more = request.turn_page(&page);
        whole.containers.extend(page.containers);
    }
    Ok(whole)
}

/// Why the caller is shown only part of an application.
pub fn restriction(app: &ApplicationReport) -> String {
    format!("{} belongs to {}, and its view ACL does not admit you", app.id, app.user)
}
