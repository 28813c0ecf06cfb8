//! One container's resources: fetching them, and keeping them in the cache while it needs them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use triply_proto::v1::{ContainerId, Launch};

use crate::account::Account;
use crate::cache::Entry;
use crate::launch::Workspace;
use crate::ledger::Application;
use crate::localize::{Localizer, cache_names};
use crate::node::Node;

pub struct ContainerFiles {
    node: Arc<Node>,
    id: ContainerId,
    user: String,
    pub account_name: String,
    cache_owner: String,
    /// By their names in the cache. The ledger has the same names, for the node's next process.
    held: Mutex<BTreeMap<String, Arc<Entry>>>,
}

impl ContainerFiles {
    pub fn hold(
        node: Arc<Node>,
        id: ContainerId,
        application: &Application,
        names: Vec<String>,
    ) -> Self {
        let held = names.into_iter().map(|name| (name.clone(), node.cache.hold(&name))).collect();
        Self {
            node,
            id,
            user: application.user.clone(),
            account_name: application.account_name().to_owned(),
            cache_owner: application.cache_owner(),
            held: Mutex::new(held),
        }
    }

    /// Makes the container's folders, and gives the links that its working folder needs.
    pub async fn fetch(&self, launch: &Launch) -> Result<(Workspace, Vec<(String, PathBuf)>)> {
        let (id, user, account_name) = (self.id, self.user.clone(), self.account_name.clone());
        let make = move |node: &Node| {
            let account = Account::for_user(&account_name, &node.config.containers)?;
            Workspace::make(node, id, user, account)
        };
        let workspace = self.node.blocking(make).await?;
        let localizer = Localizer {
            node: &self.node,
            application: self.id.application(),
            user: &self.user,
            account: &workspace.account,
        };
        let hold = |name: String| {
            let entry = self.node.cache.hold(&name);
            (name, entry)
        };
        let entries: Vec<_> = self.names_in(launch).into_iter().map(hold).collect();
        let links = localizer.localize(launch, &entries).await?;
        // Held only on success, or a failed fetch would pin them for as long as the container runs.
        self.change_held(|held| held.extend(entries));
        Ok((workspace, links))
    }

    /// Lets go of what only earlier launches needed, now that `launch` takes their place.
    pub fn release_unused(&self, launch: &Launch) {
        let mut needed = BTreeSet::from_iter(self.names_in(launch));
        self.node.read(|ledger| {
            let Some(container) = ledger.container(self.id) else { return };
            needed.extend(container.runs.fallback.iter().flat_map(|it| self.names_in(&it.launch)));
            let added =
                container.added.iter().map(|(name, it)| (name.clone(), it.resource.clone()));
            needed
                .extend(self.names_in(&Launch { resources: added.collect(), ..Launch::default() }));
        });
        self.change_held(|held| held.retain(|name, _| needed.contains(name)));
    }

    /// `change` either adds entries or removes some.
    fn change_held(&self, change: impl FnOnce(&mut BTreeMap<String, Arc<Entry>>)) {
        let mut held = self.held.lock();
        let count = held.len();
        change(&mut held);
        if held.len() != count {
            let names = held.keys().cloned().collect();
            self.node.update(|ledger| ledger.change_live(self.id, |it| it.cached = names));
        }
    }

    fn names_in(&self, launch: &Launch) -> Vec<String> {
        cache_names(launch, self.id.application(), &self.cache_owner)
    }
}
