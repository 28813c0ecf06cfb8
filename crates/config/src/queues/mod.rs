//! Queue trees from Hadoop's XML and Triply's TOML.
//!
//! A file either becomes a configuration that an idle cluster would accept, or an error with its
//! line. Every setting without effect gets a warning.

mod capacity;
mod difference;
mod draft;
mod fair;
mod keys;
mod mappings;
mod mutation;
mod native;
mod outcome;
mod properties;
pub(crate) mod site;

use std::path::Path;

use triply_text::xml::Element;

pub use crate::values::write_amount;
pub use difference::differences;
pub use mutation::{Mutation, MutationError, capacity_properties, mutate};
pub use native::to_toml;
pub use outcome::{Account, Ignored, QueueFile, QueueFileError};
pub use properties::{Properties, template_properties};

/// Reads a `capacity-scheduler.xml`, a `fair-scheduler.xml` or Triply's TOML, under any name.
///
/// Hadoop keeps some scheduler settings, such as preemption, in `yarn-site.xml`, so one in the same
/// folder is read too. Given a `yarn-site.xml` itself, this reads the queue file that it implies.
pub fn read(path: impl AsRef<Path>) -> Result<QueueFile, QueueFileError> {
    let path = path.as_ref();
    parse(&triply_text::read_text(path)?, path)
}

/// As [`read`], for text that is already at hand.
pub fn parse(text: &str, path: &Path) -> Result<QueueFile, QueueFileError> {
    let draft = match text.trim_start().starts_with('<') {
        true => site::read(&Element::parse(text, path)?)?,
        false => native::read(text, path)?,
    };
    draft.finish(path)
}
