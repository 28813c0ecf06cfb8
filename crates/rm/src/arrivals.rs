//! Bounds the memory of gRPC requests that have begun to arrive, so that a tenant cannot fill a
//! replica with large ones that never end.

use std::sync::LazyLock;
use std::time::Duration;

use futures::{StreamExt, stream};
use http_body_util::{BodyStream, StreamBody};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};
use tonic::body::Body;
use triply_model::limits::MESSAGE_BYTES;
use triply_model::{ApplicationId, CallError};
use triply_net::shares::Shares;
use triply_proto::status;
use triply_proto::v1::{Caller, Role};
use triply_text::ByteSize;

use crate::Service;

const TIME_TO_ARRIVE: Duration = Duration::from_secs(60);
/// A request of this size is not counted, so that a kill always gets through.
const SMALL_BYTES: usize = 16 << 10;
const SHARE_BYTES: usize = 2 * MESSAGE_BYTES;
static OF_USER: LazyLock<Shares<String>> = LazyLock::new(|| Shares::new(SHARE_BYTES));
static OF_USERS_MASTERS: LazyLock<Shares<String>> = LazyLock::new(|| Shares::new(SHARE_BYTES));
/// gRPC begins a message with a flag, and then four bytes of length.
const PREFIX_BYTES: usize = 5;

enum Sender {
    User(String),
    MasterOf(ApplicationId),
}

/// The body of a call that carries one message. It fails if the message is late, or has no room.
pub(crate) fn bounded(body: Body, service: &Service, caller: &Caller) -> Body {
    let sender = match (caller.role(), caller.attempt) {
        (Role::Node | Role::Replica, _) => return body,
        (_, Some(attempt)) => Sender::MasterOf(attempt.application.into()),
        (_, None) => Sender::User(caller.name.clone()),
    };
    let deadline = Instant::now() + TIME_TO_ARRIVE;
    let arrival =
        Arrival { service: service.clone(), sender, prefix: [0; _], received: 0, _room: None };
    let next = move |(mut frames, mut arrival): (BodyStream<Body>, Arrival)| async move {
        let frame = timeout_at(deadline, frames.next()).await.map_err(|_| {
            let problem = format!("the request did not arrive within {TIME_TO_ARRIVE:?}");
            status::from_error(CallError::unavailable(problem))
        })?;
        let Some(frame) = frame.transpose()? else { return Ok(None) };
        if let Some(data) = frame.data_ref() {
            arrival.count(data).map_err(status::from_error)?;
        }
        Ok::<_, tonic::Status>(Some((frame, (frames, arrival))))
    };
    Body::new(StreamBody::new(stream::try_unfold((BodyStream::new(body), arrival), next)))
}

struct Arrival {
    service: Service,
    sender: Sender,
    prefix: [u8; PREFIX_BYTES],
    received: usize,
    _room: Option<OwnedSemaphorePermit>,
}

impl Arrival {
    /// A message counts at its whole length from the start, since the decoder reserves that much.
    fn count(&mut self, data: &[u8]) -> Result<(), CallError> {
        let earlier = self.received;
        self.prefix.iter_mut().skip(earlier).zip(data).for_each(|(to, from)| *to = *from);
        self.received += data.len();
        let Some(of_message) = self.received.checked_sub(PREFIX_BYTES) else { return Ok(()) };
        let [_, length @ ..] = self.prefix;
        let length = u32::from_be_bytes(length) as usize;
        if of_message > length {
            return Err(CallError::invalid("this call takes a single message"));
        }
        // The decoder refuses a larger one by itself.
        if earlier < PREFIX_BYTES && length > SMALL_BYTES && length <= MESSAGE_BYTES {
            self._room = Some(self.reserve(length)?);
        }
        Ok(())
    }

    /// Waiting is no option: an unread request holds up the others on its connection.
    fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit, CallError> {
        let problem = || {
            let limit = ByteSize(SHARE_BYTES as u64);
            format!("a user may be sending {limit} of requests at a time; try again")
        };
        match &self.sender {
            Sender::User(name) => {
                OF_USER.try_take(name, bytes).ok_or_else(|| CallError::overloaded(problem()))
            }
            Sender::MasterOf(id) => {
                let view = self.service.view();
                let user = view.application(*id).map_or("", |it| &*it.user);
                // A master repeats a call that ends like this, and so loses nothing.
                let room = OF_USERS_MASTERS.try_take(user, bytes);
                room.ok_or_else(|| CallError::unavailable(problem()))
            }
        }
    }
}
