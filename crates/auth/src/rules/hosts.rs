//! Lists of hosts and networks, as in Hadoop's `MachineList`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, ToSocketAddrs};

use ipnet::IpNet;

#[derive(Debug)]
pub struct Hosts {
    everywhere: bool,
    networks: Vec<IpNet>,
}

/// The last known addresses of each name, which outlast a failure of the name service.
#[derive(Clone, Debug, Default)]
pub struct Addresses {
    by_name: BTreeMap<String, Vec<IpNet>>,
    /// The names whose last look-up failed.
    pub unknown: BTreeSet<String>,
}

impl Addresses {
    fn look_up(&mut self, name: &str) -> &[IpNet] {
        let known = self.by_name.entry(name.to_owned()).or_default();
        if let Ok(found) = (name, 0).to_socket_addrs() {
            *known = found.map(|address| IpNet::from(address.ip())).collect();
            self.unknown.remove(name);
        } else {
            self.unknown.insert(name.to_owned());
        }
        known
    }
}

impl Hosts {
    pub fn check(entries: &[String]) -> Result<(), String> {
        let is_wrong = |entry: &&String| {
            let is_name = !entry.is_empty() && !entry.contains(['/', '*', ',', ' ']);
            *entry != "*" && !is_name && entry.parse::<IpNet>().is_err()
        };
        entries.iter().find(is_wrong).map_or(Ok(()), |entry| {
            Err(format!("{entry:?} is not `*`, one host, or a network such as 192.0.2.0/24"))
        })
    }

    /// Looks names up, which blocks. One that is unknown matches what it last did, if anything.
    pub fn resolve(entries: &[String], addresses: &mut Addresses) -> Self {
        let mut networks = Vec::new();
        for entry in entries.iter().filter(|entry| *entry != "*") {
            match entry.parse() {
                Ok(network) => networks.push(network),
                Err(_) => networks.extend(addresses.look_up(entry)),
            }
        }
        Self { everywhere: entries.iter().any(|entry| entry == "*"), networks }
    }

    pub fn contains(&self, peer: IpAddr) -> bool {
        self.everywhere || self.networks.iter().any(|each| each.contains(&peer.to_canonical()))
    }
}

#[test]
fn a_name_that_is_unknown_now_keeps_its_address_while_the_others_move() {
    // No name service is asked for a name with a zero in it.
    let names = ["retired\0", "localhost"].map(String::from);
    let [kept, left, new] = [[192, 0, 2, 1], [192, 0, 2, 2], [127, 0, 0, 1]].map(IpAddr::from);
    let by_name = names.iter().cloned().zip([vec![kept.into()], vec![left.into()]]).collect();
    let hosts = Hosts::resolve(&names, &mut Addresses { by_name, ..Addresses::default() });
    assert_eq!([kept, left, new].map(|peer| hosts.contains(peer)), [true, false, true]);
}
