//! Loopback ports that stay free for a daemon while it is not running.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::{fs, io};

/// Above the ports that Hadoop, Spark and Flink take by default.
const CANDIDATES: RangeInclusive<u16> = 20_000..=u16::MAX;
const ATTEMPTS: usize = 1000;

/// A claim on a loopback port, which every other `Port` on this machine respects.
///
/// The claim is an abstract socket named after the port, so it ends with its process, needs no
/// shared folder, and leaves the port itself for the daemon to bind.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _claim: UnixDatagram,
}

impl Port {
    /// Avoids the range from which the kernel gives ports to outgoing connections, one of which
    /// could otherwise take a killed daemon's place.
    pub fn free() -> io::Result<Self> {
        let ephemeral = ephemeral_range().unwrap_or(32_768..=60_999);
        let pick = |avoid_ephemeral: bool| {
            (0..ATTEMPTS)
                .map(|_| rand::random_range(CANDIDATES))
                .filter(|number| !(avoid_ephemeral && ephemeral.contains(number)))
                .find_map(|number| Self::claim(number).ok())
        };
        pick(true).or_else(|| pick(false)).ok_or_else(|| io::Error::other("no free loopback port"))
    }

    pub fn claim(number: u16) -> io::Result<Self> {
        let name = net::SocketAddr::from_abstract_name(format!("triply-port-{number}"))?;
        let port = Self { number, _claim: UnixDatagram::bind_addr(&name)? };
        TcpListener::bind(port.address())?;
        Ok(port)
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}

fn ephemeral_range() -> Option<RangeInclusive<u16>> {
    let text = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    let (low, high) = text.trim().split_once('\t')?;
    Some(low.parse().ok()?..=high.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_bindable_by_its_holder_and_claimable_by_nobody_else() {
        let port = Port::free().unwrap();
        let number = port.number();
        assert!(Port::claim(number).is_err());
        let _listener = TcpListener::bind(port.address()).unwrap();
        drop(port);
        assert!(Port::claim(number).is_err(), "the port is in use");
    }
}
