//! Moving one connection's bytes, within bounds of memory and time.
//!
//! Any step may wait for a disk. So a connection waits for its socket as a task, and then takes a turn
//! on a blocking thread, where it reads and writes until the socket would block.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, Bytes, BytesMut};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::timeout;
use triply_net::blocking::spawn_in_turn;
use triply_net::listener::Peer;
use triply_net::lobby::Seat;

use super::blocks::Segment;
use super::cipher::{Cipher, take_frame};
use super::messages::LENGTH_BYTES;
use super::session::{Session, Then};
use crate::auxiliary::budget::{Budget, Share};
use crate::auxiliary::turns::Turns;

/// The memory of admitted connections, shared among users.
const USERS_BYTES: usize = 512 << 20;
/// The others' seats, each of which stands for [`CONNECTION_BYTES`].
pub const STRANGERS_SEATS: usize = (128 << 20) / CONNECTION_BYTES;
/// What a connection counts for besides its buffers. It also bounds their number.
const CONNECTION_BYTES: usize = 32 << 10;
const TURN_TIME: Duration = Duration::from_millis(20);
/// Small blocks gather into writes of this size. A larger one is sent from its file by the kernel.
const BATCH_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 16 << 10;

const ADMISSION_TIMEOUT: Duration = Duration::from_secs(60);
/// Longer than Spark's own timeout, so that the client hangs up first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// A client that reads nothing for this long loses its connection.
const STALL_TIMEOUT: Duration = Duration::from_secs(180);

/// What all connections share.
#[derive(Clone)]
pub struct Connections {
    users: Arc<Budget>,
    turns: Arc<Turns>,
}

struct Connection {
    socket: TcpStream,
    session: Session,
    cipher: Cipher,
    room: Room,
    users: Arc<Budget>,
    /// Received, and not yet opened.
    sealed: BytesMut,
    /// Opened, and not yet answered.
    requests: BytesMut,
    to_discard: u64,
    unsent: Bytes,
    /// Its whole buffer, which is held until the last byte has been sent.
    unsent_capacity: usize,
    /// Follows `unsent`.
    body: Option<Segment>,
    must_hang_up: bool,
}

enum Room {
    Stranger(Seat),
    User(Share),
}

enum Step {
    Done,
    Blocked(Interest),
    Closed,
}

impl Connections {
    pub fn new() -> Self {
        Self { users: Budget::new(USERS_BYTES), turns: Turns::new() }
    }

    pub async fn serve(
        self,
        socket: TcpStream,
        peer: Peer,
        seat: Seat,
        session: Session,
    ) -> Result<()> {
        let host = peer.ip().to_string();
        let mut connection = Box::new(Connection {
            socket,
            session,
            cipher: Cipher::None,
            room: Room::Stranger(seat),
            users: self.users,
            sealed: BytesMut::new(),
            requests: BytesMut::new(),
            to_discard: 0,
            unsent: Bytes::new(),
            unsent_capacity: 0,
            body: None,
            must_hang_up: false,
        });
        let (began, mut step) = (Instant::now(), Step::Blocked(Interest::READABLE));
        while !matches!(step, Step::Closed) {
            let next_turn = async {
                if let Step::Blocked(interest) = step {
                    let limit = if interest.is_readable() { IDLE_TIMEOUT } else { STALL_TIMEOUT };
                    timeout(limit, connection.socket.ready(interest)).await??;
                }
                anyhow::Ok(self.turns.take(connection.session.user().unwrap_or(&host)).await)
            };
            let turn = match &connection.room {
                Room::User(_) => next_turn.await?,
                Room::Stranger(seat) => {
                    let left = ADMISSION_TIMEOUT.checked_sub(began.elapsed());
                    let left = left.context("it was not admitted in time")?;
                    tokio::select! {
                        biased;
                        () = seat.lost() => bail!("it gave way to newer connections"),
                        turn = timeout(left, next_turn) => turn??,
                    }
                }
            };
            let take_turn = move || connection.take_turn().map(|step| (connection, step));
            (connection, step) = spawn_in_turn(turn, take_turn).await??;
        }
        Ok(())
    }
}

impl Connection {
    fn take_turn(&mut self) -> Result<Step> {
        let deadline = Instant::now() + TURN_TIME;
        loop {
            let step = self.step(deadline)?;
            if !matches!(step, Step::Done) || Instant::now() >= deadline {
                self.settle_memory()?;
                return Ok(step);
            }
        }
    }

    /// Nothing is read while there is something to send, so a client that does not read costs little.
    fn step(&mut self, deadline: Instant) -> Result<Step> {
        if !self.unsent.is_empty() {
            return step_of(self.write(), Interest::WRITABLE);
        }
        if self.can_send_file() {
            return step_of(self.send_file(), Interest::WRITABLE);
        }
        if self.gather(deadline)? {
            return Ok(Step::Done);
        }
        if self.must_hang_up {
            return Ok(Step::Closed);
        }
        self.sealed.reserve(READ_BYTES);
        let step = step_of(self.socket.try_read_buf(&mut self.sealed), Interest::READABLE)?;
        self.cipher.open(&mut self.sealed, &mut self.requests)?;
        Ok(step)
    }

    fn write(&mut self) -> io::Result<usize> {
        let written = self.socket.try_write(&self.unsent)?;
        self.unsent.advance(written);
        Ok(written)
    }

    fn can_send_file(&self) -> bool {
        let is_large = self.body.as_ref().is_some_and(|body| body.length >= BATCH_BYTES as u64);
        is_large && matches!(self.cipher, Cipher::None)
    }

    /// Sends nothing if the file has shrunk.
    fn send_file(&mut self) -> io::Result<usize> {
        let Some(body) = &mut self.body else { return Ok(0) };
        let (mut offset, count) = (body.offset, body.length.min(1 << 30) as usize);
        let send = || Ok(rustix::fs::sendfile(&self.socket, &body.file, Some(&mut offset), count)?);
        let sent = self.socket.try_io(Interest::WRITABLE, send)?;
        body.advance(sent as u64);
        Ok(sent)
    }

    /// Answers requests until a batch is ready to be sent. Returns false if there was nothing to do.
    fn gather(&mut self, deadline: Instant) -> Result<bool> {
        let (mut batch, mut next_cipher, mut worked) = (Vec::new(), None, false);
        while batch.len() < BATCH_BYTES && next_cipher.is_none() && !self.can_send_file() {
            if let Some(body) = &mut self.body {
                body.read_into(&mut batch, BATCH_BYTES)?;
                self.body.take_if(|body| body.length == 0);
            } else if let Some(frame) = self.next_frame()? {
                let reply = self.session.answer(&frame[LENGTH_BYTES..])?;
                batch.extend(reply.frame);
                self.body = reply.body;
                match reply.then {
                    Then::GoOn => {}
                    Then::Encrypt(cipher) => next_cipher = Some(cipher),
                    Then::Discard(bytes) => self.to_discard = bytes,
                    Then::HangUp => self.must_hang_up = true,
                }
            } else {
                break;
            }
            worked = true;
            if Instant::now() >= deadline {
                break;
            }
        }
        let sealed = self.cipher.seal(batch)?;
        (self.unsent_capacity, self.unsent) = (sealed.capacity(), sealed.into());
        if let Some(cipher) = next_cipher {
            // Anyone on the way could have added those, and they would pass for the caller's.
            ensure!(self.requests.is_empty(), "requests came before authentication was over");
            self.cipher = cipher;
        }
        Ok(worked)
    }

    fn next_frame(&mut self) -> Result<Option<BytesMut>> {
        let discarded = self.to_discard.min(self.requests.len() as u64);
        self.requests.advance(discarded as usize);
        self.to_discard -= discarded;
        if self.must_hang_up { Ok(None) } else { take_frame(&mut self.requests) }
    }

    /// Frees what the connection does not need while it waits, and charges it for the rest.
    fn settle_memory(&mut self) -> Result<()> {
        [&mut self.sealed, &mut self.requests].into_iter().for_each(trim);
        if self.unsent.is_empty() {
            (self.unsent_capacity, self.unsent) = (0, Bytes::new());
        }
        let buffers = self.sealed.capacity() + self.requests.capacity() + self.unsent_capacity;
        let bytes = CONNECTION_BYTES + buffers + self.session.held_bytes();
        let full = "its user's connections hold too much memory";
        match (&mut self.room, self.session.user()) {
            (Room::User(share), _) => ensure!(share.resize(bytes), full),
            (Room::Stranger(seat), None) => seat.renew(bytes / CONNECTION_BYTES),
            (room, Some(user)) => *room = Room::User(self.users.take(user, bytes).context(full)?),
        }
        Ok(())
    }
}

/// Frees the frames that were split off `buffer`, whose memory its capacity no longer counts.
fn trim(buffer: &mut BytesMut) {
    // This finds them, unless they are smaller than what is left.
    _ = buffer.try_reclaim(buffer.capacity() - buffer.len() + 1);
    if buffer.len() <= READ_BYTES.max(buffer.capacity() / 4) {
        *buffer = BytesMut::from(&buffer[..]);
    }
}

/// `moved` is the count of bytes from a read or a write.
fn step_of(moved: io::Result<usize>, interest: Interest) -> Result<Step> {
    match moved {
        Ok(0) => Ok(Step::Closed),
        Ok(_) => Ok(Step::Done),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Step::Blocked(interest)),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_does_not_keep_the_large_frame_before_it() {
        for tail in [1, READ_BYTES + 1, 1 << 20] {
            let mut buffer = BytesMut::zeroed(4 << 20);
            let allocation = buffer.as_ptr_range();
            drop(buffer.split_to(buffer.len() - tail));
            trim(&mut buffer);
            assert!(!allocation.contains(&buffer.as_ptr()), "{tail}");
            assert_eq!((buffer.len(), buffer.capacity()), (tail, tail));
        }
    }
}
