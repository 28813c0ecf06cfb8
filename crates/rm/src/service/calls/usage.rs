//! Reporting who used what.

use triply_leader::View;
use triply_model::CallError;
use triply_proto::v1::get_usage_request::{By, Step};
use triply_proto::v1::{Caller, GetUsageRequest, GetUsageResponse, UsagePoint, UsageReport};
use triply_state::history::{DAY_MS, FIVE_MINUTES_MS, GroupBy, HOUR_MS, UsageGroup, UsageQuery};

use crate::service::access::Access;
use crate::service::call::{Call, Place};
use crate::service::clock::now;
use crate::service::handle::Service;
use crate::service::paging::passes;
use crate::service::queue_name::QueueName;
use crate::service::turns::scan;

const ROWS: u32 = 100_000;
/// Each of these rows may have two thousand points.
const ROWS_WITH_POINTS: u32 = 100;
const FILTERS: usize = 100;

impl Call for GetUsageRequest {
    const ACCESS: Access = Access::Person;

    fn place(&self) -> Place {
        Place::Here { stale: self.stale }
    }

    fn validate(&mut self) -> Result<(), CallError> {
        if self.users.len() + self.queues.len() > FILTERS {
            return Err(CallError::invalid(format!("name at most {FILTERS} users and queues")));
        }
        if By::try_from(self.by).is_err() || Step::try_from(self.step).is_err() {
            return Err(CallError::invalid("this version does not know that `by` or `step`"));
        }
        match self.since_ms.zip(self.until_ms) {
            Some((since_ms, until_ms)) if since_ms > until_ms => {
                Err(CallError::invalid("the period ends before it begins; swap its two times"))
            }
            _ => Ok(()),
        }
    }

    async fn serve(
        &self,
        service: &Service,
        caller: &Caller,
    ) -> Result<GetUsageResponse, CallError> {
        if !caller.is_proven() {
            return Err(CallError::denied(
                "usage names users, so it is shown only to a caller whose own name is proven; sign in, or use `triply usage`",
            ));
        }
        let (request, view) = (self.clone(), service.view());
        view.require_level(2, "reporting usage")?;
        scan(caller, move || report(&view, &request)).await
    }
}

fn report(view: &View, request: &GetUsageRequest) -> GetUsageResponse {
    let queues: Vec<_> = request.queues.iter().map(|name| QueueName::resolve(view, name)).collect();
    let includes_queue =
        |queue: &str| passes(&queues, |name| lineage(queue).any(|path| name.means(path)));
    let step_ms = match request.step() {
        Step::None => None,
        Step::FiveMinutes => Some(FIVE_MINUTES_MS),
        Step::Hour => Some(HOUR_MS),
        Step::Day => Some(DAY_MS),
    };
    let most = if step_ms.is_some() { ROWS_WITH_POINTS } else { ROWS };
    let now = now();
    let query = UsageQuery {
        since_ms: request.since_ms.unwrap_or(0),
        until_ms: request.until_ms.filter(|until_ms| *until_ms < now.wall.0),
        by: if request.by() == By::Queue { GroupBy::Queue } else { GroupBy::User },
        users: &request.users,
        includes_queue: (!queues.is_empty()).then_some(&includes_queue),
        step_ms,
        limit: if request.limit == 0 { most } else { request.limit.min(most) } as usize,
    };
    let summary = view.usage(now.wall, view.time(now), &query);
    GetUsageResponse {
        rows: summary.groups.into_iter().map(row).collect(),
        begin_ms: summary.counted_ms.map(|(begin_ms, _)| begin_ms),
        end_ms: summary.counted_ms.map(|(_, end_ms)| end_ms),
        kept_since_ms: summary.kept_since_ms,
        incomplete: summary.is_incomplete,
    }
}

/// The queue itself, and then each of its ancestors.
fn lineage(queue: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(queue), |path| Some(path.rsplit_once('.')?.0))
}

fn row((name, group): (String, UsageGroup)) -> UsageReport {
    let points = group.points.into_iter();
    UsageReport {
        name: if name.is_empty() { "(others)".to_owned() } else { name },
        applications: group.applications,
        unproven: group.unproven,
        seconds: group.seconds.into(),
        points: points
            .map(|((begin_ms, end_ms), seconds)| UsagePoint {
                begin_ms,
                end_ms,
                seconds: seconds.into(),
            })
            .collect(),
    }
}
