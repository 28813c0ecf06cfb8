//! The filters and the page that a view keeps in its address, and what every answer shares.

use serde::Deserialize;
use serde_json::{Value, json};
use triply_proto::v1::Resources;

use crate::guard::Visitor;

pub(super) const PAGE_ROWS: u32 = 50;

/// People edit these by hand, so all are text, and a number that is none counts as absent.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Choice {
    pub search: String,
    pub state: String,
    pub user: String,
    pub queue: String,
    pub node: String,
    pub application: String,
    pub attempt: String,
    pub container: String,
    pub kind: String,
    pub by: String,
    pub period: String,
    pub before: String,
    pub until: String,
    page: String,
}

impl Choice {
    /// Gets the chosen page from `list`, which takes an offset, or the last page if there are fewer.
    pub async fn page<Rows, E, F>(&self, list: impl Fn(u32) -> F) -> Result<Page<Rows>, E>
    where
        F: Future<Output = Result<(Rows, u32), E>>,
    {
        let wanted: u32 = self.page.trim().parse().unwrap_or(0);
        let (rows, total) = list(wanted.saturating_mul(PAGE_ROWS)).await?;
        let last = total.saturating_sub(1) / PAGE_ROWS;
        if wanted <= last {
            return Ok(Page { rows, total, number: wanted });
        }
        let (rows, total) = list(last * PAGE_ROWS).await?;
        Ok(Page { rows, total, number: last })
    }
}

pub(super) struct Page<Rows> {
    pub rows: Rows,
    total: u32,
    number: u32,
}

impl<Rows> Page<Rows> {
    pub fn answer(&self, rows: Value, stale: bool) -> Value {
        json!({ "rows": rows, "total": self.total, "page": self.number, "pageSize": PAGE_ROWS, "stale": stale })
    }
}

impl Visitor {
    /// Without a leader the console shows what this replica has. Each such answer says `stale`.
    pub(super) fn stale(&self) -> bool {
        !self.web.service.has_leader()
    }
}

/// A filter's value, unless it is blank.
pub(super) fn given(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

/// The same, for a call's list of alternatives.
pub(super) fn one_of(text: &str) -> Vec<String> {
    given(text).map(str::to_owned).into_iter().collect()
}

pub(super) fn amounts(resources: &Resources) -> Value {
    json!({ "memory": resources.memory_mb, "vcores": resources.vcores, "named": resources.named })
}
