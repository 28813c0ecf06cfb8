//! An application's logs at one moment: what can be read, and what is missing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use futures::{StreamExt, stream};
use tonic::{Code, Status};
use triply_auth::SHARED_ACCOUNT;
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
const MOVED_MEANWHILE: &str = "some were moved to the archive while they were being followed, and \
    may have had more lines; without --follow they are read there";

pub struct Listing {
    selection: Selection,
    found: BTreeMap<NodeId, (Source, Contents)>,
    /// What the nodes in `found` have moved to the archive. It comes before what they still hold.
    moved: BTreeMap<NodeId, (Source, Contents)>,
    /// Each node that gave nothing, and why.
    unread: BTreeMap<NodeId, String>,
    /// Why an archive, or a file in it, could not be read.
    archive_faults: Vec<String>,
    /// Why some of what nodes have moved could not be read there.
    moved_faults: Vec<String>,
    /// A sentence for each other thing that is missing.
    gaps: Vec<String>,
    /// Whether the application had ended.
    pub is_over: bool,
}

/// One log, as one source has it.
#[derive(Clone, Copy)]
struct Part<'a> {
    source: &'a Source,
    log: &'a Log,
}

impl Listing {
    fn new(selection: &Selection, is_over: bool) -> Self {
        Self {
            selection: selection.clone(),
            found: BTreeMap::new(),
            moved: BTreeMap::new(),
            unread: BTreeMap::new(),
            archive_faults: Vec::new(),
            moved_faults: Vec::new(),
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
        Self::gather(cluster, id, selection, true).await
    }

    /// The same, for one who has followed the logs, and so has seen what the nodes have moved.
    pub async fn find_rest(
        cluster: &RpcClient,
        id: ApplicationId,
        selection: &Selection,
    ) -> anyhow::Result<Self> {
        Self::gather(cluster, id, selection, false).await
    }

    async fn gather(
        cluster: &RpcClient,
        id: ApplicationId,
        selection: &Selection,
        with_moved: bool,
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
            "access denied: {}",
            pages::restriction(&answer.application)
        );
        let mut listing = Self::new(selection, answer.application.state().is_final());
        listing.ask_nodes(cluster, &answer).await;
        listing.ask_archives(&answer, with_moved).await;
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
        let (selection, at_hand) = (selection.clone(), BTreeMap::new());
        listing
            .add(Search { archive, application: id, owners: Vec::new(), selection, at_hand }, true)
            .await?;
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
                Ok((source, contents))
                    if !contents.containers.is_empty() || contents.last_roll.is_some() =>
                {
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

    async fn ask_archives(&mut self, answer: &GetApplicationResponse, with_moved: bool) {
        let last_roll = |(node, (_, contents)): (&NodeId, &(_, Contents))| {
            (node.clone(), contents.last_roll.filter(|_| with_moved))
        };
        let at_hand: BTreeMap<_, _> = self.found.iter().map(last_roll).collect();
        let needs_moved = at_hand.values().any(Option::is_some);
        let aggregation = answer.application.log_aggregation();
        let mut owners = vec![answer.application.user.clone()];
        // Nodes may have filed those of a claimed name under their shared account.
        owners.extend(answer.application.unproven.then(|| SHARED_ACCOUNT.to_owned()));
        for archive in &answer.log_archives {
            if !needs_moved && !self.needs_unread_nodes() {
                return;
            }
            let search = Search {
                archive: archive.clone(),
                application: answer.application.id,
                owners: owners.clone(),
                selection: self.selection.clone(),
                at_hand: at_hand.clone(),
            };
            if let Err(error) = self.add(search, aggregation == LogAggregation::Succeeded).await {
                let faults =
                    if needs_moved { &mut self.moved_faults } else { &mut self.archive_faults };
                faults.push(output::describe(&error));
            }
        }
        if self.is_over && !answer.log_archives.is_empty() {
            let remark = match aggregation {
                LogAggregation::Running => "the upload to the archive is not finished",
                _ => "the archive has no readable copy",
            };
            self.archive_faults.push(remark.to_owned());
        }
    }

    /// `is_complete` says that every node has made its last upload, which no file's name shows.
    async fn add(&mut self, search: Search, is_complete: bool) -> anyhow::Result<()> {
        let at_hand: BTreeSet<_> = search.at_hand.keys().cloned().collect();
        for (node, unpacked) in search.run().await? {
            let unpacked = unpacked.map(|it| (it.contents.clone(), Source::Archive(it)));
            match (unpacked, at_hand.contains(&node)) {
                (Ok((contents, source)), true) => _ = self.moved.insert(node, (source, contents)),
                (Err(error), true) => self.moved_faults.push(output::describe(&error)),
                (Ok((contents, source)), false) => {
                    let why = self.unread.remove(&node);
                    if let Some(why) = why.filter(|_| contents.last_roll.is_some() && !is_complete)
                    {
                        self.gaps
                            .push(format!("{node}: {why}; the archive may lack its newest logs"));
                    }
                    self.found.insert(node, (source, contents));
                }
                (Err(error), false) => _ = self.unread.insert(node, output::describe(&error)),
            }
        }
        Ok(())
    }

    /// A node that answers may still have lost some containers' folders.
    fn check_against(&mut self, answer: &GetApplicationResponse) {
        for container in answer.containers.iter().filter(|container| has_run(container)) {
            let ContainerReport { id, node, .. } = container;
            // What has been moved may have expired since.
            let lacks = |(_, contents): &(_, Contents)| {
                !contents.containers.contains_key(id) && contents.last_roll.is_none()
            };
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
        let mut logs: BTreeMap<LogKey, [Option<Part>; 2]> = BTreeMap::new();
        for (place, sources) in [&self.moved, &self.found].into_iter().enumerate() {
            for (source, contents) in sources.values() {
                for log in &contents.logs {
                    logs.entry(log.key()).or_default()[place] = Some(Part { source, log });
                }
            }
        }
        let mut vanished = offsets.keys().filter(|key| !logs.contains_key(*key));
        if self.found.values().all(|(_, contents)| contents.last_roll.is_none()) {
            for (container, name) in vanished {
                self.gaps
                    .push(format!("{name} of {container} went away while it was being followed"));
            }
        } else if vanished.next().is_some() {
            self.gaps.push(MOVED_MEANWHILE.to_owned());
        }
        let mut failed_nodes = BTreeSet::new();
        for [moved, held] in logs.into_values() {
            let Some(Part { log, .. }) = held.or(moved) else { continue };
            let node = &log.node;
            if failed_nodes.contains(node) {
                continue;
            }
            let Err(error) = show_log(moved, held, offsets, tail, viewer).await else { continue };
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
        gaps.extend(self.omissions(&self.found).chain(self.gaps_in_moved()));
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

    /// What is missing of the logs' beginnings. Following the nodes cannot make up for that.
    pub fn gaps_in_moved(&self) -> impl Iterator<Item = String> {
        self.moved_faults.iter().cloned().chain(self.omissions(&self.moved))
    }

    fn omissions(
        &self,
        sources: &BTreeMap<NodeId, (Source, Contents)>,
    ) -> impl Iterator<Item = String> {
        let matter = !self.has_chosen_containers();
        sources.iter().filter(move |_| matter).filter_map(|(node, (_, contents))| {
            Some(format!("{node}: {}", contents.omission.as_ref()?))
        })
    }

    fn logs(&self) -> impl Iterator<Item = &Log> {
        self.found.values().chain(self.moved.values()).flat_map(|(_, contents)| &contents.logs)
    }
}

/// Shows what has been `moved` of a log, and then what is still `held`, to which `offsets` apply.
async fn show_log(
    moved: Option<Part<'_>>,
    held: Option<Part<'_>>,
    offsets: &mut Offsets,
    tail: Option<u64>,
    viewer: &mut impl Viewer,
) -> anyhow::Result<()> {
    let mut starts = [held, moved].map(|part| part.map_or(0, |part| part.log.start));
    if let Some(mut lines) = tail {
        // A newline at the very end begins no line.
        let mut last_byte = 1;
        for (part, start) in [held, moved].into_iter().zip(&mut starts) {
            let Some(Part { source, log }) = part.filter(|it| it.log.start < it.log.size) else {
                continue;
            };
            *start = source.tail_offset(log, log.size - last_byte, &mut lines).await?;
            last_byte = 0;
        }
    }
    let [held_start, mut moved_start] = starts;
    if let Some(part) = moved {
        show_part(part, &mut moved_start, viewer).await?;
    }
    let Some(part) = held else { return Ok(()) };
    let offset = offsets.entry(part.log.key()).or_insert(held_start);
    show_part(part, offset, viewer).await
}

async fn show_part(
    Part { source, log }: Part<'_>,
    offset: &mut u64,
    viewer: &mut impl Viewer,
) -> anyhow::Result<()> {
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
