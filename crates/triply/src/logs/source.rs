//! The logs of one node.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use tonic::{Code, Status};
use triply_client::rpc::RpcClient;
use triply_proto::v1::{
    ApplicationId, ContainerLogs, ListLogsRequest, ListLogsResponse, LogFile, NodeAddresses,
    NodeId, ReadLogRequest,
};

use super::archived::Unpacked;
use super::log::{Contents, Log, Selection};

/// Long enough for a node to restart.
const NODE_TIMEOUT: Duration = Duration::from_secs(10);
const TAIL_STEP: u64 = 1 << 20;

pub enum Source {
    Node { node: NodeId, link: RpcClient },
    Archive(Unpacked),
}

impl Source {
    pub fn new(cluster: &RpcClient, node: &NodeAddresses) -> Result<Self, Status> {
        if node.api.is_empty() {
            let remedy = format!("it is a stock NodeManager; see its pages at {}", node.http);
            return Err(Status::unimplemented(remedy));
        }
        let link = RpcClient::node(&node.api, cluster.tls().clone())
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok(Self::Node { node: node.id.clone(), link: link.with_timeout(NODE_TIMEOUT) })
    }

    /// A node that knows nothing of the application gives an empty list.
    pub async fn list(
        &self,
        application: ApplicationId,
        selection: &Selection,
    ) -> Result<Contents, Status> {
        let (node, link) = match self {
            Self::Node { node, link } => (node, link),
            Self::Archive(unpacked) => return Ok(unpacked.contents.clone()),
        };
        let request = ListLogsRequest { application, files: selection.files.clone() };
        let listed = match link.call(request).await {
            // A node learns of an application only when it starts one of its containers.
            Err(status) if status.code() == Code::NotFound => ListLogsResponse::default(),
            listed => listed?,
        };
        let reason = |text: String| Some(text).filter(|text| !text.is_empty());
        let mut contents = Contents {
            omission: reason(listed.incomplete),
            last_roll: listed.last_roll,
            ..Contents::default()
        };
        for ContainerLogs { id, finished, files, incomplete } in listed.containers {
            contents.containers.insert(id, reason(incomplete));
            let is_chosen = |file: &LogFile| {
                selection.includes_container(id) && selection.includes_file(&file.name)
            };
            contents.logs.extend(files.into_iter().filter(is_chosen).map(|file| Log {
                container: id,
                name: file.name,
                node: node.clone(),
                start: file.start,
                size: file.size,
                modified_ms: file.modified_ms,
                finished,
            }));
        }
        Ok(contents)
    }

    /// The first part of `range`. Empty only if the range is, or if the file has shrunk.
    pub async fn read(&self, log: &Log, range: Range<u64>) -> Result<Bytes, Status> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let link = match self {
            Self::Node { link, .. } => link,
            Self::Archive(unpacked) => return Ok(unpacked.read(log, range)?.into()),
        };
        let (container, file) = (log.container, log.name.clone());
        let mut data =
            link.call(ReadLogRequest { container, file, offset: range.start }).await?.data;
        data.truncate((range.end - range.start) as usize);
        Ok(data)
    }

    /// Where the last `lines` lines before `end` begin. It counts off those that it has passed, and
    /// gives the start of the log if there are not enough.
    pub async fn tail_offset(
        &self,
        log: &Log,
        mut end: u64,
        lines: &mut u64,
    ) -> Result<u64, Status> {
        if *lines == 0 {
            return Ok(log.size);
        }
        while end > log.start {
            let start = end.saturating_sub(TAIL_STEP).max(log.start);
            let data = self.read(log, start..end).await?;
            for (position, _) in data.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n') {
                *lines -= 1;
                if *lines == 0 {
                    return Ok(start + position as u64 + 1);
                }
            }
            end = start;
        }
        Ok(log.start)
    }
}
