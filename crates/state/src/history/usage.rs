//! Resource-seconds by user and queue.
//!
//! Each application already counts all that it has ever used, so grants and exits do nothing here.
//! That count is read when the application arrives in a queue, when it leaves, and at the end of
//! each period. A period's usage is the difference, so the periods add up to the count exactly.
//!
//! Amounts are measured by the cluster's clock. The wall clock only names the periods.

use std::collections::BTreeMap;

use imbl::OrdMap;
use triply_model::Resources;
use triply_model::access::Proof;
use triply_model::time::{ClusterTime, WallTime};
use triply_proto::store::{OpenAccount, StoredUsage, UsageRow};

use super::periods::{DAY_MS, FIVE_MINUTES_MS, Periods, start_of};
use crate::Application;

/// While applications are live, entries are 30 s apart at most. This only bounds the work.
const LONGEST_GAP_MS: u64 = 2 * DAY_MS;
/// Past this many accounts with no live application, the open period is written out early.
const IDLE_ACCOUNTS: usize = 10_000;

/// A user, a queue, and whether the user's name was only claimed.
type Account = (String, String, bool);

#[derive(Clone, Debug, PartialEq)]
pub struct UsageLedger {
    /// Nothing is known of the time before this.
    pub(super) began_ms: u64,
    /// The start of the five minutes that have not ended.
    pub(super) open_start_ms: u64,
    open: OrdMap<Account, Balance>,
    pub(super) closed: Periods,
}

/// An account's usage in the open period is `departed`, plus all that its live applications have
/// ever used, less `earlier`.
#[derive(Clone, Debug, Default, PartialEq)]
struct Balance {
    /// All that the applications that have left had ever used, when they left.
    departed: Resources,
    /// What its applications had used before the period, or before they were moved here.
    earlier: Resources,
    arrived: u64,
    ended: u64,
    moved_out: u64,
}

impl UsageLedger {
    /// What `live` have used so far belongs to no period.
    pub(crate) fn begin(live: &[&Application], wall: WallTime, now: ClusterTime) -> Self {
        Self {
            began_ms: wall.0,
            open_start_ms: start_of(wall.0, FIVE_MINUTES_MS),
            open: opening_balances(&used_by_account(live, now)),
            closed: Periods::default(),
        }
    }

    /// Whether [`Self::advance`] has anything to do.
    pub(crate) fn is_due(&self, wall: WallTime, live_count: usize) -> bool {
        self.open_start_ms != start_of(wall.0, FIVE_MINUTES_MS)
            || self.open.len() > live_count + IDLE_ACCOUNTS
    }

    /// Ends periods until the one that holds `wall` is open. `live` have not changed since `since`.
    pub(crate) fn advance(
        &mut self,
        live: &[&Application],
        since: ClusterTime,
        wall: WallTime,
        now: ClusterTime,
    ) {
        let mut at = if live.is_empty() { now } else { since };
        at = at.max(ClusterTime(now.0.saturating_sub(LONGEST_GAP_MS)));
        loop {
            // If the wall clock has stepped, either way, the period ends with the last entry.
            let end_ms = self.open_start_ms.saturating_add(FIVE_MINUTES_MS);
            if let Some(ago_ms) = wall.0.checked_sub(end_ms) {
                at = at.max(ClusterTime(now.0.saturating_sub(ago_ms)));
            }
            self.close(live, at);
            self.open_start_ms = start_of(wall.0.saturating_sub(now.ms_since(at)), FIVE_MINUTES_MS);
            if self.open_start_ms == start_of(wall.0, FIVE_MINUTES_MS) {
                return;
            }
        }
    }

    /// The application was submitted to its queue, or moved to it.
    pub(crate) fn arrive(&mut self, application: &Application, now: ClusterTime) {
        let balance = self.balance_of(application);
        balance.earlier += &application.resource_seconds(now);
        balance.arrived += 1;
    }

    /// The application is about to be moved, or has been retired.
    pub(crate) fn depart(&mut self, application: &Application, now: ClusterTime) {
        let balance = self.balance_of(application);
        balance.departed += &application.resource_seconds(now);
        if application.is_retired() {
            balance.ended += 1;
        } else {
            balance.moved_out += 1;
        }
    }

    /// Ends the open period at `now`, and returns its rows.
    pub(super) fn take_open(&mut self, live: &[&Application], now: ClusterTime) -> Vec<UsageRow> {
        let used = used_by_account(live, now);
        let before = std::mem::replace(&mut self.open, opening_balances(&used));
        let mut balances: BTreeMap<_, _> = before.into_iter().collect();
        for (account, seconds) in used {
            balances.entry(owned(account)).or_default().departed += &seconds;
        }
        let row = |(account, balance): (Account, Balance)| {
            let seconds = &balance.departed - &balance.earlier;
            let is_idle =
                seconds.is_zero() && balance.arrived + balance.ended + balance.moved_out == 0;
            (!is_idle).then(|| balance.row(account, &seconds))
        };
        balances.into_iter().filter_map(row).collect()
    }

    fn close(&mut self, live: &[&Application], now: ClusterTime) {
        let rows = self.take_open(live, now);
        if !rows.is_empty()
            && let Some(dropped_until_ms) = self.closed.add(self.open_start_ms, rows)
        {
            // A period that a wrong clock put in the future says nothing of what is kept.
            if dropped_until_ms <= self.open_start_ms {
                self.began_ms = self.began_ms.max(dropped_until_ms);
            }
        }
    }

    fn balance_of(&mut self, application: &Application) -> &mut Balance {
        self.open.entry(owned(account_of(application))).or_default()
    }

    pub(super) fn stored(&self) -> StoredUsage {
        let stored = |(account, balance): (&Account, &Balance)| OpenAccount {
            row: balance.row(account.clone(), &balance.departed),
            earlier_seconds: (&balance.earlier).into(),
        };
        StoredUsage {
            began_ms: self.began_ms,
            open_start_ms: self.open_start_ms,
            open: self.open.iter().map(stored).collect(),
            tiers: self.closed.stored(),
        }
    }

    pub(super) fn restored(stored: StoredUsage) -> Self {
        let restored = |OpenAccount { row, earlier_seconds }| {
            let UsageRow { user, queue, seconds, arrived, ended, moved_out, unproven } = row;
            let (departed, earlier) = (seconds.into(), earlier_seconds.into());
            ((user, queue, unproven), Balance { departed, earlier, arrived, ended, moved_out })
        };
        Self {
            began_ms: stored.began_ms,
            open_start_ms: stored.open_start_ms,
            open: stored.open.into_iter().map(restored).collect(),
            closed: Periods::restored(stored.tiers),
        }
    }
}

impl Balance {
    fn row(&self, (user, queue, unproven): Account, seconds: &Resources) -> UsageRow {
        let Self { arrived, ended, moved_out, .. } = *self;
        UsageRow { user, queue, seconds: seconds.into(), arrived, ended, moved_out, unproven }
    }
}

pub(super) type AccountRef<'a> = (&'a str, &'a str, bool);
type UsedByAccount<'a> = BTreeMap<AccountRef<'a>, Resources>;

pub(super) fn account_of(application: &Application) -> AccountRef<'_> {
    (&application.user, application.queue.as_str(), application.proof == Proof::Claimed)
}

fn owned((user, queue, unproven): AccountRef) -> Account {
    (user.to_owned(), queue.to_owned(), unproven)
}

fn used_by_account<'a>(live: &[&'a Application], now: ClusterTime) -> UsedByAccount<'a> {
    let mut used = UsedByAccount::new();
    for application in live {
        let seconds = application.resource_seconds(now);
        if !seconds.is_zero() {
            *used.entry(account_of(application)).or_default() += &seconds;
        }
    }
    used
}

fn opening_balances(used: &UsedByAccount) -> OrdMap<Account, Balance> {
    let opening = |(account, seconds): (&AccountRef, &Resources)| {
        let balance = Balance { earlier: seconds.clone(), ..Balance::default() };
        (owned(*account), balance)
    };
    used.iter().map(opening).collect()
}
