//! Where a [`Helper`] process starts.

use std::path::PathBuf;
use std::process::ExitCode;

use triply_model::limits::{REMARK_BYTES, cut};

use crate::helper::Helper;

/// If this process was started as one of a node's helpers, does that helper's work.
///
/// `main` must call this first, as a helper relies on being the only thread.
pub fn run_helper() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    let name = arguments.next()?;
    let helper = Helper::ALL.into_iter().find(|helper| name == helper.name())?;
    let folder = PathBuf::from(arguments.next()?);
    let done = match helper {
        Helper::Supervisor => crate::process::supervise(&folder),
        Helper::Fetcher => crate::localize::fetch(&folder),
        Helper::LogUploader => crate::aggregation::serve(),
        Helper::Linker => crate::process::serve_links(&folder),
        Helper::RecordCheck => crate::record_check::serve(&folder),
    };
    if let Err(error) = done {
        // It may quote a user's file, and the node keeps all that is written here.
        let mut cause = format!("{error:#}");
        cut(&mut cause, REMARK_BYTES / 2);
        eprintln!("{cause}");
        return Some(ExitCode::FAILURE);
    }
    Some(ExitCode::SUCCESS)
}
