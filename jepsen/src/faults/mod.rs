//! The faults, and which of them can be in force together.

mod nemesis;
mod partition;
mod schedule;

use std::fmt;

use clap::ValueEnum;

pub use self::nemesis::Nemesis;
pub use self::schedule::Schedule;
use crate::bed::{Bed, Medium};

/// In the order in which one round injects them, because an earlier fault may need the quorum or
/// the network that a later one takes away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    KillMaster,
    KillNode,
    RestartSimulatedNode,
    ClockJump,

    Transfer,
    RemoveAndAdd,
    FullDisk,
    DamageFile,
    TruncateFile,
    WipeFolder,

    IsolateLeader,
    Halves,
    Bridge,
    OneWay,
    CutOffNodes,
    CutOffClients,
    PacketLoss,

    KillLeader,
    KillMinority,
    KillAll,
    FreezeLeader,
    FreezeMinority,
    FreezeAll,
    PowerCutLeader,
    PowerCutAll,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layer {
    /// These get along with any other fault.
    Bystander,
    /// These need a quorum while they last, or may cost a replica its memory.
    Maintenance,
    Network,
    Process,
}

impl Fault {
    fn layer(self) -> Layer {
        match self {
            _ if self < Self::Transfer => Layer::Bystander,
            _ if self < Self::IsolateLeader => Layer::Maintenance,
            _ if self < Self::KillLeader => Layer::Network,
            _ => Layer::Process,
        }
    }

    fn mixes_with(self, other: Self) -> bool {
        match (self.layer(), other.layer()) {
            (Layer::Bystander, _) | (_, Layer::Bystander) => self != other,
            (Layer::Maintenance, _) | (_, Layer::Maintenance) => false,
            (one, another) => one != another,
        }
    }

    /// What the bed lacks for this fault, if anything.
    pub fn unmet_need(self, bed: &Bed) -> Option<&'static str> {
        let disks_reach = |medium| bed.disks.iter().all(|disk| disk.medium >= medium);
        match self {
            Self::PowerCutLeader | Self::PowerCutAll if !disks_reach(Medium::Ext4) => {
                Some("root, loop devices and mkfs.ext4")
            }
            Self::FullDisk if !disks_reach(Medium::Tmpfs) => Some("root or a user namespace"),
            _ if self.layer() == Layer::Network && bed.network.is_none() => {
                Some("ip and nft, and root or a user namespace")
            }
            _ => None,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
