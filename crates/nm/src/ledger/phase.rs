//! Where a container is in its life, as Hadoop's NodeManager names that.

use super::entries::Container;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Localizing,
    Running,
    /// It runs on while the resources of its next run are fetched.
    Reinitializing,
    /// It is being stopped, to make way for its next run.
    AwaitingKill,
    /// Between two runs.
    Relaunching,
    Killing,
    Done,
}

impl Phase {
    pub fn word(self) -> &'static str {
        match self {
            Self::Localizing => "LOCALIZING",
            Self::Running => "RUNNING",
            Self::Reinitializing => "REINITIALIZING",
            Self::AwaitingKill => "REINITIALIZING_AWAITING_KILL",
            Self::Relaunching => "RELAUNCHING",
            Self::Killing => "KILLING",
            Self::Done => "DONE",
        }
    }
}

impl Container {
    pub fn phase(&self) -> Phase {
        match (self, &self.runs.next) {
            (Self { exit: Some(_), .. }, _) => Phase::Done,
            (Self { stop: Some(_), .. }, _) => Phase::Killing,
            (Self { order: Some(_), .. }, _) if self.runs.earlier == 0 => Phase::Localizing,
            (Self { order: Some(_), .. }, _) => Phase::Relaunching,
            (_, Some(next)) if next.is_ready => Phase::AwaitingKill,
            (_, Some(_)) => Phase::Reinitializing,
            (_, None) => Phase::Running,
        }
    }
}
