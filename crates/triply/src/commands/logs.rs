//! `triply logs`: what an application's containers have written.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tonic::{Code, Status};
use triply_failover::Failover;
use triply_proto::v1::{ApplicationId, ContainerId, GetApplicationRequest, NodeAddresses, NodeId};

use crate::logs::{self, Log, LogKey, Offsets, Search, Selection, Source, Stream, Viewer};
use crate::{Global, Usage, output};

const NODES_AT_ONCE: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    /// The application's id
    #[arg(value_name = "APP")]
    id: ApplicationId,
    /// Only this container; may be repeated
    #[arg(long = "container", value_name = "ID")]
    containers: Vec<ContainerId>,
    /// Only the file with this name, such as stderr; may be repeated
    #[arg(long = "file", value_name = "NAME")]
    files: Vec<String>,
    /// Only the last N lines of each file
    #[arg(long, value_name = "N")]
    tail: Option<u64>,
    /// Go on printing until the application ends
    #[arg(short, long)]
    follow: bool,
    /// Read only this folder or hdfs: URL of uploaded logs, which needs no cluster
    #[arg(long, value_name = "URL", conflicts_with = "follow")]
    archive: Option<String>,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        self.check(global)?;
        let (id, selection) =
            (self.id, Selection { containers: self.containers, files: self.files });
        let (listing, live) = match self.archive {
            Some(archive) => (Listing::archived(archive, id, &selection).await?, None),
            None => {
                let cluster = global.connect()?;
                let (listing, is_over) = Listing::find(&cluster, id, &selection).await?;
                (listing, Some(cluster).filter(|_| !is_over))
            }
        };
        if global.json {
            let mut collector = Collector::default();
            listing.show(self.tail, &mut collector).await?;
            output::json(&collector.into_json())?;
            return listing.check_complete(&selection);
        }
        let one_file = selection.containers.len() == 1 && selection.files.len() == 1;
        let mut printer = Printer { stream: Stream::stdout(), headings: !one_file, current: None };
        let offsets = listing.show(self.tail, &mut printer).await?;
        if let Some(cluster) = live.filter(|_| self.follow) {
            return logs::follow(&cluster, id, &selection, offsets, &mut printer).await.map(drop);
        }
        listing.check_complete(&selection)
    }

    fn check(&self, global: &Global) -> Result<(), Usage> {
        if self.follow && global.json {
            return Err(Usage("--json prints one value, so it cannot --follow".into()));
        }
        match self.containers.iter().find(|container| container.application() != self.id) {
            Some(stranger) => Err(Usage(format!("{stranger} is no container of {}", self.id))),
            None => Ok(()),
        }
    }
}

/// The chosen logs of every node that answered.
#[derive(Default)]
struct Listing {
    sources: Vec<(Source, Vec<Log>)>,
    /// Each node that did not, and why.
    unread: BTreeMap<NodeId, String>,
}

impl Listing {
    /// Also says whether the application is over.
    async fn find(
        cluster: &Failover,
        id: ApplicationId,
        selection: &Selection,
    ) -> anyhow::Result<(Self, bool)> {
        let answer = match cluster
            .call(GetApplicationRequest { id, detailed: true, ..Default::default() })
            .await
        {
            Err(status) if status.code() == Code::NotFound => {
                bail!("{}; if its logs were uploaded, --archive reads them", status.message())
            }
            answer => answer?,
        };
        let mut listing = Self::gather(cluster, id, &answer.nodes, selection).await;
        let is_over = answer.application.state().is_final();
        for archive in answer.log_archives.into_iter().filter(|_| is_over) {
            let except: Vec<_> = listing.nodes_with_logs().collect();
            let has_chosen =
                !selection.containers.is_empty() && listing.missing(selection).is_none();
            if has_chosen || except.len() >= answer.nodes.len() {
                break;
            }
            let owner = Some(answer.application.user.clone());
            let search =
                Search { archive, application: id, owner, selection: selection.clone(), except };
            if let Err(error) = listing.add_archived(search).await {
                output::note(format!("{error:#}"));
            }
        }
        Ok((listing, is_over))
    }

    async fn archived(
        archive: String,
        id: ApplicationId,
        selection: &Selection,
    ) -> anyhow::Result<Self> {
        let (mut listing, selection) = (Self::default(), selection.clone());
        listing
            .add_archived(Search {
                archive,
                application: id,
                owner: None,
                selection,
                except: Vec::new(),
            })
            .await?;
        ensure!(!listing.sources.is_empty(), "the archive has no logs of {id} that you may read");
        Ok(listing)
    }

    async fn add_archived(&mut self, search: Search) -> anyhow::Result<()> {
        for unpacked in search.run().await? {
            self.unread.remove(&unpacked.node);
            let logs = unpacked.logs.clone();
            self.sources.push((Source::Archive(unpacked), logs));
        }
        Ok(())
    }

    fn nodes_with_logs(&self) -> impl Iterator<Item = NodeId> {
        self.sources.iter().filter_map(|(_, logs)| Some(logs.first()?.node.clone()))
    }

    fn missing<'a>(&self, selection: &'a Selection) -> Option<&'a ContainerId> {
        selection.containers.iter().find(|id| self.logs().all(|(_, log)| log.container != **id))
    }

    async fn gather(
        cluster: &Failover,
        id: ApplicationId,
        nodes: &[NodeAddresses],
        selection: &Selection,
    ) -> Self {
        let list = async |node| {
            let source = Source::new(cluster, node)?;
            let logs = source.list(id, selection).await?;
            Ok::<_, Status>((source, logs))
        };
        let answers: Vec<_> = stream::iter(nodes).map(list).buffered(NODES_AT_ONCE).collect().await;
        let mut listing = Self::default();
        for (node, answer) in nodes.iter().zip(answers) {
            match answer {
                Ok(found) => listing.sources.push(found),
                Err(status) => _ = listing.unread.insert(node.id.clone(), status.message().into()),
            }
        }
        listing
    }

    fn logs(&self) -> impl Iterator<Item = (&Source, &Log)> {
        self.sources.iter().flat_map(|(source, logs)| logs.iter().map(move |log| (source, log)))
    }

    async fn show(&self, tail: Option<u64>, viewer: &mut impl Viewer) -> anyhow::Result<Offsets> {
        let mut logs: Vec<_> = self.logs().collect();
        logs.sort_by_cached_key(|(_, log)| log.key());
        let mut offsets = Offsets::new();
        for (source, log) in logs {
            let mut offset = match tail {
                Some(lines) => source.tail_offset(log, lines).await?,
                None => 0,
            };
            while let data = source.read(log, offset..log.size).await?
                && !data.is_empty()
            {
                viewer.output(log, &data)?;
                offset += data.len() as u64;
            }
            offsets.insert(log.key(), offset);
        }
        Ok(offsets)
    }

    /// Missing logs are never passed over in silence.
    fn check_complete(&self, selection: &Selection) -> anyhow::Result<()> {
        let missing = self.missing(selection);
        if !self.unread.is_empty() && (selection.containers.is_empty() || missing.is_some()) {
            let lines: String =
                self.unread.iter().map(|(node, why)| format!("\n{node}: {why}")).collect();
            bail!("the logs on these nodes could not be read:{lines}");
        }
        if let Some(container) = missing {
            bail!("{container} has no such logs; `triply app status` lists the containers");
        }
        if self.logs().next().is_none() {
            output::note("no such logs: no container has written them, or they have been removed");
        }
        Ok(())
    }
}

struct Printer {
    stream: Stream,
    headings: bool,
    current: Option<LogKey>,
}

impl Viewer for Printer {
    fn output(&mut self, log: &Log, bytes: &[u8]) -> anyhow::Result<()> {
        if self.headings && self.current.replace(log.key()) != Some(log.key()) {
            self.stream.end_line()?;
            let Log { container, name, node, .. } = log;
            output::line(output::one_line(&format!("==> {container} on {node}: {name} <==")))?;
        }
        self.stream.write(log, bytes)
    }
}

#[derive(Default)]
struct Collector(Vec<(Log, Vec<u8>)>);

impl Collector {
    fn into_json(self) -> Vec<Value> {
        let entry = |(log, bytes): (Log, Vec<u8>)| {
            let text = String::from_utf8_lossy(&bytes);
            json!({ "container": log.container, "node": log.node, "file": log.name, "text": text })
        };
        self.0.into_iter().map(entry).collect()
    }
}

impl Viewer for Collector {
    fn output(&mut self, log: &Log, bytes: &[u8]) -> anyhow::Result<()> {
        match self.0.last_mut() {
            Some((last, text)) if last.key() == log.key() => text.extend(bytes),
            _ => self.0.push((log.clone(), bytes.to_vec())),
        }
        Ok(())
    }
}
