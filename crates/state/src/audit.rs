//! A check of everything that must always hold. It is slow, and meant for tests and simulations.

use crate::Cluster;

impl Cluster {
    /// Names the first thing that is wrong, if anything is.
    pub fn audit(&self) -> Result<(), String> {
        // Reading a snapshot adds everything up afresh, so this checks every running sum.
        if Self::decode(&self.encode()).map_err(|cause| cause.to_string())? != *self {
            return Err("the sums and indexes differ from those that the records give".to_owned());
        }
        for container in self.containers() {
            let id = container.id;
            let node = self.node(container.node).filter(|node| node.is_present());
            ensure(node.is_some(), || format!("{id} is on a node that has gone"))?;
            ensure(container.granted_size().fits_in(&container.size, true), || {
                format!("{id} is counted for less than it was granted")
            })?;
            let over =
                self.application(id.application()).is_none_or(|owner| owner.session.is_none());
            ensure(!over || container.stopping.is_some(), || {
                format!("{id} outlives its application")
            })?;
        }
        for application in self.applications() {
            let id = application.id;
            let live = self.live.contains(&id);
            ensure(live != application.is_retired(), || {
                format!("{id} is neither live nor retired")
            })?;
            let is_stopping =
                |lost: &_| self.container(*lost).is_some_and(|each| each.stopping.is_some());
            ensure(application.reported_lost.iter().all(is_stopping), || {
                format!("{id} was told of the loss of a container that is not stopping")
            })?;
            let mut growths = application.demands().filter_map(|(_, each)| each.growth.as_ref());
            let may_grow = |id| self.container(id).is_some_and(|each| each.stopping.is_none());
            ensure(growths.all(|growth| may_grow(growth.container)), || {
                format!("{id} waits to enlarge a container that is over")
            })?;
            let open = application.session.is_some() || application.outcome.is_some();
            ensure(open, || format!("{id} has neither an attempt nor an outcome"))?;
        }
        for node in self.nodes() {
            let id = &node.id;
            let is_aging = self.is_at_level(2) && !node.is_present();
            ensure(node.absent_since.is_some() == is_aging, || format!("{id} has the wrong age"))?;
            let is_barred = self.host_lists.objection_to(node).is_some();
            ensure(!(is_barred && node.is_usable()), || format!("{id} serves, but is barred"))?;
        }
        for queue in self.ended_by_queue.keys() {
            ensure(self.queues.exists(queue.as_str()), || format!("{queue} is gone, but counted"))?;
        }
        let kept = self.settings.finished_applications as usize;
        ensure(self.history.len() <= kept, || "the history is past its limit".to_owned())
    }
}

fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint()) }
}
