//! The tokens that the leader gets as a user's proxy: Hadoop's system credentials.
//!
//! A node with Kerberos says in each heartbeat which it holds, and is sent those that differ.

use std::time::Duration;

use tokio::time::timeout;
use triply_proto::v1::{ApplicationId, HeartbeatRequest, HeartbeatResponse, SystemTokens};

use crate::ledger::{Application, Ledger, Stage};
use crate::node::Node;

/// Enough for an election. After it, a fetch makes do with the tokens at hand.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

impl Node {
    pub fn list_system_tokens(&self, request: &mut HeartbeatRequest) {
        if self.kerberos().is_none() {
            return;
        }
        let held = |application: &Application| SystemTokens {
            application: application.id,
            version: application.archiving.system_version.unwrap_or(0),
            ..SystemTokens::default()
        };
        request.system_tokens = self.read(|ledger| {
            ledger
                .unsettled_applications()
                .filter(|it| it.stage() != Stage::Retired)
                .map(held)
                .collect()
        });
    }

    /// `report` is what the call had reported.
    pub fn take_system_tokens(&self, report: &HeartbeatRequest, answer: &HeartbeatResponse) {
        if self.kerberos().is_none() {
            return;
        }
        self.update(|ledger| {
            for SystemTokens { application, version, credentials } in &answer.system_tokens {
                if ledger.application(*application).is_some_and(|it| it.stage() != Stage::Retired) {
                    ledger.change_archiving(*application, |archiving| {
                        archiving.system_tokens = credentials.to_vec().into();
                        archiving.system_version = Some(*version);
                    });
                }
            }
            for reported in &report.applications {
                if is_unasked(ledger, reported.id) {
                    ledger.change_archiving(reported.id, |it| it.system_version = Some(0));
                }
            }
        });
    }

    /// The credentials file for a fetch whose launch brought `credentials`.
    pub async fn tokens_for_fetch(&self, id: ApplicationId, credentials: &[u8]) -> Vec<u8> {
        if self.kerberos().is_some() {
            // An application's first container here may bring tokens that have long expired.
            timeout(FIRST_ANSWER_TIMEOUT, self.until(|ledger| !is_unasked(ledger, id))).await.ok();
        }
        let archiving = self.read(|ledger| Some(ledger.application(id)?.archiving.clone()));
        archiving.unwrap_or_default().tokens(credentials)
    }
}

fn is_unasked(ledger: &Ledger, id: ApplicationId) -> bool {
    ledger.application(id).is_some_and(|it| it.archiving.system_version.is_none())
}
