//! How much work a plan may do, and how that is shared.
//!
//! A grant pays for an ordinary search. All other work is charged to the application and the user
//! that caused it. Whoever has spent its share is passed over until everyone else has had a turn,
//! which ends a round. A round usually takes one plan, and takes more only if many spend their share.

use std::cell::Cell;

use foldhash::HashMap;

use crate::bounds::TenantId;

/// The work of trying one ask. A look at one node or one place is 1.
pub const VISIT: u64 = 16;
/// The work that each grant pays for.
const FREE_PER_GRANT: u64 = 2 * VISIT;
/// An application's share, beside two looks at each node.
const APPLICATION_SHARE: u64 = 1024 * VISIT;
const SHARES_PER_USER: u64 = 3;
const SHARES_PER_PLAN: u64 = 12;

/// A count of work, which searches add to as they go.
#[derive(Debug, Default)]
pub struct Work(Cell<u64>);

impl Work {
    pub fn add(&self, units: u64) {
        self.0.set(self.0.get() + units);
    }

    pub fn done(&self) -> u64 {
        self.0.get()
    }
}

/// Who has spent its share of the round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spender {
    Application,
    User,
}

/// What has been charged in the present round, in one partition.
#[derive(Clone, Debug, Default)]
pub struct Budget {
    by_application: HashMap<usize, u64>,
    by_user: HashMap<TenantId, u64>,
}

/// The work that one application may cause in one round.
pub fn application_share(nodes: usize) -> u64 {
    APPLICATION_SHARE + 2 * nodes as u64
}

/// A plan starts no visit after this much work in one partition.
pub fn plan_limit(nodes: usize) -> u64 {
    SHARES_PER_PLAN * application_share(nodes)
}

/// The part of a visit's work that its grants do not pay for.
pub fn unpaid(work: u64, grants: usize) -> u64 {
    work.saturating_sub(FREE_PER_GRANT * grants as u64)
}

impl Budget {
    pub fn charge(
        &mut self,
        app: usize,
        user: TenantId,
        work: u64,
        nodes: usize,
    ) -> Option<Spender> {
        let of_application = self.by_application.entry(app).or_default();
        let of_user = self.by_user.entry(user).or_default();
        *of_application += work;
        *of_user += work;
        let share = application_share(nodes);
        if *of_user >= SHARES_PER_USER * share {
            Some(Spender::User)
        } else if *of_application >= share {
            Some(Spender::Application)
        } else {
            None
        }
    }
}
