//! The part of `config import` that needs the daemons' own readers. `triply-config` has the rest.

mod files;
mod imported;

pub use self::files::Import;
pub use self::imported::Imported;
