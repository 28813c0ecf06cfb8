//! What the node does for readers of logs. The gRPC and HTTP endpoints only translate to this.

use std::fs::File;
use std::sync::Arc;

use tonic::Status;
use triply_proto::v1::{Caller, ContainerId, ContainerLogs, ListLogsRequest, ListLogsResponse};

use crate::logs::{Listing, LogFolder, MAX_FILES, missing_folders};
use crate::node::Node;

/// Of all containers together. With the longest names they take under half of a gRPC message.
const MAX_FILES_PER_ANSWER: usize = 100_000;
const MAX_NAMES_PER_REQUEST: usize = 100;

impl Node {
    pub async fn list_logs(
        self: &Arc<Self>,
        viewer: &Caller,
        request: ListLogsRequest,
    ) -> Result<ListLogsResponse, Status> {
        let ListLogsRequest { application, files: names } = request;
        if names.len() > MAX_NAMES_PER_REQUEST {
            let reason = format!("ask for at most {MAX_NAMES_PER_REQUEST} files by name");
            return Err(Status::invalid_argument(reason));
        }
        self.check_viewer(viewer, application).await?;
        // Read first, as a container has its log folder before it is launched.
        let launched = self.read(|ledger| Some(ledger.application(application)?.launched));
        let list = move |node: &Self| {
            let (mut containers, mut room) = (Vec::new(), MAX_FILES_PER_ANSWER);
            for (id, folder) in LogFolder::find_all(&node.log_disks, application) {
                let logs = node.describe_logs(id, &folder, &names, room.min(MAX_FILES));
                room = room.saturating_sub(logs.files.len());
                containers.push(logs);
            }
            containers
        };
        let containers = self.blocking(list).await;
        let incomplete = missing_folders(launched.unwrap_or(0), containers.len());
        Ok(ListLogsResponse { containers, incomplete: incomplete.unwrap_or_default() })
    }

    /// One container's files with these `names`, or all if there are none.
    pub async fn container_logs(
        self: &Arc<Self>,
        viewer: &Caller,
        id: ContainerId,
        names: Vec<String>,
    ) -> Result<ContainerLogs, Status> {
        self.check_viewer(viewer, id.application()).await?;
        let list =
            move |node: &Self| Ok(node.describe_logs(id, &node.log_folder(id)?, &names, MAX_FILES));
        self.blocking(list).await
    }

    pub async fn open_log(
        self: &Arc<Self>,
        viewer: &Caller,
        id: ContainerId,
        name: String,
    ) -> Result<File, Status> {
        self.check_viewer(viewer, id.application()).await?;
        let open = move |node: &Self| {
            let unreadable =
                |cause| Status::not_found(format!("cannot read {name:?} of {id}: {cause}"));
            node.log_folder(id)?.open(&name).map_err(unreadable)
        };
        self.blocking(open).await
    }

    fn describe_logs(
        &self,
        id: ContainerId,
        folder: &LogFolder,
        names: &[String],
        max_files: usize,
    ) -> ContainerLogs {
        // Asked first, so that the sizes given for a finished container are final.
        let finished =
            self.read(|ledger| ledger.container(id).is_none_or(|known| known.exit.is_some()));
        let Listing { files, incomplete } =
            if names.is_empty() { folder.list(max_files) } else { folder.look_up(names) };
        ContainerLogs { id, finished, files, incomplete: incomplete.unwrap_or_default() }
    }

    fn log_folder(&self, id: ContainerId) -> Result<LogFolder, Status> {
        LogFolder::find(&self.log_disks, id)
            .ok_or_else(|| Status::not_found(format!("{} has no logs of {id}", self.id)))
    }
}
