//! Telling the tries of one Hadoop call from different calls.
//!
//! YARN's clients give each try of a call a new, higher id, and nothing else that links them.

use sha2::{Digest, Sha256};
use triply_hadoop::ipc::Call;
use triply_proto::v1::RequestStamp;

/// Each replaces a value, and so yields to the client's later calls of that method on that value.
const WHOLE_CHANGES: [&str; 8] = [
    "moveApplicationAcrossQueues",
    "updateApplicationPriority",
    "updateApplicationTimeouts",
    "refreshClusterMaxPriority",
    "refreshNodesResources",
    "refreshQueues",
    "refreshNodes",
    "updateNodeResource",
];
/// Each changes part of a table, and so yields only to a later call that says the very same.
const PARTIAL_CHANGES: [&str; 4] = [
    "addToClusterNodeLabels",
    "removeFromClusterNodeLabels",
    "mapAttributesToNodes",
    "replaceLabelsOnNodes",
];

pub(super) fn of(call: &Call) -> Option<RequestStamp> {
    let method = call.method.as_str();
    let digest = PARTIAL_CHANGES.contains(&method).then(|| Sha256::digest(&call.body));
    let content = match &digest {
        Some(digest) => &digest[..16],
        None if WHOLE_CHANGES.contains(&method) => &[],
        None => return None,
    };
    let id = [&call.client_id?, method.as_bytes(), content].concat().into();
    Some(RequestStamp { id, sequence: call.id, ..RequestStamp::default() })
}

#[test]
fn changes_to_different_parts_of_a_table_are_not_tries_of_one_call() {
    let id = |method: &str, body: &'static str| {
        let (protocol, method, peer) = (String::new(), method.to_owned(), [127, 0, 0, 1].into());
        let call =
            Call { protocol, method, id: 1, client_id: Some([7; 16]), peer, body: body.into() };
        of(&call).unwrap().id
    };
    assert_ne!(id("addToClusterNodeLabels", "a"), id("addToClusterNodeLabels", "b"));
    assert_eq!(id("addToClusterNodeLabels", "a"), id("addToClusterNodeLabels", "a"));
    assert_eq!(id("updateApplicationPriority", "1"), id("updateApplicationPriority", "2"));
}
