//! The units of named resources (Hadoop's `UnitsConversionUtil`).
//!
//! The cluster counts each resource in one unit, which is none unless the queue file gives one.

use std::collections::BTreeMap;

use triply_proto::v1;

use crate::ipc::Exception;
use crate::proto::yarn;

/// By the name of the resource.
pub type Units = BTreeMap<String, String>;

impl yarn::Resource {
    /// With each named resource in the cluster's unit for it, rounded down as in Hadoop.
    pub fn counted_in(&self, units: &Units) -> Result<v1::Resources, Exception> {
        let mut ours = v1::Resources::from(self);
        for named in &self.resource_value_map {
            let (Some(from), Some(amount)) = (&named.units, ours.named.get(&named.key)) else {
                continue;
            };
            let to = units.get(&named.key).map_or("", String::as_str);
            let converted = triply_model::units::convert(*amount, from, to).ok_or_else(|| {
                let message =
                    format!("{amount}{from} of {} cannot be counted in {to:?}", named.key);
                Exception::new(Exception::INVALID_RESOURCE_REQUEST, message)
            })?;
            ours.set(&named.key, converted);
        }
        Ok(ours)
    }

    /// Says what its named resources are counted in. Without that, a reader takes its own unit.
    pub fn with_units(ours: &v1::Resources, units: &Units) -> Self {
        let mut theirs = Self::from(ours);
        for named in &mut theirs.resource_value_map {
            named.units = Some(units.get(&named.key).cloned().unwrap_or_default());
        }
        theirs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_means_the_same_in_any_unit() {
        let units = Units::from([("disk".to_owned(), "Mi".to_owned())]);
        let counted = |key: &str, value, unit: Option<&str>| {
            let named =
                yarn::ResourceInformation { key: key.into(), value, units: unit.map(Into::into) };
            let theirs = yarn::Resource { resource_value_map: vec![named], ..Default::default() };
            theirs.counted_in(&units).ok().map(|ours| ours.get(key))
        };
        assert_eq!(counted("disk", 4, Some("Gi")), Some(4096));
        assert_eq!(counted("disk", 4, Some("G")), Some(3814));
        assert_eq!(counted("disk", 4, None), Some(4));
        assert_eq!(counted("bandwidth", 2, Some("k")), Some(2000));
        assert_eq!(counted("disk", 4, Some("furlongs")), None);
        assert_eq!(counted("bandwidth", i64::MAX, Some("Pi")), None);

        let mut ours = v1::Resources::new(1, 1);
        ours.set("disk", 4096);
        let theirs = yarn::Resource::with_units(&ours, &units);
        assert_eq!(theirs.resource_value_map[0].units.as_deref(), Some("Mi"));
    }
}
