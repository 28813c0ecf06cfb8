//! Adding up the usage in a period.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use prost::Message;
use triply_model::Resources;
use triply_model::time::{ClusterTime, WallTime};
use triply_proto::store::{UsagePeriod, UsageRow, UsageRows};

use super::periods::{DAY_MS, FIVE_MINUTES_MS, rows_of, start_of};
use super::usage::{AccountRef, UsageLedger, account_of};
use crate::Application;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum GroupBy {
    #[default]
    User,
    Queue,
}

pub struct UsageQuery<'a> {
    pub since_ms: u64,
    /// `None` for a period that reaches the present.
    pub until_ms: Option<u64>,
    pub by: GroupBy,
    /// Empty matches all.
    pub users: &'a [String],
    /// Whether to count a queue. The name is empty where a period had no room for it. `None`
    /// matches all.
    pub includes_queue: Option<&'a dyn Fn(&str) -> bool>,
    /// Asks for points of this length.
    pub step_ms: Option<u64>,
    /// The groups beyond this many are added to the one with no name.
    pub limit: usize,
}

#[derive(Debug, Default, PartialEq)]
pub struct UsageSummary {
    /// The most memory-seconds first, and the group with no name last.
    pub groups: Vec<(String, UsageGroup)>,
    /// From the start of the first period that was counted to the end of the last.
    pub counted_ms: Option<(u64, u64)>,
    pub kept_since_ms: u64,
    /// The filters left out usage that may have matched, had its user and queue been kept.
    pub is_incomplete: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct UsageGroup {
    /// It was used under a name that was only claimed.
    pub unproven: bool,
    /// Those that waited or ran at some time in the period.
    pub applications: u64,
    pub seconds: Resources,
    /// By their start and end.
    pub points: BTreeMap<(u64, u64), Resources>,
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    Before,
    Within,
    After,
}

/// A group's name, and whether it is [`UsageGroup::unproven`].
type Key = (String, bool);

#[derive(Default)]
struct Tally {
    seconds: Resources,
    /// Those that left within the period, and those that were live at its end. The second number
    /// is counted back from the present, so it may be below zero on the way.
    applications: i64,
}

impl UsageLedger {
    /// `live` are the applications as of the latest entry, whose clock read `logged`.
    pub(crate) fn summary(
        &self,
        live: &[&Application],
        logged: ClusterTime,
        (wall, now): (WallTime, ClusterTime),
        query: &UsageQuery,
    ) -> UsageSummary {
        // A copy is brought up to the present, just as the next entry will bring the original.
        let mut ledger = self.clone();
        if ledger.is_due(wall, live.len()) {
            ledger.advance(live, logged, wall, now);
        }
        let rows = UsageRows { rows: ledger.take_open(live, now) }.encode_to_vec().into();
        let open = UsagePeriod { start_ms: ledger.open_start_ms, rows };
        let all = ledger.closed.iter().chain([(&open, FIVE_MINUTES_MS)]);
        let periods = |position| {
            let all = all.clone();
            all.filter(move |(period, length_ms)| {
                query.position_of(period.start_ms, *length_ms) == position
            })
        };
        // The present period ends now.
        let span = |start_ms: u64, length_ms: u64| {
            let end_ms = start_ms.saturating_add(length_ms);
            (start_ms, if start_ms <= wall.0 { end_ms.min(wall.0) } else { end_ms })
        };

        let (mut tallies, mut is_incomplete) = (BTreeMap::<Key, Tally>::new(), false);
        for key in live.iter().filter_map(|application| query.key_of(account_of(application))) {
            tallies.entry(key).or_default().applications += 1;
        }
        for position in [Position::Within, Position::After] {
            for row in periods(position).flat_map(|(period, _)| rows_of(period)) {
                match query.key_of((&row.user, &row.queue, row.unproven)) {
                    Some(key) => tallies.entry(key).or_default().count(&row, position, query),
                    None => is_incomplete |= position == Position::Within && query.may_match(&row),
                }
            }
        }
        let counted_ms = periods(Position::Within)
            .filter(|(period, _)| !period.rows.is_empty() || !live.is_empty())
            .map(|(period, length_ms)| span(period.start_ms, length_ms))
            .reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));

        let mut groups = largest(tallies, query.limit);
        if let Some((step_ms, (first_ms, last_ms))) = query.step_ms.zip(counted_ms) {
            let keys = groups.iter().map(|(name, group)| (name.clone(), group.unproven));
            let places: BTreeMap<Key, usize> = keys.zip(0..).collect();
            let others = places.get(&Key::default());
            for (period, length_ms) in periods(Position::Within) {
                let length_ms = length_ms.max(step_ms);
                let (begin_ms, end_ms) = span(start_of(period.start_ms, length_ms), length_ms);
                let point = (begin_ms.max(first_ms), end_ms.min(last_ms));
                for row in rows_of(period) {
                    let key = query.key_of((&row.user, &row.queue, row.unproven));
                    let place = key.and_then(|key| places.get(&key).or(others));
                    let seconds = Resources::from(&row.seconds);
                    if let Some(place) = place.filter(|_| !seconds.is_zero()) {
                        *groups[*place].1.points.entry(point).or_default() += &seconds;
                    }
                }
            }
        }
        UsageSummary { groups, counted_ms, kept_since_ms: ledger.began_ms, is_incomplete }
    }
}

impl UsageQuery<'_> {
    /// A period is counted whole or not at all. Times are rounded down or, for days, to the nearest,
    /// so that midnight in any time zone means the day that its user has in mind.
    fn position_of(&self, start_ms: u64, length_ms: u64) -> Position {
        let into_ms = if length_ms == DAY_MS { length_ms / 2 } else { length_ms };
        match start_ms.saturating_add(into_ms) {
            mark_ms if mark_ms <= self.since_ms => Position::Before,
            mark_ms if self.until_ms.is_some_and(|until_ms| mark_ms > until_ms) => Position::After,
            _ => Position::Within,
        }
    }

    fn includes_user(&self, user: &str) -> bool {
        self.users.is_empty() || self.users.iter().any(|name| name == user)
    }

    /// Wherever usage would pass for a user's, that of a claimed name is kept apart.
    fn key_of(&self, (user, queue, unproven): AccountRef) -> Option<Key> {
        let name = if self.by == GroupBy::User { user } else { queue };
        let is_of_users = self.by == GroupBy::User || !self.users.is_empty();
        (self.includes_user(user) && self.includes_queue.is_none_or(|includes| includes(queue)))
            .then(|| (name.to_owned(), unproven && is_of_users))
    }

    /// Whether the row adds up several accounts, of which the filters might have taken one.
    fn may_match(&self, row: &UsageRow) -> bool {
        row.queue.is_empty() && (row.user.is_empty() || self.includes_user(&row.user))
    }
}

impl Tally {
    fn count(&mut self, row: &UsageRow, position: Position, query: &UsageQuery) {
        let left = (row.ended + row.moved_out) as i64;
        if position == Position::After {
            self.applications += left - row.arrived as i64;
        } else {
            self.seconds += &Resources::from(&row.seconds);
            // One that was moved counts where it went, unless the query tells queues apart.
            let tells_queues_apart = query.by == GroupBy::Queue || query.includes_queue.is_some();
            self.applications += if tells_queues_apart { left } else { row.ended as i64 };
        }
    }
}

fn largest(mut tallies: BTreeMap<Key, Tally>, limit: usize) -> Vec<(String, UsageGroup)> {
    tallies.retain(|_, tally| tally.applications > 0 || !tally.seconds.is_zero());
    let mut others = tallies.remove(&Key::default());
    let mut tallies: Vec<_> = tallies.into_iter().collect();
    tallies.sort_by_key(|(_, tally)| Reverse(tally.seconds.memory_mb));
    for (_, tally) in tallies.drain(limit.min(tallies.len())..) {
        let others = others.get_or_insert_default();
        others.seconds += &tally.seconds;
        others.applications += tally.applications;
    }
    tallies.extend(others.map(|tally| (Key::default(), tally)));
    let group = |((name, unproven), Tally { seconds, applications })| {
        let applications = u64::try_from(applications).unwrap_or(0);
        (name, UsageGroup { unproven, applications, seconds, points: BTreeMap::new() })
    };
    tallies.into_iter().map(group).collect()
}
