//! What the node does for readers of logs. The gRPC and HTTP endpoints only translate to this.

use std::fs::File;
use std::sync::{Arc, LazyLock};

use tonic::Status;
use triply_net::blocking::{join, spawn_in_turn};
use triply_net::shares::Shares;
use triply_proto::v1::{
    ApplicationId, Caller, ContainerId, ContainerLogs, ListLogsRequest, ListLogsResponse,
    ReadLogRequest, Role,
};

use crate::logs::{Listing, LogFolder, MAX_FILES, missing_folders, read_at, start_of};
use crate::node::Node;

/// Of all containers together. With the longest names they take under half of a gRPC message.
pub const MAX_FILES_PER_ANSWER: usize = 100_000;
const MAX_NAMES_PER_REQUEST: usize = 100;
const READ_BYTES: u64 = 1 << 20;
/// Launches and kills need blocking threads too, so no reader may take them all.
static TURNS: LazyLock<Shares<String>> = LazyLock::new(|| Shares::new(8));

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
        let containers = self.in_turn(viewer, application, list).await;
        // A roll lowers the count before it removes folders.
        let launched_now = self.read(|ledger| Some(ledger.application(application)?.launched));
        let incomplete = missing_folders(launched.min(launched_now).unwrap_or(0), containers.len());
        let (incomplete, last_roll) = (incomplete.unwrap_or_default(), self.last_roll(application));
        Ok(ListLogsResponse { containers, incomplete, last_roll })
    }

    /// One container's files with these `names`, or all if there are none.
    pub async fn container_logs(
        self: &Arc<Self>,
        viewer: &Caller,
        id: ContainerId,
        names: Vec<String>,
    ) -> Result<ContainerLogs, Status> {
        self.check_viewer(viewer, id.application()).await?;
        let list = move |node: &Self| match node.log_folder(id) {
            Ok(folder) => Ok(node.describe_logs(id, &folder, &names, MAX_FILES)),
            Err(_) if node.last_roll(id.application()).is_some() => {
                Ok(ContainerLogs { id, finished: true, ..ContainerLogs::default() })
            }
            Err(missing) => Err(missing),
        };
        self.in_turn(viewer, id.application(), list).await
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
        self.in_turn(viewer, id.application(), open).await
    }

    pub async fn read_log(
        self: &Arc<Self>,
        viewer: &Caller,
        ReadLogRequest { container, file: name, offset }: ReadLogRequest,
    ) -> Result<Vec<u8>, Status> {
        let file = self.open_log(viewer, container, name.clone()).await?;
        let read = move |node: &Self| {
            let data = read_at(&file, offset, READ_BYTES)?;
            // Checked afterwards, as a roll may make the hole during the read.
            if offset < node.start_of_log(container, &file)? {
                let reason = format!("that part of {name:?} has just been moved to the archive");
                return Err(Status::not_found(reason));
            }
            Ok(data)
        };
        self.in_turn(viewer, container.application(), read).await
    }

    /// How much of the file has been moved to the archive.
    pub fn start_of_log(&self, id: ContainerId, file: &File) -> std::io::Result<u64> {
        self.last_roll(id.application()).map_or(Ok(0), |_| start_of(file))
    }

    pub fn last_roll(&self, id: ApplicationId) -> Option<u64> {
        self.read(|ledger| ledger.application(id)?.archiving.last_roll)
    }

    async fn in_turn<T: Send + 'static>(
        self: &Arc<Self>,
        viewer: &Caller,
        application: ApplicationId,
        read: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        // A replica reads for everybody at its console, so the owner of the logs is charged.
        let owner =
            || self.read(|ledger| Some(ledger.application(application)?.tenant().to_owned()));
        let owner = (viewer.role() == Role::Replica).then(owner).flatten();
        let turn = TURNS.take(owner.as_deref().unwrap_or(viewer.tenant()), 1).await;
        let node = self.clone();
        join(spawn_in_turn(turn, move || read(&node))).await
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
        let Listing { mut files, incomplete } = if names.is_empty() {
            folder.list(max_files)
        } else {
            folder.look_up(names).cut_to(max_files)
        };
        if self.last_roll(id.application()).is_some() {
            folder.find_starts(&mut files);
        }
        ContainerLogs { id, finished, files, incomplete: incomplete.unwrap_or_default() }
    }

    fn log_folder(&self, id: ContainerId) -> Result<LogFolder, Status> {
        LogFolder::find(&self.log_disks, id)
            .ok_or_else(|| Status::not_found(format!("{} has no logs of {id}", self.id)))
    }
}
