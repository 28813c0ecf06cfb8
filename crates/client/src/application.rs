//! An application, as it is submitted and as it is reported.

use std::time::Duration;

use triply_proto::v1::{self, ApplicationReport, ApplicationState, Submission};

use crate::{ApplicationId, Launch, Resources, Upload};

/// What [`Client::submit`](crate::Client::submit) takes.
#[derive(Clone, Debug)]
#[must_use]
pub struct Application {
    pub(crate) submission: Submission,
    pub(crate) launch: v1::Launch,
    pub(crate) uploads: Vec<Upload>,
    /// Taken ahead of the submission, for the uploads.
    pub(crate) id: Option<ApplicationId>,
}

impl Application {
    /// An application whose master the cluster starts, in a container of this size.
    pub fn new(name: impl Into<String>, master: Launch, master_size: Resources) -> Self {
        let submission = Submission { name: name.into(), master_size, ..Default::default() };
        Self { submission, launch: master.0, uploads: Vec::new(), id: None }
    }

    /// An application whose master is the submitting program itself: see
    /// [`Client::registration`](crate::Client::registration).
    pub fn unmanaged(name: impl Into<String>) -> Self {
        let submission = Submission { name: name.into(), unmanaged: true, ..Default::default() };
        Self { submission, launch: v1::Launch::default(), uploads: Vec::new(), id: None }
    }

    /// Sends this file to the replicas with the submission. They keep it until the application ends.
    pub fn upload(mut self, file: Upload) -> Self {
        self.uploads.push(file);
        self
    }

    /// YARN's application type, such as `SPARK`.
    pub fn kind(mut self, kind: impl Into<String>) -> Self {
        self.submission.kind = kind.into();
        self
    }

    /// A full path or a leaf's name. By default the cluster's placement rules choose.
    pub fn queue(mut self, queue: impl Into<String>) -> Self {
        self.submission.queue = queue.into();
        self
    }

    /// Within a queue, higher goes first.
    pub fn priority(mut self, priority: i32) -> Self {
        self.submission.priority = Some(priority);
        self
    }

    /// Runs the master, and each demand that names no other label, on nodes with this label.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.submission.partition = Some(label.into());
        self.submission.master_partition = self.submission.partition.clone();
        self
    }

    /// Announces the [gang](crate::Demand::gang) that the master will ask for. The master then
    /// starts only when there is room for both, so it never holds room that another gang needs.
    pub fn gang(mut self, count: u32, size: Resources) -> Self {
        self.submission.gang = Some(v1::Gang { count, size });
        self
    }

    /// How many masters may fail before the application does. The cluster may cap this.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.submission.max_attempts = attempts;
        self
    }

    /// Counts only the failures of this last period, for an application that never ends.
    pub fn failure_window(mut self, window: Duration) -> Self {
        self.submission.failure_window_ms = window.as_millis().try_into().unwrap_or(u64::MAX);
        self
    }

    /// Lets started containers outlive their master, and pass to the next:
    /// see [`Master::inherited`](crate::Master::inherited).
    pub fn keep_containers(mut self) -> Self {
        self.submission.keep_containers = true;
        self
    }
}

/// How far an application has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// Its master has yet to start or to register.
    Accepted,
    /// Its master has registered.
    Running,
    /// Its master called [`Master::finish`](crate::Master::finish), with any status.
    Finished,
    /// It ran out of attempts.
    Failed,
    /// Someone killed it, or its lifetime ran out.
    Killed,
}

/// How an application's work turned out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FinalStatus {
    /// The work was done.
    Succeeded,
    /// The work could not be done.
    Failed,
    /// The work was called off.
    Killed,
}

/// An application at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The application.
    pub id: ApplicationId,
    /// The full path of its queue.
    pub queue: String,
    /// How far it has come.
    pub state: State,
    /// Set once the outcome is known.
    pub final_status: Option<FinalStatus>,
    /// How it ended or, until then, why it waits.
    pub diagnostics: String,
    /// From 0 to 1, as its master says.
    pub progress: f32,
    /// How many attempts it has had, including the present one.
    pub attempts: u32,
    /// What its containers hold, including the master's.
    pub allocated: Resources,
    /// Its own web page, if its master gave one.
    pub tracking_url: Option<String>,
}

impl Report {
    pub(crate) fn new(report: ApplicationReport) -> Self {
        Self {
            id: report.id,
            state: match report.state() {
                ApplicationState::Accepted => State::Accepted,
                ApplicationState::Running => State::Running,
                ApplicationState::Finished => State::Finished,
                ApplicationState::Failed => State::Failed,
                ApplicationState::Killed => State::Killed,
            },
            final_status: match report.final_status() {
                v1::FinalStatus::Undefined => None,
                v1::FinalStatus::Succeeded | v1::FinalStatus::Ended => Some(FinalStatus::Succeeded),
                v1::FinalStatus::Failed => Some(FinalStatus::Failed),
                v1::FinalStatus::Killed => Some(FinalStatus::Killed),
            },
            queue: report.queue,
            diagnostics: report.diagnostics,
            progress: report.progress,
            attempts: report.attempt.id.number,
            allocated: report.allocated,
            tracking_url: (report.attempt.endpoint)
                .map(|endpoint| endpoint.tracking_url)
                .filter(|url| !url.is_empty()),
        }
    }
}

impl FinalStatus {
    pub(crate) fn on_the_wire(self) -> v1::FinalStatus {
        match self {
            Self::Succeeded => v1::FinalStatus::Succeeded,
            Self::Failed => v1::FinalStatus::Failed,
            Self::Killed => v1::FinalStatus::Killed,
        }
    }
}
