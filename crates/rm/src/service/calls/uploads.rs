//! Writing and reading the files that are uploaded for an application.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::sleep;
use triply_model::CallError;
use triply_model::limits::CHUNK_BYTES;
use triply_proto::v1::{
    Caller, ReadUploadRequest, ReadUploadResponse, UploadId, WriteUploadRequest,
    WriteUploadResponse,
};

use crate::service::access::Access;
use crate::service::call::{Call, Place};
use crate::service::handle::Service;
use crate::service::paging::spawn_blocking;
use crate::service::shares::Shares;
use crate::uploads::FileId;

/// Holds each direction to 100 MiB a second, since Raft needs the same disk and network.
const TIME_PER_CHUNK: Duration = Duration::from_millis(10);
static WRITERS: Mutex<()> = Mutex::const_new(());
static READERS: Mutex<()> = Mutex::const_new(());
/// Of one user. Each write that waits holds its data, and delays everyone behind it.
const WRITES_IN_FLIGHT: usize = 32;
static WRITES: LazyLock<Shares<String>> = LazyLock::new(|| Shares::new(WRITES_IN_FLIGHT));

impl Call for WriteUploadRequest {
    const ACCESS: Access = Access::Person;

    fn place(&self) -> Place {
        Place::Here { stale: false }
    }

    fn validate(&mut self) -> Result<(), CallError> {
        let end = self.offset.checked_add(self.data.len() as u64);
        if self.data.len() > CHUNK_BYTES || end.is_none_or(|end| end > self.size) {
            let problem =
                format!("send at most {CHUNK_BYTES} bytes at a time, within the file's size");
            return Err(CallError::invalid(problem));
        }
        Ok(())
    }

    async fn serve(&self, service: &Service, caller: &Caller) -> Result<Self::Response, CallError> {
        let id @ (application, _) = file_id(self.id);
        service.view().require_level(2, "uploading a file")?;
        if !service.view().is_unused(application) {
            let problem = format!("{application} has been submitted already, or was never issued");
            return Err(CallError::invalid(problem));
        }
        let _share = WRITES.try_take(&caller.name, 1).ok_or_else(|| {
            CallError::overloaded(format!("a user may upload {WRITES_IN_FLIGHT} files at a time"))
        })?;
        wait_for_turn(&WRITERS).await;
        let (uploads, user) = (service.uploads.clone(), caller.name.clone());
        let Self { size, offset, data, .. } = self.clone();
        spawn_blocking(move || uploads.write(id, &user, size, offset, &data)).await??;
        Ok(WriteUploadResponse { replica: service.addresses.name.clone() })
    }
}

impl Call for ReadUploadRequest {
    const ACCESS: Access = Access::Node;

    fn place(&self) -> Place {
        Place::Here { stale: true }
    }

    async fn serve(&self, service: &Service, _: &Caller) -> Result<Self::Response, CallError> {
        wait_for_turn(&READERS).await;
        let (uploads, Self { id, offset }) = (service.uploads.clone(), *self);
        let (data, size) = spawn_blocking(move || uploads.read(file_id(id), offset)).await??;
        Ok(ReadUploadResponse { data: data.into(), size })
    }
}

fn file_id(UploadId { application, key }: UploadId) -> FileId {
    (application.into(), key)
}

async fn wait_for_turn(queue: &Mutex<()>) {
    let _turn = queue.lock().await;
    sleep(TIME_PER_CHUNK).await;
}
