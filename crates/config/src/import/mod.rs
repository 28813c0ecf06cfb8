//! From a site's Hadoop configuration to Triply's settings, accounting for every key.

mod defaults;
mod executor;
mod forms;
mod keys;
mod leftovers;
mod security;
mod settings;
mod translation;
mod verdict;

pub use defaults::ChangedDefault;
pub use settings::Settings;
pub use translation::{QUEUES_FILE, Translation};
pub use verdict::{Fate, Verdict};
