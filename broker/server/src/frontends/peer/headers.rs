//! The checks that a call on the peer port passes before it is served.

use tailrace_rpc::{CLUSTER_HEADER, PROTOCOL_VERSION, VERSION_HEADER};
use tailrace_types::ClusterId;
use tonic::{Request, Status};

pub fn of_known_version<T>(request: Request<T>) -> Result<T, Status> {
    let version =
        request.metadata().get(VERSION_HEADER).and_then(|value| value.to_str().ok()?.parse::<u16>().ok());
    match version {
        Some(1..=PROTOCOL_VERSION) => Ok(request.into_inner()),
        Some(newer) => Err(Status::failed_precondition(format!(
            "the caller speaks peer protocol {newer}, and this release knows up to {PROTOCOL_VERSION}"
        ))),
        None => Err(Status::invalid_argument(format!("the {VERSION_HEADER} header is missing"))),
    }
}

pub fn of_cluster<T>(ours: Option<ClusterId>, request: Request<T>) -> Result<T, Status> {
    let ours = ours.ok_or_else(|| Status::unavailable("this broker belongs to no cluster yet"))?;
    let theirs = request.metadata().get(CLUSTER_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
    if theirs != Some(ours) {
        return Err(Status::failed_precondition(format!("this broker belongs to another cluster, {ours}")));
    }
    of_known_version(request)
}
