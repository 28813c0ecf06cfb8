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
    memory: Option<u64>,
    v_cores: Option<u64>,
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

impl Amount {
    /// Without a unit of its own, it is in `unit` already.
    fn counted_in(&self, unit: &str) -> Result<u64, CallError> {
        let Self { name, value, units } = self;
        let from = units.as_deref().filter(|from| !from.is_empty()).unwrap_or(unit);
        triply_model::units::convert(*value, from, unit).ok_or_else(|| {
            CallError::invalid(format!("{value}{from} of {name} cannot be counted in {unit:?}"))
        })
    }
}

impl Size {
    pub fn counted_in(self, units: &Units) -> Result<Resources, CallError> {
        let listed = self.resource_informations.resource_information;
        // Hadoop's answers repeat these two in the list, and their own fields come first.
        let own_or_listed = |own: Option<u64>, name: &str, unit: &str| match (
            own,
            listed.iter().find(|each| each.name == name),
        ) {
            (None, Some(amount)) => amount.counted_in(unit),
            (own, _) => Ok(own.unwrap_or(0)),
        };
        let memory_mb = own_or_listed(self.memory, Resources::MEMORY, "Mi")?;
        let vcores = own_or_listed(self.v_cores, Resources::VCORES, "")?;
        let named = listed
            .into_iter()
            .filter(|each| ![Resources::MEMORY, Resources::VCORES].contains(&&*each.name));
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
        Ok(Resources { memory_mb, vcores, ..named })
    }
}

#[test]
fn memory_and_vcores_may_stand_in_the_list_alone() {
    let list = r#""resourceInformations": {"resourceInformation": [
        {"name": "memory-mb", "value": 4, "units": "Gi"}, {"name": "vcores", "value": 3}]}"#;
    let read = |own: &str| {
        let size: Size = serde_json::from_str(&format!("{{{own}{list}}}")).unwrap();
        size.counted_in(&Units::default()).unwrap()
    };
    assert_eq!(read(""), Resources::new(4096, 3));
    assert_eq!(read(r#""memory": 1024, "#), Resources::new(1024, 3));
}
