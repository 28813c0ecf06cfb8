//! The node's counters.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use triply_proto::exit_status::INVALID;
use triply_proto::v1::Exit;

#[derive(Default)]
pub struct Metrics {
    pub launched: Counter,
    pub refused: Counter,
    pub fetches: Counter,
    pub log_rolls: Counter,
    pub ended: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    pub fn ended_as(&self, outcome: &'static str) -> u64 {
        self.ended.get(&[("outcome", outcome)]).map_or(0, |counter| counter.get())
    }

    pub fn count_exit(&self, exit: &Exit) {
        let outcome = match exit.status {
            0 => "succeeded",
            INVALID | 1.. => "failed",
            _ => "killed",
        };
        self.ended.get_or_create(&[("outcome", outcome)]).inc();
    }
}
