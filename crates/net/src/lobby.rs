//! A port's room for connections, which no caller can keep from the others.
//!
//! Were a full port to turn newcomers away, a silent crowd could shut everybody out. So it closes a
//! connection of the host that takes most room: the widest, and of equals the longest silent.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::future::poll_fn;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::cutoff::Cutoff;

/// A newcomer waits rather than displace a younger connection, so that an honest rush gets through.
const GRACE: Duration = Duration::from_secs(1);
/// Hosts that each take no more than one such part of the room count as equals.
const MODEST_PARTIES: usize = 16;

pub(crate) struct Lobby {
    seats: Mutex<Seats>,
    vacated: Notify,
}

#[derive(Default)]
struct Seats {
    limit: usize,
    taken: usize,
    arrivals: u64,
    by_host: HashMap<IpAddr, Party>,
    /// Each host by the room that it takes, and then by its first seat. The first is the next to go.
    ranking: BTreeSet<(Reverse<usize>, Rank, IpAddr)>,
}

/// One host's connections.
#[derive(Default)]
struct Party {
    taken: usize,
    seats: BTreeMap<Rank, Arc<Cutoff>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    width: Reverse<usize>,
    active: Instant,
    number: u64,
    arrived: Instant,
}

/// A connection's place. Its width is one until it is renewed.
pub struct Seat {
    lobby: Arc<Lobby>,
    host: IpAddr,
    rank: Mutex<Rank>,
    pub(crate) cutoff: Arc<Cutoff>,
}

impl Lobby {
    pub fn new(limit: usize) -> Arc<Self> {
        let seats = Mutex::new(Seats { limit, ..Seats::default() });
        Arc::new(Self { seats, vacated: Notify::new() })
    }

    pub async fn enter(self: &Arc<Self>, address: IpAddr) -> Seat {
        while let Some(until) = self.is_closed_until() {
            _ = timeout_at(until, self.vacated.notified()).await;
        }
        // A local process can call from any of millions of addresses.
        let host = if address.is_loopback() { Ipv4Addr::LOCALHOST.into() } else { address };
        let (mut seats, cutoff) = (self.seats.lock(), Arc::<Cutoff>::default());
        seats.arrivals += 1;
        let now = Instant::now();
        let rank = Rank { width: Reverse(1), active: now, number: seats.arrivals, arrived: now };
        seats.make_room(1);
        seats.occupy(host, rank, cutoff.clone());
        Seat { lobby: self.clone(), host, rank: rank.into(), cutoff }
    }

    fn is_closed_until(&self) -> Option<Instant> {
        let seats = self.seats.lock();
        let (_, next, _) = seats.ranking.first().filter(|_| seats.taken >= seats.limit)?;
        Some(next.arrived + GRACE).filter(|until| next.width.0 == 1 && Instant::now() < *until)
    }
}

impl Seats {
    fn occupy(&mut self, host: IpAddr, rank: Rank, cutoff: Arc<Cutoff>) {
        self.edit(host, |party| {
            party.seats.insert(rank, cutoff);
            party.taken += rank.width.0;
        });
    }

    fn make_room(&mut self, width: usize) {
        while self.taken + width > self.limit
            && let Some(&(_, rank, host)) = self.ranking.first()
            && let Some(cutoff) = self.vacate(host, rank)
        {
            cutoff.cut();
        }
    }

    fn vacate(&mut self, host: IpAddr, rank: Rank) -> Option<Arc<Cutoff>> {
        self.edit(host, |party| party.seats.remove(&rank).inspect(|_| party.taken -= rank.width.0))
    }

    /// Keeps the total and the ranking in step with a change to one host's party.
    fn edit<T>(&mut self, host: IpAddr, change: impl FnOnce(&mut Party) -> T) -> T {
        let modest = self.limit / MODEST_PARTIES;
        let place = |party: &Party| {
            Some((Reverse(party.taken.max(modest)), *party.seats.keys().next()?, host))
        };
        let party = self.by_host.entry(host).or_default();
        if let Some(old) = place(party) {
            self.ranking.remove(&old);
        }
        self.taken -= party.taken;
        let result = change(party);
        self.taken += party.taken;
        match place(party) {
            Some(new) => _ = self.ranking.insert(new),
            None => _ = self.by_host.remove(&host),
        }
        result
    }
}

impl Seat {
    /// Notes that the connection is in use, and how much room it takes now.
    pub fn renew(&self, width: usize) {
        let mut rank = self.rank.lock();
        // A busy connection need not take the port's lock each time.
        if rank.width.0 == width && rank.active.elapsed() < GRACE {
            return;
        }
        let mut seats = self.lobby.seats.lock();
        if let Some(cutoff) = seats.vacate(self.host, *rank) {
            (rank.width, rank.active) = (Reverse(width), Instant::now());
            seats.occupy(self.host, *rank, cutoff);
            seats.make_room(0);
        }
    }

    /// Completes once the seat has gone to another. The connection must then close.
    pub async fn lost(&self) {
        poll_fn(|context| {
            self.cutoff.listen(context);
            if self.cutoff.is_cut() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.lobby.seats.lock().vacate(self.host, *self.rank.get_mut());
        self.lobby.vacated.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn enter(lobby: &Arc<Lobby>, seats: &mut Vec<Seat>, addresses: &[&str]) {
        for address in addresses {
            seats.push(lobby.enter(address.parse().unwrap()).await);
        }
    }

    fn lost(seats: &[Seat]) -> Vec<usize> {
        (0..seats.len()).filter(|place| seats[*place].cutoff.is_cut()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn the_largest_party_gives_up_its_widest_seat_and_then_its_longest_silent() {
        let (lobby, mut seats) = (Lobby::new(5), Vec::new());
        enter(&lobby, &mut seats, &["192.0.2.1", "127.0.0.1", "127.0.0.2", "::1"]).await;
        seats[2].renew(2);
        assert!(lost(&seats).is_empty());
        enter(&lobby, &mut seats, &["192.0.2.2", "192.0.2.3"]).await;
        assert_eq!(lost(&seats), [2]);
        tokio::time::advance(GRACE).await;
        seats[1].renew(1);
        enter(&lobby, &mut seats, &["192.0.2.4"]).await;
        assert_eq!(lost(&seats), [2, 3]);
        enter(&lobby, &mut seats, &["192.0.2.5"]).await;
        assert_eq!(lost(&seats), [0, 2, 3], "of equal parties, the longest silent");
        drop(seats);
        let seats = lobby.seats.lock();
        assert_eq!((seats.taken, seats.by_host.len(), seats.ranking.len()), (0, 0, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_young_connection_is_waited_for() {
        let (lobby, mut seats, began) = (Lobby::new(1), Vec::new(), Instant::now());
        let first = lobby.enter(Ipv4Addr::LOCALHOST.into()).await;
        tokio::join!(enter(&lobby, &mut seats, &["127.0.0.1"]), async { drop(first) });
        assert_eq!(began.elapsed(), Duration::ZERO);
        enter(&lobby, &mut seats, &["127.0.0.1"]).await;
        assert_eq!((began.elapsed(), lost(&seats)), (GRACE, vec![0]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_few_young_connections_of_one_host_do_not_hold_up_a_full_port() {
        let (lobby, mut seats) = (Lobby::new(64), Vec::new());
        for host in 0..64 {
            enter(&lobby, &mut seats, &[&format!("192.0.2.{host}")]).await;
        }
        tokio::time::advance(GRACE).await;
        let began = Instant::now();
        enter(&lobby, &mut seats, &["127.0.0.1"; 4]).await;
        assert_eq!((began.elapsed(), lost(&seats)), (Duration::ZERO, vec![0, 1, 2, 3]));
    }
}
