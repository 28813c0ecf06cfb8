//! Features that Hadoop has off by default, and that Triply does not have. Clients probe for some.

use triply_hadoop::ipc::{Call, Exception};

/// What a ResourceManager without the feature throws, or else that Triply lacks the method.
pub(super) fn refusal(call: &Call) -> Exception {
    match call.method.as_str() {
        "getResourceProfiles" | "getResourceProfile" => Exception::new(
            Exception::FEATURE_OFF,
            "Resource profile is not enabled; ask for amounts of resources instead",
        ),
        "getNewReservation" | "submitReservation" | "updateReservation" | "deleteReservation"
        | "listReservations" => {
            Exception::yarn("Reservation is not enabled: Triply has no ReservationSystem")
        }
        "deregisterSubCluster"
        | "saveFederationQueuePolicy"
        | "batchSaveFederationQueuePolicies"
        | "listFederationQueuePolicies"
        | "deleteFederationApplication"
        | "getFederationSubClusters"
        | "deleteFederationPoliciesByQueues" => Exception::yarn(format!(
            "It is not allowed to call the RM's {}, which is for a federation's Router",
            call.method
        )),
        "transitionToObserver" => Exception::new(
            Exception::TRANSITION_FAILED,
            "Does not support transition to Observer; every replica already answers reads",
        ),
        _ => call.unsupported(),
    }
}
