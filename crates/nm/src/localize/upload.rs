//! Reading a file that an application's submitter has uploaded to the replicas.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use rand::seq::SliceRandom;
use tokio::time::sleep;
use tonic::Request;
use tonic::transport::Channel;
use triply_net::failover::is_retryable;
use triply_net::tls::Role;
use triply_proto::Method;
use triply_proto::v1::local_resource::Source;
use triply_proto::v1::{
    LocalResource, ReadUploadRequest, ReadUploadResponse, UPLOAD_SCHEME, UploadId,
};
use url::Url;

use crate::node::Node;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The key in the resource's URL, if it is an upload. An error says that the URL is malformed.
pub fn key_of(resource: &LocalResource) -> Result<Option<u64>> {
    let Some(Source::Url(url)) = &resource.source else { return Ok(None) };
    let Some(url) = Url::parse(url).ok().filter(|url| url.scheme() == UPLOAD_SCHEME) else {
        return Ok(None);
    };
    let key = url.path_segments().and_then(|mut parts| u64::from_str_radix(parts.next()?, 16).ok());
    ensure!(key.is_some(), "an upload's URL has the form {UPLOAD_SCHEME}:///KEY/NAME");
    Ok(key)
}

/// The file's length, and then the file, in parts. It waits for as long as a replica that may have it is down.
pub fn content(node: &Node, id: UploadId) -> impl Stream<Item = Result<Bytes>> + Send {
    let reader = Reader { node, request: ReadUploadRequest { id, offset: 0 }, source: None };
    let parts = stream::try_unfold(Some(reader), |reader| async move {
        let Some(mut reader) = reader else { return anyhow::Ok(None) };
        let ReadUploadResponse { data, size } = reader.read().await?;
        let length = (reader.request.offset == 0).then(|| Bytes::from_owner(size.to_be_bytes()));
        reader.request.offset += data.len() as u64;
        let parts = stream::iter([anyhow::Ok(length.unwrap_or_default()), Ok(data)]);
        Ok(Some((parts, (reader.request.offset < size).then_some(reader))))
    });
    parts.try_flatten()
}

struct Reader<'a> {
    node: &'a Node,
    request: ReadUploadRequest,
    /// The replica that gave the last part. The connection is its own, so it delays no heartbeat.
    source: Option<Channel>,
}

impl Reader<'_> {
    async fn read(&mut self) -> Result<ReadUploadResponse> {
        let request = self.request;
        let ask = |channel| Method::send(channel, Request::new(request));
        if let Some(source) = self.source.clone()
            && let Ok(part) = ask(source).await
        {
            return Ok(part);
        }
        loop {
            let (mut replicas, mut failures) = (self.node.replicas(), Vec::new());
            replicas.shuffle(&mut rand::rng());
            for address in replicas {
                let channel = self.node.tls.channel(&address, Role::Replica)?;
                match ask(channel.clone()).await {
                    Ok(part) => {
                        self.source = Some(channel);
                        return Ok(part);
                    }
                    Err(status) => failures.push((address, status)),
                }
            }
            if !failures.iter().any(|(_, status)| is_retryable(status)) {
                let causes =
                    failures.iter().map(|(at, status)| format!("{at}: {}", status.message()));
                bail!("{}; submit the job again", causes.collect::<Vec<_>>().join("; "));
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}
