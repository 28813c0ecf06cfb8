//! The means to end a connection from outside the task that serves it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Context;

use futures::task::AtomicWaker;

#[derive(Default)]
pub(crate) struct Cutoff {
    is_cut: AtomicBool,
    reader: AtomicWaker,
}

impl Cutoff {
    pub fn cut(&self) {
        self.is_cut.store(true, Ordering::Release);
        self.reader.wake();
    }

    /// Has a cut wake this task, in place of any other. Call it before [`Self::is_cut`].
    pub fn listen(&self, context: &Context<'_>) {
        self.reader.register(context.waker());
    }

    pub fn is_cut(&self) -> bool {
        self.is_cut.load(Ordering::Acquire)
    }
}
