//! What a replicated state machine must provide.

use std::any::Any;

use bytes::Bytes;

use crate::keyring::KeyError;

pub const MAX_ENTRY_BYTES: usize = 8 << 20;

/// State that changes only by applying the log, in the same way on every replica.
pub trait Machine: Send + 'static {
    /// What the proposer of an entry gets back.
    type Output: Send + 'static;
    type Image: Image;

    /// The highest feature level that this build supports. The machine refuses an entry or an image
    /// above it.
    const FEATURE_LEVEL: u32;

    /// The cluster's level, which a new member must support.
    fn level_in_use(&self) -> u32;

    /// `index` is the entry's place in the log. After a restart, the entries since the last
    /// snapshot are applied again.
    fn apply(&mut self, index: u64, entry: Bytes) -> Result<Self::Output, Unreadable>;

    /// Follows each batch of entries, before their proposers or any reader is told of them. Until
    /// then, the machine may keep what it has applied to itself.
    fn publish(&mut self) {}

    /// A frozen copy of the state. `apply` waits for this, so it must be cheap.
    fn image(&self) -> Self::Image;

    /// Replaces the state with an encoded image.
    fn restore(&mut self, image: Bytes) -> Result<(), Unreadable>;
}

/// The state at one index, encoded while `apply` carries on.
pub trait Image: Send + 'static {
    /// Equal states must give equal bytes, because replicas compare digests of them.
    fn encode(&self) -> Vec<u8>;
}

/// Why an entry or an image cannot be decoded. It halts the replica.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("{0}")]
    Format(String),
    #[error(transparent)]
    Key(#[from] KeyError),
}

impl Unreadable {
    pub fn format(cause: impl ToString) -> Self {
        Self::Format(cause.to_string())
    }
}

/// A [`Machine`] without its types, so that openraft is compiled once, in this crate.
pub(crate) trait AnyMachine: Send {
    fn apply(&mut self, index: u64, entry: Bytes) -> Result<Box<dyn Any + Send>, Unreadable>;
    fn publish(&mut self);
    fn image(&self) -> Box<dyn Image>;
    fn restore(&mut self, image: Bytes) -> Result<(), Unreadable>;
    fn feature_level(&self) -> u32;
    fn level_in_use(&self) -> u32;
}

impl<M: Machine> AnyMachine for M {
    fn apply(&mut self, index: u64, entry: Bytes) -> Result<Box<dyn Any + Send>, Unreadable> {
        Ok(Box::new(Machine::apply(self, index, entry)?))
    }

    fn publish(&mut self) {
        Machine::publish(self);
    }

    fn image(&self) -> Box<dyn Image> {
        Box::new(Machine::image(self))
    }

    fn restore(&mut self, image: Bytes) -> Result<(), Unreadable> {
        Machine::restore(self, image)
    }

    fn feature_level(&self) -> u32 {
        M::FEATURE_LEVEL
    }

    fn level_in_use(&self) -> u32 {
        Machine::level_in_use(self)
    }
}
