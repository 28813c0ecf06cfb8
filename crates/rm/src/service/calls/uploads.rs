//! Writing and reading the files that are uploaded for an application.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};
use triply_model::CallError;
use triply_model::limits::CHUNK_BYTES;
use triply_net::shares::Shares;
use triply_proto::v1::{
    Caller, ReadUploadRequest, ReadUploadResponse, UploadId, WriteUploadRequest,
    WriteUploadResponse,
};

use crate::service::access::Access;
use crate::service::call::{Call, Place};
use crate::service::handle::Service;
use crate::service::turns;
use crate::uploads::{FileId, Owner};

/// Holds each direction to 100 MiB a second, since Raft needs the same disk and network.
const TIME_PER_CHUNK: Duration = Duration::from_millis(10);
static WRITERS: LazyLock<Turns> = LazyLock::new(Turns::new);
static READERS: LazyLock<Turns> = LazyLock::new(Turns::new);
/// Of one user. Each write that waits holds its data.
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
        let (uploads, user) = (service.uploads.clone(), caller.name.clone());
        let Self { size, offset, data, .. } = self.clone();
        let write = move || uploads.write(id, &user, size, offset, &data);
        WRITERS.run(Owner::named(&caller.name), write).await??;
        let members = service.replica.leadership().borrow().members.clone();
        let voters = members.iter().filter(|it| it.voter).map(|it| it.name.clone()).collect();
        Ok(WriteUploadResponse { replica: service.addresses.name.clone(), voters })
    }
}

impl Call for ReadUploadRequest {
    const ACCESS: Access = Access::Node;

    fn place(&self) -> Place {
        Place::Here { stale: true }
    }

    async fn serve(&self, service: &Service, _: &Caller) -> Result<Self::Response, CallError> {
        let (uploads, id, offset) = (service.uploads.clone(), file_id(self.id), self.offset);
        let owner = uploads.owner_of(id)?;
        let (data, size) = READERS.run(owner, move || uploads.read(id, offset)).await??;
        Ok(ReadUploadResponse { data: data.into(), size })
    }
}

fn file_id(UploadId { application, key }: UploadId) -> FileId {
    (application.into(), key)
}

/// Lets one chunk at a time use the disk, and goes round the files' owners.
struct Turns {
    /// So that an owner has one place in the common queue, however many calls it has.
    of_owner: Shares<Owner>,
    next_at: Mutex<Instant>,
}

impl Turns {
    fn new() -> Self {
        Self { of_owner: Shares::new(1), next_at: Mutex::new(Instant::now()) }
    }

    async fn run<T: Send + 'static>(
        &'static self,
        owner: Owner,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, CallError> {
        let place = self.of_owner.take(&owner, 1).await;
        let mut next_at = self.next_at.lock().await;
        sleep_until(*next_at).await;
        *next_at = Instant::now() + TIME_PER_CHUNK;
        turns::run((place, next_at), work).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::future::join_all;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn owners_take_turns_and_hanging_up_frees_none() {
        static TURNS: LazyLock<Turns> = LazyLock::new(Turns::new);
        let (done, order) = mpsc::channel();
        let ((begin, begun), (release, released)) = (oneshot::channel(), mpsc::channel::<()>());
        let slow_done = done.clone();
        let slow = TURNS.run(Owner::named("ann"), move || {
            begin.send(()).unwrap();
            _ = released.recv();
            slow_done.send("slow").unwrap();
        });
        tokio::select! {
            _ = slow => panic!("it was not released"),
            _ = begun => {}
        }
        assert!(TURNS.next_at.try_lock().is_err());

        let mut waiting = join_all(["ann", "ann", "bob"].map(|user| {
            let done = done.clone();
            TURNS.run(Owner::named(user), move || done.send(user).unwrap())
        }));
        assert!(futures::poll!(&mut waiting).is_pending());
        drop(release);
        waiting.await;
        assert_eq!(order.try_iter().collect::<Vec<_>>(), ["slow", "bob", "ann", "ann"]);
    }
}
