//! Hadoop's XML files, read as Hadoop reads them, with the file and line of everything kept.
//!
//! Only local files are included, and external entities are never loaded.

mod configuration;
mod cost;
mod element;
mod origin;

pub use configuration::{Configuration, Property};
pub use element::Element;
pub use origin::{Origin, XmlError};
