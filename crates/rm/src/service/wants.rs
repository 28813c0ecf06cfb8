//! What an application still asks for, as its report shows it.

use triply_model::Resources;
use triply_model::limits::PAGE_ITEMS;
use triply_proto::store::{DemandKey, LocationRequest};
use triply_proto::v1::{self, OpenAsk, PartitionUse, Wants};
use triply_state::{ANYWHERE, Application, Demand};

/// That of Hadoop's `AM_CONTAINER_PRIORITY`.
const MASTER_PRIORITY: i32 = 0;

type Part = fn(&mut PartitionUse) -> &mut v1::Resources;

pub(super) fn wants(application: &Application) -> Wants {
    let mut wants = Wants::default();
    // One that holds nothing still shows where it would run.
    wants.partitions.insert(application.partition.to_string(), PartitionUse::default());
    let mut add = |label: &str, amount: &Resources, part: Part| {
        *part(wants.partitions.entry(label.to_owned()).or_default()) +=
            &v1::Resources::from(amount);
    };
    for (label, held) in application.held.iter() {
        add(label, held, |each| &mut each.allocated);
    }
    for (_, demand) in application.demands() {
        add(&demand.partition, &demand.size.times(demand.count().into()), |each| &mut each.pending);
    }
    let (label, size) = (&application.master_partition, &application.master_size);
    if application.wants_master() {
        add(label, size, |each| &mut each.pending);
    } else if application.attempt.master.is_some() {
        add(label, size, |each| &mut each.master);
    }

    let master = application.wants_master().then(|| OpenAsk {
        priority: MASTER_PRIORITY,
        request_id: -1,
        location: ANYWHERE.to_owned(),
        size: size.into(),
        count: 1,
        strict: false,
        partition: label.to_string(),
    });
    let demands = || application.demands().filter(|(_, demand)| demand.growth.is_none());
    let totals = demands().map(|(key, demand)| ask(key, demand, ANYWHERE, &demand.anywhere));
    let places = demands().flat_map(|(key, demand)| {
        demand.places.iter().map(move |(place, request)| ask(key, demand, place, request))
    });
    wants.asks = master.into_iter().chain(totals).chain(places).take(PAGE_ITEMS as usize).collect();
    let blacklist = application.session.iter().flat_map(|session| &session.blacklist);
    wants.blacklist = blacklist.take(PAGE_ITEMS as usize).cloned().collect();
    wants
}

fn ask(key: &DemandKey, demand: &Demand, location: &str, request: &LocationRequest) -> OpenAsk {
    OpenAsk {
        priority: key.priority,
        request_id: key.request_id,
        location: location.to_owned(),
        size: (&demand.size).into(),
        count: request.count,
        strict: request.strict,
        partition: demand.partition.to_string(),
    }
}
