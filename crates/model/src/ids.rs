//! Ids. YARN's clients parse their text, so its shape is part of the API.
//!
//! A replica holds millions of them, so they are packed. Padding would add a third to a container's.

use std::fmt;
use std::str::FromStr;

const EPOCH_SHIFT: u32 = 40;
const SERIAL_MASK: u64 = (1 << EPOCH_SHIFT) - 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(Rust, packed(4))]
pub struct ApplicationId {
    pub cluster_timestamp: u64,
    pub sequence: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub application: ApplicationId,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(Rust, packed(4))]
pub struct ContainerId {
    pub attempt: AttemptId,
    /// An epoch, above a serial number of 40 bits.
    pub number: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId {
    pub host: String,
    pub port: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {what}; one looks like {example}")]
pub struct ParseIdError {
    text: String,
    what: &'static str,
    example: &'static str,
}

impl ApplicationId {
    pub fn attempt(self, number: u32) -> AttemptId {
        AttemptId { application: self, number }
    }

    fn from_parts(timestamp: &str, sequence: &str) -> Option<Self> {
        Some(Self { cluster_timestamp: timestamp.parse().ok()?, sequence: sequence.parse().ok()? })
    }

    fn parse(text: &str) -> Option<Self> {
        let (timestamp, sequence) = text.strip_prefix("application_")?.split_once('_')?;
        Self::from_parts(timestamp, sequence)
    }
}

impl AttemptId {
    pub fn container(self, epoch: u32, serial: u64) -> ContainerId {
        ContainerId {
            attempt: self,
            number: u64::from(epoch) << EPOCH_SHIFT | serial & SERIAL_MASK,
        }
    }

    fn from_parts(parts: &str) -> Option<Self> {
        let (timestamp, rest) = parts.split_once('_')?;
        let (sequence, number) = rest.split_once('_')?;
        Some(ApplicationId::from_parts(timestamp, sequence)?.attempt(number.parse().ok()?))
    }

    fn parse(text: &str) -> Option<Self> {
        Self::from_parts(text.strip_prefix("appattempt_")?)
    }
}

impl ContainerId {
    pub fn application(self) -> ApplicationId {
        self.attempt.application
    }

    /// Counts an attempt's containers, from 1.
    pub fn serial(self) -> u64 {
        self.number & SERIAL_MASK
    }

    /// A master's container is always the first of its attempt.
    pub fn may_be_master(self) -> bool {
        self.serial() == 1
    }

    fn parse(text: &str) -> Option<Self> {
        let rest = text.strip_prefix("container_")?;
        let (epoch, rest) = match rest.strip_prefix('e') {
            Some(rest) => rest.split_once('_')?,
            None => ("0", rest),
        };
        let (attempt, serial) = rest.rsplit_once('_')?;
        let epoch = epoch.parse().ok().filter(|epoch| *epoch < 1 << (64 - EPOCH_SHIFT))?;
        let serial = serial.parse().ok().filter(|serial| *serial <= SERIAL_MASK)?;
        Some(AttemptId::from_parts(attempt)?.container(epoch, serial))
    }
}

impl NodeId {
    fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':').filter(|(host, _)| !host.is_empty())?;
        Some(Self { host: host.to_owned(), port: port.parse::<u16>().ok()?.into() })
    }
}

impl fmt::Display for ApplicationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cluster_timestamp, sequence } = *self;
        write!(f, "application_{cluster_timestamp}_{sequence:04}")
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ApplicationId { cluster_timestamp, sequence } = self.application;
        write!(f, "appattempt_{cluster_timestamp}_{sequence:04}_{:06}", self.number)
    }
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("container_")?;
        if let epoch @ 1.. = self.number >> EPOCH_SHIFT {
            write!(f, "e{epoch:02}_")?;
        }
        let ApplicationId { cluster_timestamp, sequence } = self.application();
        write!(
            f,
            "{cluster_timestamp}_{sequence:04}_{:02}_{:06}",
            self.attempt.number,
            self.serial()
        )
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

macro_rules! read_from_text {
    ($($id:ty: $what:literal like $example:literal,)*) => {$(
        impl FromStr for $id {
            type Err = ParseIdError;

            fn from_str(text: &str) -> Result<Self, ParseIdError> {
                Self::parse(text.trim()).ok_or_else(|| ParseIdError {
                    text: text.chars().take(80).collect(),
                    what: $what,
                    example: $example,
                })
            }
        }
    )*};
}

read_from_text! {
    ApplicationId: "an application id" like "application_1700000000000_0001",
    AttemptId: "an attempt id" like "appattempt_1700000000000_0001_000001",
    ContainerId: "a container id" like "container_1700000000000_0001_01_000001",
    NodeId: "a node id" like "worker1.example:8041",
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip<T: FromStr<Err = ParseIdError> + ToString>(text: &str) {
        assert_eq!(text.parse::<T>().unwrap().to_string(), text);
    }

    #[test]
    fn ids_read_back_as_yarn_writes_them() {
        round_trip::<ApplicationId>("application_17_0012");
        round_trip::<ApplicationId>("application_17_123456");
        round_trip::<AttemptId>("appattempt_17_0012_000001");
        round_trip::<ContainerId>("container_17_0012_01_000005");
        round_trip::<ContainerId>("container_e03_17_0012_01_000005");
        round_trip::<NodeId>("[::1]:8041");
    }

    #[test]
    fn a_malformed_id_is_shown_a_good_one() {
        let error = "job_17_1".parse::<ApplicationId>().unwrap_err().to_string();
        assert!(error.contains("\"job_17_1\"") && error.contains("application_1700000000000_0001"));
        assert!("container_17_1_01_9999999999999".parse::<ContainerId>().is_err());
        assert!("host:65536".parse::<NodeId>().is_err());
    }
}
