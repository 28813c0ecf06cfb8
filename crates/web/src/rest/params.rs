//! Reading requests' parameters and bodies.

use serde::Deserialize;
use triply_hadoop::proto::yarn;
use triply_hadoop::records::{Units, long};
use triply_model::CallError;
use triply_proto::v1::Resources;

/// YARN's states that Triply never shows. They are valid, and match nothing.
const NEVER_SHOWN: [&str; 4] = ["NEW", "NEW_SAVING", "SUBMITTED", "REBOOTED"];

/// Reads a comma-separated list of states.
pub(crate) fn states<T: Into<i32>>(
    list: &str,
    read: fn(&str) -> Option<T>,
) -> Result<Vec<i32>, CallError> {
    states_among(list.split(',').map(str::trim).filter(|item| !item.is_empty()), read)
}

pub(super) fn states_among<'a, T: Into<i32>>(
    words: impl Iterator<Item = &'a str>,
    read: fn(&str) -> Option<T>,
) -> Result<Vec<i32>, CallError> {
    let state = |word: &str| match read(word) {
        Some(state) => Ok(state.into()),
        None if NEVER_SHOWN.iter().any(|each| each.eq_ignore_ascii_case(word)) => Ok(-1),
        None => Err(CallError::invalid(format!(
            "{word:?} is not one of YARN's states, such as RUNNING"
        ))),
    };
    words.map(state).collect()
}

/// Hadoop's `ResourceInfo`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Size {
    memory: u64,
    v_cores: u64,
    resource_informations: Named,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Named {
    resource_information: Vec<Amount>,
}

#[derive(Deserialize)]
struct Amount {
    name: String,
    value: u64,
    units: Option<String>,
}

impl Size {
    pub fn counted_in(self, units: &Units) -> Result<Resources, CallError> {
        let named = self.resource_informations.resource_information.into_iter();
        let named =
            named.filter(|each| ![Resources::MEMORY, Resources::VCORES].contains(&&*each.name));
        let information = |Amount { name, value, units }| yarn::ResourceInformation {
            key: name,
            value: long(value),
            units,
        };
        let named = yarn::Resource {
            resource_value_map: named.map(information).collect(),
            ..Default::default()
        };
        let named =
            named.counted_in(units).map_err(|refusal| CallError::invalid(refusal.message))?;
        Ok(Resources { memory_mb: self.memory, vcores: self.v_cores, ..named })
    }
}
