//! What a node refuses in a launch, before it takes anything on.

use std::collections::BTreeSet;
use std::path::{Component, Path};

use anyhow::{bail, ensure};
use prost::Message;
use triply_hadoop::credentials::Credentials;
use triply_proto::limits::LAUNCH_BYTES;
use triply_proto::v1::Launch;

use crate::node::Node;
use crate::script::is_variable_name;

const NAME_BYTES: usize = 1024;

/// Hadoop's clients get an exception of its own for this.
#[derive(Debug, thiserror::Error)]
#[error("The auxService:{0} does not exist on this node")]
pub struct NoSuchService(String);

pub fn check_size(launch: &Launch) -> anyhow::Result<()> {
    let size = launch.encoded_len();
    ensure!(size <= LAUNCH_BYTES, "its launch takes {size} bytes, and the limit is {LAUNCH_BYTES}");
    Ok(())
}

pub fn check_launch(node: &Node, launch: &Launch) -> anyhow::Result<()> {
    Credentials::parse(&launch.credentials)?;
    if let Some(name) = launch.environment.keys().find(|name| !is_variable_name(name)) {
        bail!("{name:?} cannot name a variable; use letters, digits and `_`");
    }
    if let Some(name) = launch.service_data.keys().find(|name| !node.services.has(name)) {
        bail!(NoSuchService(name.clone()));
    }
    check_links(launch.resources.keys())
}

/// A link that lay beyond another would be made inside the cache.
pub fn check_links<'a>(names: impl Iterator<Item = &'a String>) -> anyhow::Result<()> {
    let mut links = BTreeSet::new();
    for name in names {
        ensure!(name.len() <= NAME_BYTES, "a resource's name takes over {NAME_BYTES} bytes");
        let link = Path::new(name.trim_start_matches("./"));
        let stays_inside = link.components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(
            stays_inside && link.file_name().is_some(),
            "the resource name {link:?} must be a path within the working folder"
        );
        links.insert(link);
    }
    // Paths sort part by part, so what lies inside one comes straight after it.
    let mut neighbours = links.iter().zip(links.iter().skip(1));
    if let Some((outer, link)) = neighbours.find(|(outer, link)| link.starts_with(outer)) {
        bail!("the resource {link:?} would lie inside the resource {outer:?}");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::check_links;

    #[test]
    fn links_stay_in_the_working_folder_and_out_of_each_other() {
        let passes = |names: &str| {
            check_links(names.split(',').map(String::from).collect::<Vec<_>>().iter()).is_ok()
        };
        assert!(passes("a.jar,lib/a.jar,lib/b c.jar,./job.xml"));
        for names in ["", ".", "/etc/x", "../x", "a/../../x", "lib,lib/a.jar", "./lib/,lib/a"] {
            assert!(!passes(names), "{names}");
        }
        assert!(!passes("lib,lib-1,lib.jar,lib/a/b"), "other names sort between them as text");
        assert!(!passes(&format!("{}a", "./".repeat(1000))));
        assert!(!passes(&format!("a,a{}", "/".repeat(2000))));
    }
}
