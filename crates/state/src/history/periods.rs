//! Usage in the periods that have ended. As periods age, they are merged into longer ones.
//!
//! A tier is bounded by a count of periods, and not by their dates. So a wall clock that is wrong
//! for a while mislabels that while's usage, but drops nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use prost::Message;
use triply_model::Resources;
use triply_proto::store::{UsagePeriod, UsageRow, UsageRows, UsageTier};

use crate::never;

pub const FIVE_MINUTES_MS: u64 = 5 * 60 * 1000;
pub const HOUR_MS: u64 = 12 * FIVE_MINUTES_MS;
pub const DAY_MS: u64 = 24 * HOUR_MS;

struct Tier {
    length_ms: u64,
    /// Past either of these, its oldest periods go to the next tier. The last tier drops them.
    periods: usize,
    bytes: usize,
}

const TIERS: [Tier; 3] = [
    // An hour goes at once, so this keeps two days at least. The next keeps 35.
    Tier { length_ms: FIVE_MINUTES_MS, periods: 49 * 12, bytes: 8 << 20 },
    Tier { length_ms: HOUR_MS, periods: 36 * 24, bytes: 16 << 20 },
    Tier { length_ms: DAY_MS, periods: 400, bytes: usize::MAX },
];

/// Room for about 5,000 rows.
const PERIOD_BYTES: usize = 256 << 10;

/// Each tier's periods, in the order in which they ended. One with no rows is not kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Periods([Arc<VecDeque<UsagePeriod>>; 3]);

pub(super) fn start_of(time_ms: u64, length_ms: u64) -> u64 {
    time_ms - time_ms % length_ms
}

impl Periods {
    /// Each period, with its length.
    pub fn iter(&self) -> impl Iterator<Item = (&UsagePeriod, u64)> + Clone {
        let tiers = self.0.iter().zip(&TIERS);
        tiers.flat_map(|(periods, tier)| periods.iter().map(|period| (period, tier.length_ms)))
    }

    /// Adds five minutes' rows. Returns the end of the latest period that is dropped, if any is.
    pub fn add(&mut self, start_ms: u64, rows: Vec<UsageRow>) -> Option<u64> {
        self.add_to(0, start_ms, rows)
    }

    fn add_to(&mut self, level: usize, start_ms: u64, mut rows: Vec<UsageRow>) -> Option<u64> {
        let tier = &TIERS[level];
        let periods = Arc::make_mut(&mut self.0[level]);
        if let Some(same) = periods.pop_back_if(|last| last.start_ms == start_ms) {
            rows.extend(rows_of(&same));
        }
        periods.push_back(UsagePeriod { start_ms, rows: compacted(rows).encode_to_vec().into() });

        let mut dropped_until_ms = None;
        while tier.is_overfull(&self.0[level]) {
            let periods = Arc::make_mut(&mut self.0[level]);
            let oldest = periods.pop_front()?;
            let Some(next) = TIERS.get(level + 1) else {
                return Some(oldest.start_ms.saturating_add(tier.length_ms));
            };
            // All that belong to one longer period go together, so that no two periods overlap.
            let start_ms = start_of(oldest.start_ms, next.length_ms);
            let belongs =
                |each: &mut UsagePeriod| start_of(each.start_ms, next.length_ms) == start_ms;
            let mut rows = rows_of(&oldest);
            while let Some(period) = periods.pop_front_if(belongs) {
                rows.extend(rows_of(&period));
            }
            dropped_until_ms = dropped_until_ms.max(self.add_to(level + 1, start_ms, rows));
        }
        dropped_until_ms
    }

    pub fn stored(&self) -> Vec<UsageTier> {
        self.0.iter().map(|tier| UsageTier { periods: tier.iter().cloned().collect() }).collect()
    }

    pub fn restored(tiers: Vec<UsageTier>) -> Self {
        let mut restored = Self::default();
        for (periods, tier) in restored.0.iter_mut().zip(tiers) {
            *periods = Arc::new(tier.periods.into());
        }
        restored
    }
}

impl Tier {
    fn is_overfull(&self, periods: &VecDeque<UsagePeriod>) -> bool {
        periods.len() > self.periods
            || periods.iter().map(|period| period.rows.len()).sum::<usize>() > self.bytes
    }
}

pub(super) fn rows_of(period: &UsagePeriod) -> Vec<UsageRow> {
    let decoded = UsageRows::decode(&period.rows[..]).unwrap_or_else(|cause| {
        never!("the usage at {} cannot be read back: {cause}", period.start_ms);
        UsageRows::default()
    });
    decoded.rows
}

/// One row for each account, within [`PERIOD_BYTES`]. If they do not fit, the largest keep half of
/// the room. The rest are added up by user, and the smallest of those sums in one row.
fn compacted(rows: Vec<UsageRow>) -> UsageRows {
    let rows = merged(rows);
    if bytes_of(&rows) <= PERIOD_BYTES {
        return UsageRows { rows };
    }
    let (mut rows, mut rest): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| !row.queue.is_empty());
    rest.extend(overflow(&mut rows, PERIOD_BYTES / 2));

    let without_queue = |row| UsageRow { queue: String::new(), ..row };
    let (mut users, mut rest): (Vec<_>, Vec<_>) = merged(rest.into_iter().map(without_queue))
        .into_iter()
        .partition(|row| !row.user.is_empty());
    rest.extend(overflow(&mut users, PERIOD_BYTES - bytes_of(&rows)));

    let without_names = |row| UsageRow { user: String::new(), unproven: false, ..row };
    rows.extend(users);
    rows.extend(merged(rest.into_iter().map(without_names)));
    UsageRows { rows }
}

/// One row for each account, the largest first.
fn merged(rows: impl IntoIterator<Item = UsageRow>) -> Vec<UsageRow> {
    let mut accounts = BTreeMap::<_, UsageRow>::new();
    for row in rows {
        let account = (row.user.clone(), row.queue.clone(), row.unproven);
        accounts.entry(account).and_modify(|sum| add(sum, &row)).or_insert(row);
    }
    let mut rows: Vec<_> = accounts.into_values().collect();
    rows.sort_by_key(|row| Reverse(row.seconds.memory_mb));
    rows
}

/// Takes out the rows that come after the first `room` bytes.
fn overflow(rows: &mut Vec<UsageRow>, room: usize) -> Vec<UsageRow> {
    let mut bytes = 0;
    let fitting = rows.iter().take_while(|row| {
        bytes += row.encoded_len();
        bytes <= room
    });
    let count = fitting.count();
    rows.split_off(count)
}

fn bytes_of(rows: &[UsageRow]) -> usize {
    rows.iter().map(Message::encoded_len).sum()
}

fn add(sum: &mut UsageRow, row: &UsageRow) {
    sum.seconds = (&Resources::from(&sum.seconds) + &Resources::from(&row.seconds)).into();
    sum.arrived += row.arrived;
    sum.ended += row.ended;
    sum.moved_out += row.moved_out;
}
