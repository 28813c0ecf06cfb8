//! Conversions between the records that Hadoop's protocols share and Triply's own.

mod launch;
mod placement;
mod units;

pub use launch::{InlineResource, acl_entries, acl_text, parse_acl};
pub use placement::{attribute_list, attribute_map, required_label};
use triply_proto::{exit_status, v1};
pub use units::Units;

use crate::proto::{common, yarn};

/// Java has no unsigned numbers, so a figure beyond its range is shown as its largest.
pub fn int(value: impl TryInto<i32>) -> i32 {
    value.try_into().unwrap_or(i32::MAX)
}

pub fn long(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

/// Reads a negative figure, which in Hadoop mostly means "none", as zero.
pub fn unsigned<T: Default>(value: impl TryInto<T>) -> T {
    value.try_into().unwrap_or_default()
}

pub fn each<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}

/// For records with the same fields on both sides. Ids keep their bits, whatever their sign.
macro_rules! both_ways {
    ($($theirs:ty, $ours:ty { $($their_field:ident, $our_field:ident $how:tt;)* })*) => {$(
        impl From<$theirs> for $ours {
            fn from(theirs: $theirs) -> Self {
                Self { $($our_field: both_ways!(@$how theirs.$their_field),)* }
            }
        }

        impl From<$ours> for $theirs {
            fn from(ours: $ours) -> Self {
                Self { $($their_field: both_ways!(@$how ours.$our_field),)* }
            }
        }
    )*};
    (@same $value:expr) => { $value };
    (@cast $value:expr) => { $value as _ };
    (@into $value:expr) => { $value.into() };
}

both_ways! {
    yarn::ApplicationId, v1::ApplicationId { id, sequence cast; cluster_timestamp, cluster_timestamp cast; }
    yarn::ApplicationAttemptId, v1::AttemptId { application_id, application into; attempt_id, number cast; }
    yarn::ContainerId, v1::ContainerId { app_attempt_id, attempt into; id, number cast; }
    yarn::NodeId, v1::NodeId { host, host same; port, port cast; }
    common::Token, v1::Token {
        identifier, identifier same; password, password same; kind, kind same; service, service same;
    }
}

impl From<i32> for yarn::Priority {
    fn from(priority: i32) -> Self {
        Self { priority }
    }
}

impl From<yarn::SignalContainerCommand> for v1::Signal {
    fn from(theirs: yarn::SignalContainerCommand) -> Self {
        match theirs {
            yarn::SignalContainerCommand::OutputThreadDump => Self::ThreadDump,
            yarn::SignalContainerCommand::GracefulShutdown => Self::Terminate,
            yarn::SignalContainerCommand::ForcefulShutdown => Self::Kill,
        }
    }
}

impl From<v1::Signal> for yarn::SignalContainerCommand {
    fn from(ours: v1::Signal) -> Self {
        match ours {
            v1::Signal::ThreadDump => Self::OutputThreadDump,
            v1::Signal::Terminate => Self::GracefulShutdown,
            v1::Signal::Kill => Self::ForcefulShutdown,
        }
    }
}

impl From<v1::Usage> for yarn::ResourceUtilization {
    fn from(ours: v1::Usage) -> Self {
        Self {
            pmem: int(ours.memory_mb),
            vmem: Some(int(ours.virtual_memory_mb)),
            cpu: ours.millicores as f32 / 1000.0,
        }
    }
}

impl From<&yarn::Resource> for v1::Resources {
    fn from(theirs: &yarn::Resource) -> Self {
        let mut ours = Self::default();
        for named in &theirs.resource_value_map {
            ours.set(&named.key, unsigned(named.value));
        }
        // Hadoop repeats these two in the list, but it is their own fields that it reads.
        Self { memory_mb: unsigned(theirs.memory), vcores: unsigned(theirs.virtual_cores), ..ours }
    }
}

impl From<&v1::Resources> for yarn::Resource {
    fn from(ours: &v1::Resources) -> Self {
        let named = ours.named.iter().map(|(name, amount)| yarn::ResourceInformation {
            key: name.clone(),
            value: long(*amount),
            units: None,
        });
        Self {
            memory: long(ours.memory_mb),
            virtual_cores: int(ours.vcores),
            resource_value_map: named.collect(),
        }
    }
}

impl yarn::ContainerStatus {
    /// A container without an exit is running.
    pub fn new(id: v1::ContainerId, exit: Option<v1::Exit>) -> Self {
        let state = if exit.is_some() {
            yarn::ContainerState::Complete
        } else {
            yarn::ContainerState::Running
        };
        let exit = exit.unwrap_or_else(|| v1::Exit::new(exit_status::INVALID, ""));
        Self {
            container_id: id.into(),
            state: state.into(),
            diagnostics: exit.diagnostics,
            exit_status: exit.status,
            ..Self::default()
        }
    }
}
