//! Cutting a list into pages.
//!
//! A page token is the id of the page's first item. So a list that changes between two calls
//! neither repeats nor skips an item that was there throughout, and any replica can continue it.

use std::str::FromStr;

use prost::Message;
use triply_model::CallError;
use triply_model::limits::{MESSAGE_BYTES, PAGE_ITEMS};
use triply_proto::v1::Caller;

use super::turns::{WHOLE_LISTS, in_turn};

const PAGE_BYTES: usize = 1 << 20;
/// Leaves room in the message for its other fields.
const WHOLE_BYTES: usize = MESSAGE_BYTES - (4 << 20);

/// Each value of a filter is compared with each item of the list.
const FILTER_VALUES: usize = 1000;
const FILTER_BYTES: usize = 256 << 10;

/// The part of a list that a request asks for. `Id` names an item.
pub(super) struct Paging<Id> {
    /// The first item, or where it would stand.
    pub start: Option<Id>,
    /// `None` for the whole list.
    size: Option<usize>,
}

pub(super) struct Page<Report> {
    pub reports: Vec<Report>,
    /// Empty on the last page.
    pub next_token: String,
}

impl<Id: FromStr + ToString + Send + 'static> Paging<Id> {
    pub fn new(size: u32, token: &str) -> Result<Self, CallError> {
        let bad_token = |_| {
            CallError::invalid(
                "the page token is not one of this list; send the last answer's `next_page_token`",
            )
        };
        let start = (!token.is_empty()).then(|| token.parse().map_err(bad_token)).transpose()?;
        let size = match size {
            0 if start.is_none() => None,
            0 => Some(PAGE_ITEMS as usize),
            size => Some(size.min(PAGE_ITEMS) as usize),
        };
        Ok(Self { start, size })
    }

    pub fn is_whole(&self) -> bool {
        self.size.is_none()
    }

    /// Runs `list` away from the threads that serve calls, since it grows with the cluster.
    pub async fn run<T: Send + 'static>(
        self,
        caller: &Caller,
        list: impl FnOnce(&Self) -> Result<T, CallError> + Send + 'static,
    ) -> Result<T, CallError> {
        in_turn(caller, self.is_whole().then_some(&WHOLE_LISTS), move || list(&self)).await?
    }

    /// Reports on as many of `items` as fit. They must begin at `self.start`.
    pub fn fill<Item, Report: Message>(
        &self,
        items: impl IntoIterator<Item = (Id, Item)>,
        mut report: impl FnMut(Item) -> Report,
    ) -> Result<Page<Report>, CallError> {
        let (mut reports, mut bytes) = (Vec::new(), 0);
        for (id, item) in items {
            if self.size.is_some_and(|size| reports.len() >= size || bytes >= PAGE_BYTES) {
                return Ok(Page { reports, next_token: id.to_string() });
            }
            let next = report(item);
            bytes += prost::encoding::message::encoded_len(1, &next);
            if bytes > WHOLE_BYTES {
                return Err(CallError::answer_too_large(format!(
                    "the list takes over {} MiB, which is too much for one answer; narrow it with a filter or a limit, or ask for it in pages",
                    WHOLE_BYTES >> 20
                )));
            }
            reports.push(next);
        }
        Ok(Page { reports, next_token: String::new() })
    }
}

/// The part of `all` that a request's `offset` and `limit` choose.
pub(super) fn window<T>(all: &[T], offset: u32, limit: Option<u32>) -> &[T] {
    let rest = all.get(offset as usize..).unwrap_or_default();
    limit.and_then(|limit| rest.get(..limit as usize)).unwrap_or(rest)
}

/// `values` is how many the request's filters have together.
pub(crate) fn check_filters(request: &impl Message, values: usize) -> Result<(), CallError> {
    if values > FILTER_VALUES || request.encoded_len() > FILTER_BYTES {
        return Err(CallError::invalid(format!(
            "a list's filters may have {FILTER_VALUES} values and {} KiB; use fewer or shorter ones",
            FILTER_BYTES >> 10
        )));
    }
    Ok(())
}

/// An empty filter matches everything.
pub(super) fn passes<T>(filter: &[T], matches: impl FnMut(&T) -> bool) -> bool {
    filter.is_empty() || filter.iter().any(matches)
}

#[cfg(test)]
mod tests {
    use triply_model::ErrorKind;

    use super::*;

    /// The length of the page, and its token, for `count` items of `bytes` each.
    fn fill(size: u32, count: u32, bytes: usize) -> Result<(usize, String), ErrorKind> {
        let items = (0..count).map(|id| (id, bytes));
        let page = Paging::new(size, "").unwrap().fill(items, |bytes| vec![0u8; bytes]);
        page.map(|page| (page.reports.len(), page.next_token)).map_err(|error| error.kind)
    }

    #[test]
    fn a_page_ends_at_its_count_or_its_bytes_and_names_what_follows() {
        assert_eq!(fill(10, 10, 1), Ok((10, String::new())));
        assert_eq!(fill(10, 11, 1), Ok((10, "10".into())));
        assert_eq!(fill(u32::MAX, 5000, 1), Ok((1000, "1000".into())));
        assert_eq!(fill(10, 10, PAGE_BYTES / 2), Ok((2, "2".into())));
        assert_eq!(fill(10, 10, PAGE_BYTES * 2), Ok((1, "1".into())));
    }

    #[test]
    fn a_list_without_paging_is_whole_or_refused() {
        assert_eq!(fill(0, 5000, 1000), Ok((5000, String::new())));
        assert_eq!(fill(0, 61, 1 << 20), Err(ErrorKind::AnswerTooLarge));
    }
}
