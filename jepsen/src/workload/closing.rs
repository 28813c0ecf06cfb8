//! After the faults: lets the work finish, and writes down what the cluster is left with.

use anyhow::Context;
use triply_proto::v1::*;

use super::Workload;
use super::clients::PROBE;
use crate::bed::Bed;
use crate::history::Fact;

impl Workload {
    pub fn close(&self, bed: &mut Bed) -> anyhow::Result<()> {
        let shared = &*self.shared;
        shared.closing.cancel();
        self.clients.close();
        let mut leftovers = Vec::new();
        let drained = bed.wait_until("the clients to finish", |_| {
            leftovers = shared.actors.lock().leftovers();
            Ok(self.clients.is_empty() && leftovers.is_empty())
        });
        let census = self.runtime.block_on(self.applications(&[]))?;
        let census = census.iter().map(|report| (report.id, report.state().is_final()));
        shared.history.record(Fact::Census(census.collect()));
        // The last swap of the queues is judged by what is read after it.
        let mut link = shared.link(&shared.admin);
        bed.wait_until("the queues", |_| Ok(self.runtime.block_on(link.read_queues()).is_some()))?;

        let emptied = drained.and_then(|()| {
            bed.wait_until("the cluster to be empty", |bed| {
                leftovers = [self.runtime.block_on(self.leftovers())?, bed.strays()].concat();
                Ok(leftovers.is_empty())
            })
        });
        shared.history.record(Fact::Leftovers(leftovers));
        emptied.and_then(|()| self.collect_digests(bed))
    }

    fn collect_digests(&self, bed: &mut Bed) -> anyhow::Result<()> {
        let (survey, mut index) = (&self.shared.survey, None);
        bed.wait_until("every replica's digest", |_| {
            index = index.or_else(|| self.runtime.block_on(survey.checkpoint()));
            Ok(index.is_some_and(|index| self.runtime.block_on(survey.all_reach(index))))
        })
    }

    async fn leftovers(&self) -> anyhow::Result<Vec<String>> {
        let mut leftovers = Vec::new();
        for report in
            self.applications(&[ApplicationState::Accepted, ApplicationState::Running]).await?
        {
            leftovers.push(format!(
                "{} is still {}: {}",
                report.id,
                report.state(),
                report.diagnostics
            ));
            // Nothing else would end a probe whose submission landed after its kill.
            if report.name == PROBE {
                self.shared.link(&self.shared.admin).kill(report.id).await;
            }
        }
        let cluster = self.shared.retrying.call(GetClusterRequest::default()).await?;
        let GetClusterResponse { allocated, pending, containers, .. } = cluster;
        if containers > 0 || !allocated.is_zero() || !pending.is_zero() {
            leftovers
                .push(format!("{containers} containers hold {allocated}, and {pending} is wanted"));
        }
        Ok(leftovers)
    }

    async fn applications(
        &self,
        states: &[ApplicationState],
    ) -> anyhow::Result<Vec<ApplicationReport>> {
        let states: Vec<_> = states.iter().map(|state| *state as i32).collect();
        let mut found = Vec::new();
        loop {
            let (states, offset) = (states.clone(), found.len() as u32);
            let request =
                ListApplicationsRequest { states, offset, limit: Some(1000), ..Default::default() };
            let page =
                self.shared.retrying.call(request).await.context("cannot list the applications")?;
            if page.applications.is_empty() {
                return Ok(found);
            }
            found.extend(page.applications);
        }
    }
}
