//! What the shapes of Hadoop's answers have in common.

use serde_json::{Value, json};
use triply_hadoop::records::Units;
use triply_hadoop::rest::{Document, Failure};
use triply_hadoop::view::{LifetimeView, resource_units};
use triply_proto::v1::{ApplicationReport, Resources};

use crate::context::now_ms;
use crate::guard::Visitor;

pub(super) type Reply = Result<Document, Failure>;

pub(super) const LIFETIME: &str = "LIFETIME";

/// What a shape needs to know beyond its report.
#[derive(Clone)]
pub(super) struct Shapes {
    pub units: Units,
    /// This replica's HTTP address, whose proxy leads to applications' pages.
    pub web: String,
}

impl Shapes {
    pub fn new(visitor: &Visitor) -> Self {
        let service = &visitor.web.service;
        Self { units: service.resource_units(), web: service.addresses().http.clone() }
    }

    pub fn unit_of(&self, name: &str) -> &str {
        self.units.get(name).map_or(resource_units(name), String::as_str)
    }

    pub fn resources(&self, resources: &Resources) -> Value {
        let information = |(name, value): (&str, u64)| {
            json!({
                "name": name,
                "value": value,
                "units": self.unit_of(name),
                "resourceType": "COUNTABLE",
                "minimumAllocation": 0,
                "maximumAllocation": i64::MAX,
            })
        };
        json!({
            "memory": resources.memory_mb,
            "vCores": resources.vcores,
            "resourceInformations": { "resourceInformation": list(resources.iter(), information) },
        })
    }
}

pub(super) fn list<T>(items: impl IntoIterator<Item = T>, shape: impl FnMut(T) -> Value) -> Value {
    items.into_iter().map(shape).collect()
}

/// How Hadoop writes a map. An empty one is left out.
pub(super) fn entries<K: Into<Value>, V: Into<Value>>(
    pairs: impl IntoIterator<Item = (K, V)>,
) -> Option<Value> {
    let entry = |(key, value): (K, V)| json!({ "key": key.into(), "value": value.into() });
    let all: Vec<_> = pairs.into_iter().map(entry).collect();
    (!all.is_empty()).then(|| json!({ "entry": all }))
}

pub(super) fn timeout(report: &ApplicationReport) -> Value {
    let LifetimeView { expiry, remaining_seconds } = LifetimeView::new(report);
    json!({ "type": LIFETIME, "expiryTime": expiry, "remainingTimeInSeconds": remaining_seconds })
}

pub(super) fn elapsed_ms(since_ms: u64, until_ms: Option<u64>) -> u64 {
    until_ms.unwrap_or_else(now_ms).saturating_sub(since_ms)
}
