//! Asking the kernel which account holds the other end of a connection, by `sock_diag(7)`.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use nix::libc;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};
use nix::unistd::Uid;
use triply_net::listener::Peer;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_ESTABLISHED: u8 = 1;
/// A `nlmsghdr`, and then an `inet_diag_req_v2` in a request, or an `inet_diag_msg` in an answer.
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: usize = HEADER_BYTES + 56;

/// `None` if the peer is in another network namespace, or has closed its end.
pub fn look_up(peer: Peer) -> io::Result<Option<Uid>> {
    let (family, kind) = (AddressFamily::Netlink, SockType::Datagram);
    let kernel =
        socket::socket(family, kind, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkSockDiag)?;
    socket::send(kernel.as_raw_fd(), &request(peer), MsgFlags::empty())?;
    // The kernel has answered by the time that `send` returns.
    let mut answer = [0; 1024];
    let length = socket::recv(kernel.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT)?;
    Ok(owner_in(&answer[..length], peer))
}

/// Asks for the peer's own socket, so its source is our remote address.
fn request(peer: Peer) -> Vec<u8> {
    let family = if peer.ip().is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let mut bytes = Vec::with_capacity(REQUEST_BYTES);
    bytes.extend((REQUEST_BYTES as u32).to_ne_bytes());
    bytes.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    bytes.extend((libc::NLM_F_REQUEST as u16).to_ne_bytes());
    // No sequence number or sender.
    bytes.extend([0; 8]);

    bytes.extend([family as u8, libc::IPPROTO_TCP as u8, 0, 0]);
    bytes.extend((1_u32 << TCP_ESTABLISHED).to_ne_bytes());
    bytes.extend(ports(peer));
    for end in [peer.remote, peer.local] {
        match end.ip().to_canonical() {
            IpAddr::V4(ip) => bytes.extend(ip.octets().into_iter().chain([0; 12])),
            IpAddr::V6(ip) => bytes.extend(ip.octets()),
        }
    }
    // Any interface, and any cookie.
    bytes.extend([0; 4]);
    bytes.extend([0xff; 8]);
    bytes
}

fn ports(peer: Peer) -> Vec<u8> {
    [peer.remote.port().to_be_bytes(), peer.local.port().to_be_bytes()].concat()
}

fn owner_in(answer: &[u8], peer: Peer) -> Option<Uid> {
    let (header, found) = answer.split_at_checked(HEADER_BYTES)?;
    let word = |at: usize| Some(u32::from_ne_bytes(*found.get(at..)?.first_chunk()?));
    let (uid, inode) = (word(64)?, word(68)?);
    // Failing an exact match, the kernel answers with a listener. And a socket that its process has
    // closed has no inode, and shows root as its owner.
    let is_the_peers = header[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes()
        && found[1] == TCP_ESTABLISHED
        && found[4..8] == ports(peer)
        && inode != 0;
    is_the_peers.then(|| uid.into())
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_an_open_connection_has_an_owner() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (server, remote) = listener.accept().unwrap();
        let peer = Peer { remote, local: server.local_addr().unwrap() };
        assert_eq!(look_up(peer).unwrap(), Some(Uid::effective()));

        let mapped = format!("[::ffff:127.0.0.1]:{}", remote.port()).parse().unwrap();
        assert_eq!(look_up(Peer { remote: mapped, ..peer }).unwrap(), Some(Uid::effective()));
        let only_listens = Peer { remote: peer.local, local: peer.local };
        assert_eq!(look_up(only_listens).unwrap(), None);
        drop(client);
        assert_eq!(look_up(peer).unwrap(), None);
    }

    proptest! {
        #[test]
        fn noise_names_nobody(noise in prop::collection::vec(any::<u8>(), 0..120)) {
            let address = "127.0.0.1:8032".parse().unwrap();
            prop_assert_eq!(owner_in(&noise, Peer { remote: address, local: address }), None);
        }
    }
}
