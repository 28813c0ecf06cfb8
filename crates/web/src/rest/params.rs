//! Reading requests' parameters and bodies.

use serde::de::DeserializeOwned;
use triply_model::CallError;

/// The items of a comma-separated parameter.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Reads a list of states. YARN has some that Triply never shows; those are valid and match nothing.
pub(crate) fn states<T: Into<i32>>(
    list: &str,
    read: fn(&str) -> Option<T>,
) -> Result<Vec<i32>, CallError> {
    const NEVER_SHOWN: [&str; 4] = ["NEW", "NEW_SAVING", "SUBMITTED", "REBOOTED"];
    let state = |word: &str| match read(word) {
        Some(state) => Ok(state.into()),
        None if NEVER_SHOWN.iter().any(|each| each.eq_ignore_ascii_case(word)) => Ok(-1),
        None => Err(CallError::invalid(format!(
            "{word:?} is not one of YARN's states, such as RUNNING"
        ))),
    };
    items(list).map(state).collect()
}

pub(super) fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, CallError> {
    serde_json::from_slice(body)
        .map_err(|cause| CallError::invalid(format!("the body is not the expected JSON: {cause}")))
}
