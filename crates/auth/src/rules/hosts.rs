//! Lists of hosts and networks, as in Hadoop's `MachineList`.

use std::net::{IpAddr, ToSocketAddrs};

use ipnet::IpNet;

#[derive(Debug)]
pub struct Hosts {
    everywhere: bool,
    networks: Vec<IpNet>,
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

    /// Looks names up, which blocks. One that is unknown matches nothing, and is added to `unknown`.
    pub fn resolve(entries: &[String], unknown: &mut Vec<String>) -> Self {
        let mut networks = Vec::new();
        for entry in entries.iter().filter(|entry| *entry != "*") {
            if let Ok(network) = entry.parse() {
                networks.push(network);
            } else if let Ok(addresses) = (entry.as_str(), 0).to_socket_addrs() {
                networks.extend(addresses.map(|address| IpNet::from(address.ip())));
            } else {
                unknown.push(entry.clone());
            }
        }
        Self { everywhere: entries.iter().any(|entry| entry == "*"), networks }
    }

    pub fn contains(&self, peer: IpAddr) -> bool {
        self.everywhere || self.networks.iter().any(|each| each.contains(&peer.to_canonical()))
    }
}
