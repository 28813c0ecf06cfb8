//! A master's requests to update containers, and the errors that Hadoop's `RMServerUtils` gives.

use triply_hadoop::proto::yarn::{
    ContainerUpdateType, UpdateContainerError, UpdateContainerRequest,
};
use triply_hadoop::records::{Units, int};
use triply_proto::v1::{RefusedResize, Resize, ResizeRefusal};

use super::Answer;

const OUT_OF_RANGE: &str = "RESOURCE_OUTSIDE_ALLOWED_RANGE";
const NO_DEMOTION: &str = "Triply has no opportunistic containers, so none can be demoted";
const NOT_YET: &str = "resizing needs feature level 2; upgrade every replica";
/// Hadoop's version of a container that it does not know.
const NO_VERSION: i32 = -1;

#[derive(Default)]
pub struct Updates {
    /// Those that became resizes, in order.
    passed_on: Vec<UpdateContainerRequest>,
    errors: Vec<UpdateContainerError>,
}

impl Updates {
    /// Also returns the resizes among them.
    pub fn sort(
        requests: Vec<UpdateContainerRequest>,
        may_resize: bool,
        units: &Units,
    ) -> Answer<(Self, Vec<Resize>)> {
        let (mut updates, mut resizes) = (Self::default(), Vec::new());
        for request in requests {
            let size = request
                .capability
                .as_ref()
                .filter(|size| size.memory >= 0 && size.virtual_cores >= 0);
            let reason = match (request.update_type(), size) {
                // Every container is guaranteed already, and for one that is, Hadoop does nothing.
                (ContainerUpdateType::PromoteExecutionType, _) => continue,
                (ContainerUpdateType::DemoteExecutionType, _) => NO_DEMOTION,
                (_, None) => OUT_OF_RANGE,
                _ if !may_resize => NOT_YET,
                (_, Some(size)) => {
                    let (id, version) =
                        (request.container_id.into(), request.container_version.cast_unsigned());
                    resizes.push(Resize { id, version, size: size.counted_in(units)? });
                    updates.passed_on.push(request);
                    continue;
                }
            };
            updates.errors.push(error(reason, request.container_version, request));
        }
        Ok((updates, resizes))
    }

    pub fn errors(mut self, refused: &[RefusedResize]) -> Vec<UpdateContainerError> {
        for refusal in refused {
            let reason = match refusal.reason() {
                ResizeRefusal::UnknownContainer => "INVALID_CONTAINER_ID",
                ResizeRefusal::WrongVersion => "INCORRECT_CONTAINER_VERSION_ERROR",
                ResizeRefusal::Outstanding => "UPDATE_OUTSTANDING_ERROR",
                ResizeRefusal::OutOfRange => OUT_OF_RANGE,
            };
            let (request, version) = (
                self.passed_on.get(refusal.index as usize),
                refusal.version.map_or(NO_VERSION, int),
            );
            self.errors.extend(request.map(|request| error(reason, version, request.clone())));
        }
        self.errors
    }
}

fn error(
    reason: &str,
    version: i32,
    update_request: UpdateContainerRequest,
) -> UpdateContainerError {
    UpdateContainerError {
        reason: reason.to_owned(),
        update_request,
        current_container_version: version,
    }
}
