//! Who may act for an application without proving a secret.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use nix::unistd::{Uid, User};
use triply_auth::{UnprovenNames, socket_owner};
use triply_hadoop::trust::{AddedHosts, TrustedHosts};
use triply_net::listener::Peer;

use super::registry::Application;
use crate::config::Config;

pub struct Gate {
    trusted: TrustedHosts,
    /// Without this, every container can read the files itself.
    keeps_users_apart: bool,
    /// Whether a trusted host is taken at its word, as in Hadoop.
    believes_hosts: bool,
}

impl Gate {
    /// This looks up host names, and so blocks.
    pub fn new(config: &Config, added: AddedHosts) -> Self {
        Self {
            trusted: TrustedHosts::resolve(&config.trusted_hosts).with_added(added),
            keeps_users_apart: config.containers.switches_account(),
            believes_hosts: config.unproven_names == UnprovenNames::Believe,
        }
    }

    /// This may wait for a directory server.
    pub fn admit(&self, application: &Application, peer: Peer) -> Result<()> {
        let Application { id, user, secret, folders } = application;
        ensure!(secret.is_empty(), "{id} uses `spark.authenticate`, and this caller does not");
        let is_local = peer.ip().is_loopback() || peer.ip() == peer.local.ip().to_canonical();
        if !is_local {
            ensure!(
                !self.keeps_users_apart || self.believes_hosts,
                "{id} does not authenticate, so nothing shows whose process calls from {}; \
                 set `spark.authenticate=true`",
                peer.ip()
            );
            return self.trusted.admit(peer.ip()).ok().with_context(|| {
                format!(
                    "{id} does not authenticate, and {} is not among this node's `trusted_hosts`; \
                     set `spark.authenticate=true`",
                    peer.ip()
                )
            });
        }
        if !self.keeps_users_apart {
            return Ok(());
        }
        let caller = socket_owner::look_up(peer)?.context("the caller's account is not known")?;
        let owns =
            |folder: &_| std::fs::metadata(folder).is_ok_and(|it| it.uid() == caller.as_raw());
        let is_submitter =
            || User::from_uid(caller).is_ok_and(|it| it.is_some_and(|it| it.name == *user));
        ensure!(
            caller == Uid::effective() || folders.iter().any(owns) || is_submitter(),
            "{id} does not belong to the account with uid {caller}"
        );
        Ok(())
    }
}
