//! `triply config import`: a site's Hadoop configuration as Triply's files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::json;
use triply_config::import::{ChangedDefault, Fate, Translation, Verdict};

use crate::import::Import;
use crate::output::{self, Table};
use crate::{Global, site};

/// Hadoop needs two ResourceManagers to survive the loss of one; a majority needs three.
const FEWEST_REPLICAS: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// A yarn-site.xml, or a Hadoop configuration folder
    path: PathBuf,
    /// Where to write rm.toml, nm.toml and queues.toml
    #[arg(long, default_value = "triply-imported")]
    dir: PathBuf,
    /// Only say what would become of each key
    #[arg(long)]
    dry_run: bool,
}

impl Args {
    pub fn run(self, global: &Global) -> anyhow::Result<()> {
        let import = Translation::read(&self.path)?;
        let files = Import::new(&import)?;
        let mut written = Vec::new();
        if !self.dry_run {
            files.write(&self.dir)?;
            written.extend(files.files.iter().map(|(name, _)| self.dir.join(name)));
        }
        let keys = |fate| Vec::from_iter(with_fate(&import, fate).map(|verdict| &verdict.key));
        let notes: BTreeMap<_, _> =
            import.verdicts.iter().map(|each| (&each.key, &each.note)).collect();
        let sources: BTreeMap<_, _> =
            import.verdicts.iter().map(|each| (&each.key, each.origin.to_string())).collect();
        let default = |each: &ChangedDefault| {
            (each.key, json!({ "hadoop": each.hadoop, "triply": each.triply }))
        };
        let defaults: BTreeMap<_, _> = import.changed_defaults.iter().map(default).collect();
        let result = json!({
            "used": keys(Fate::Used),
            "unneeded": keys(Fate::Unneeded),
            "unsupported": keys(Fate::Unsupported),
            "notes": notes,
            "sources": sources,
            "defaults": defaults,
            "unread_files": import.unread_files,
            "warnings": import.warnings,
            "files": written,
        });
        global.print(&result, |_| in_words(&import))?;
        import.warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
        if !self.dry_run {
            output::note(next_step(&import, &self.dir));
        }
        Ok(())
    }
}

fn with_fate(import: &Translation, fate: Fate) -> impl Iterator<Item = &Verdict> {
    import.verdicts.iter().filter(move |verdict| verdict.fate == fate)
}

fn in_words(import: &Translation) -> String {
    let mut used = Table::new(["USED", "AS"]);
    with_fate(import, Fate::Used).for_each(|each| _ = used.row([&each.key, &each.note]));
    let mut text = used.to_string();
    for (fate, heading) in [(Fate::Unneeded, "UNNEEDED"), (Fate::Unsupported, "UNSUPPORTED")] {
        let mut by_note = BTreeMap::<_, String>::new();
        for Verdict { key, note, .. } in with_fate(import, fate) {
            *by_note.entry(note).or_default() += &format!("\n  {}", output::one_line(key));
        }
        text.extend(by_note.iter().map(|(note, keys)| format!("\n\n{heading}: {note}{keys}")));
    }
    if !import.changed_defaults.is_empty() {
        text += "\n\nDIFFERENT: the site relies on these defaults of Hadoop's, but in Triply";
    }
    for ChangedDefault { key, hadoop, triply } in &import.changed_defaults {
        text += &format!("\n  {key} = {hadoop}\n    {triply}");
    }
    if !import.unread_files.is_empty() {
        text += "\n\nNOT READ: nothing in these files was imported";
    }
    text.extend(import.unread_files.iter().map(|name| format!("\n  {}", output::one_line(name))));
    text
}

fn next_step(import: &Translation, dir: &Path) -> String {
    let mut hosts = import.settings.replica_hosts.clone();
    hosts.extend((hosts.len()..FEWEST_REPLICAS).map(|index| format!("HOST{}", index + 1)));
    let hosts = site::quoted(hosts.join(",").as_ref());
    let dir = site::quoted(dir);
    format!(
        "Wrote {dir}. To make a folder for each host, with its certificates:\n  \
         triply init --from {dir} --replicas {hosts} --nodes HOSTS\n\
         If jobs use HDFS, then copy core-site.xml and hdfs-site.xml into each hadoop-conf."
    )
}
