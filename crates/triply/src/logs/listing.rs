//! An application's logs at one moment: what can be read, and what is missing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use futures::{StreamExt, stream};
use tonic::{Code, Status};
use triply_client::rpc::RpcClient;
use triply_proto::v1::{
    ApplicationId, ContainerId, ContainerReport, ContainerState, GetApplicationResponse,
    LogAggregation, NodeId,
};

use super::archived::Search;
use super::log::{Contents, Log, LogKey, Offsets, Selection};
use super::source::Source;
use super::viewer::Viewer;
use crate::{output, pages};

const NODES_AT_ONCE: usize = 64;
const NO_LOGS: &str = "it was granted containers, but has no logs of them: the logs have expired \
    or were lost with its disk, unless none of the containers ever started";

pub struct Listing {
    selection: Selection,
    found: BTreeMap<NodeId, (Source, Contents)>,
    /// Each node that gave nothing, and why.
    unread: BTreeMap<NodeId, String>,
    /// Why an archive, or a file in it, could not be read.
    archive_faults: Vec<String>,
    /// A sentence for each other thing that is missing.
    gaps: Vec<String>,
    /// Whether the application had ended.
    pub is_over: bool,
}

impl Listing {
    fn new(selection: &Selection, is_over: bool) -> Self {
        Self {
            selection: selection.clone(),
            found: BTreeMap::new(),
            unread: BTreeMap::new(),
            archive_faults: Vec::new(),
            gaps: Vec::new(),
            is_over,
        }
    }

    /// Asks the application's nodes, and then the archive for what they lack.
    pub async fn find(
        cluster: &RpcClient,
        id: ApplicationId,
        selection: &Selection,
    ) -> anyhow::Result<Self> {
        let answer = match pages::details(cluster, id).await {
            Err(status) if status.code() == Code::NotFound => {
                bail!("{}; if its logs were uploaded, --archive reads them", status.message())
            }
            answer => answer?,
        };
        // Every application has an attempt, but only a caller who may view it is told of one.
        ensure!(
            !answer.attempts.is_empty(),
            "access denied: {id} belongs to {}, and its view ACL does not admit you",
            answer.application.user
        );
        let mut listing = Self::new(selection, answer.application.state().is_final());
        listing.ask_nodes(cluster, &answer).await;
        if listing.is_over {
            listing.ask_archives(&answer).await;
        }
        listing.check_against(&answer);
        Ok(listing)
    }

    /// Reads the archive alone.
    pub async fn archived(
        archive: String,
        id: ApplicationId,
        selection: &Selection,
    ) -> anyhow::Result<Self> {
        let mut listing = Self::new(selection, true);
        let (selection, except) = (selection.clone(), BTreeSet::new());
        listing.add(Search { archive, application: id, owner: None, selection, except }).await?;
        ensure!(
            !listing.found.is_empty() || !listing.unread.is_empty(),
            "the archive has no logs of {id} that you may read"
        );
        Ok(listing)
    }

    async fn ask_nodes(&mut self, cluster: &RpcClient, answer: &GetApplicationResponse) {
        let list = async |node| {
            let source = Source::new(cluster, node)?;
            let contents = source.list(answer.application.id, &self.selection).await?;
            Ok::<_, Status>((source, contents))
        };
        let listings: Vec<_> =
            stream::iter(&answer.nodes).map(list).buffered(NODES_AT_ONCE).collect().await;
        let unused = unused_nodes(answer);
        for (node, listed) in answer.nodes.iter().zip(listings) {
            let why = match listed {
                Ok((source, contents)) if !contents.containers.is_empty() => {
                    self.found.insert(node.id.clone(), (source, contents));
                    continue;
                }
                Ok(_) if unused.contains(&node.id) => continue,
                Ok(_) => NO_LOGS.to_owned(),
                Err(status) => status.message().to_owned(),
            };
            self.unread.insert(node.id.clone(), why);
        }
    }

    async fn ask_archives(&mut self, answer: &GetApplicationResponse) {
        for archive in &answer.log_archives {
            if !self.needs_unread_nodes() {
                return;
            }
            let search = Search {
                archive: archive.clone(),
                application: answer.application.id,
                // The logs of an unproven name may be filed under the shared account.
                owner: (!answer.application.unproven).then(|| answer.application.user.clone()),
                selection: self.selection.clone(),
                except: self.found.keys().cloned().collect(),
            };
            if let Err(error) = self.add(search).await {
                self.archive_faults.push(output::describe(&error));
            }
        }
        if !answer.log_archives.is_empty() {
            let remark = match answer.application.log_aggregation() {
                LogAggregation::Running => "the upload to the archive is not finished",
                _ => "the archive has no readable copy",
            };
            self.archive_faults.push(remark.to_owned());
        }
    }

    async fn add(&mut self, search: Search) -> anyhow::Result<()> {
        for (node, unpacked) in search.run().await? {
            match unpacked {
                Ok(unpacked) => {
                    self.unread.remove(&node);
                    let contents = unpacked.contents.clone();
                    self.found.insert(node, (Source::Archive(unpacked), contents));
                }
                Err(error) => _ = self.unread.insert(node, output::describe(&error)),
            }
        }
        Ok(())
    }

    /// A node that answers may still have lost some containers' folders.
    fn check_against(&mut self, answer: &GetApplicationResponse) {
        for container in answer.containers.iter().filter(|container| has_run(container)) {
            let ContainerReport { id, node, .. } = container;
            let lacks = |(_, contents): &(_, Contents)| !contents.containers.contains_key(id);
            if self.selection.includes_container(*id) && self.found.get(&node.id).is_some_and(lacks)
            {
                self.gaps.push(format!("{id} ran on {}, which has no logs of it", node.id));
            }
        }
    }

    fn needs_unread_nodes(&self) -> bool {
        !self.unread.is_empty() && !self.has_chosen_containers()
    }

    /// Whether only some containers are chosen, and those are all at hand. Others do not matter then.
    fn has_chosen_containers(&self) -> bool {
        let is_at_hand = |id: &ContainerId| {
            self.found.values().any(|(_, contents)| contents.containers.contains_key(id))
        };
        let chosen = &self.selection.containers;
        !chosen.is_empty() && chosen.iter().all(is_at_hand)
    }

    /// Shows each log from its place in `offsets`, or else its last `tail` lines, or else all of it.
    pub async fn show(
        &mut self,
        offsets: &mut Offsets,
        tail: Option<u64>,
        viewer: &mut impl Viewer,
    ) -> anyhow::Result<()> {
        let mut logs: BTreeMap<LogKey, (&NodeId, &Source, &Log)> = BTreeMap::new();
        for (node, (source, contents)) in &self.found {
            logs.extend(contents.logs.iter().map(|log| (log.key(), (node, source, log))));
        }
        for (container, name) in offsets.keys().filter(|key| !logs.contains_key(*key)) {
            self.gaps.push(format!("{name} of {container} went away while it was being followed"));
        }
        let mut failed_nodes = BTreeSet::new();
        for (key, (node, source, log)) in logs {
            if failed_nodes.contains(node) {
                continue;
            }
            let offset = offsets.entry(key).or_default();
            let Err(error) = show_log(source, log, offset, tail, viewer).await else { continue };
            let status = error.downcast::<Status>()?;
            if status.code() == Code::Unavailable {
                // Each of its other logs would wait out the same timeout.
                failed_nodes.insert(node);
                self.gaps.push(format!("{node}: {}", status.message()));
            } else {
                self.gaps.push(format!("{} of {}: {}", log.name, log.container, status.message()));
            }
        }
        Ok(())
    }

    /// Fails, and names what is missing, unless every chosen log was shown whole.
    pub fn check_complete(&self, other_gaps: BTreeSet<String>) -> anyhow::Result<()> {
        let mut gaps = Vec::new();
        if self.needs_unread_nodes() {
            gaps.extend(self.unread.iter().map(|(node, why)| format!("{node}: {why}")));
            gaps.extend(self.archive_faults.iter().cloned());
        }
        for (node, (_, contents)) in &self.found {
            if let Some(why) = contents.omission.as_ref().filter(|_| !self.has_chosen_containers())
            {
                gaps.push(format!("{node}: {why}"));
            }
        }
        for (container, omission) in self.found.values().flat_map(|(_, found)| &found.containers) {
            if let Some(why) =
                omission.as_ref().filter(|_| self.selection.includes_container(*container))
            {
                gaps.push(format!("{container}: {why}"));
            }
        }
        gaps.extend(self.gaps.iter().cloned().chain(other_gaps));
        ensure!(gaps.is_empty(), "some logs could not be read:\n{}", gaps.join("\n"));

        for container in &self.selection.containers {
            ensure!(
                self.logs().any(|log| log.container == *container),
                "{container} has no such logs; `triply app status` lists the containers"
            );
        }
        if self.logs().next().is_none() {
            output::note("no such logs: no container has written them");
        }
        Ok(())
    }

    fn logs(&self) -> impl Iterator<Item = &Log> {
        self.found.values().flat_map(|(_, contents)| &contents.logs)
    }
}

async fn show_log(
    source: &Source,
    log: &Log,
    offset: &mut u64,
    tail: Option<u64>,
    viewer: &mut impl Viewer,
) -> anyhow::Result<()> {
    if let Some(lines) = tail {
        *offset = source.tail_offset(log, lines).await?;
    }
    while *offset < log.size {
        let data = source.read(log, *offset..log.size).await?;
        if data.is_empty() {
            bail!(Status::data_loss("it was truncated while it was being read"));
        }
        viewer.output(log, &data)?;
        *offset += data.len() as u64;
    }
    Ok(())
}

/// Whether the container certainly had a process, and so a log folder.
fn has_run(container: &ContainerReport) -> bool {
    container.exit.as_ref().is_some_and(|exit| exit.status >= 0)
}

/// The nodes that have no logs for a good reason: none of their containers has started.
fn unused_nodes(answer: &GetApplicationResponse) -> BTreeSet<&NodeId> {
    let (starting, ended): (Vec<_>, Vec<_>) = (answer.containers.iter())
        .partition(|container| container.state() == ContainerState::Allocated);
    let mut unused: BTreeSet<_> = starting.iter().map(|container| &container.node.id).collect();
    for container in ended {
        unused.remove(&container.node.id);
    }
    unused.extend(&answer.unstarted_nodes);
    unused
}
