//! Decides whether a caller may reach a cluster. It is asked again for as long as a request stays
//! open.

use std::time::Duration;

use http::{HeaderMap, StatusCode, header::AUTHORIZATION};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use towline_common::runtime::net::tunnel::{Destination, Failure, Subject};

use crate::{
    auth::Caller,
    fleet::{Fleet, records::Key},
    state::State,
};

/// The least time between two checks of one request, so that a busy fleet does not keep thousands
/// of watches awake.
const MIN_RECHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Splits the authorization header into "Bearer TOKEN" and the mark that may name the destination.
pub(super) fn credential(headers: &HeaderMap) -> Result<(&str, &str), Failure> {
    let header = headers.get(AUTHORIZATION);
    let Some(value) = header.and_then(|value| value.to_str().ok()) else {
        let message = "this request needs the header \"Authorization: Bearer TOKEN\"";
        return Err(Failure::new(StatusCode::UNAUTHORIZED, message));
    };
    Ok(Destination::unmark(value))
}

/// A caller, and the cluster as its workspace knows it.
#[derive(Clone)]
pub(super) struct Access {
    caller: Caller,
    pub(super) cluster: Key,
}

impl Access {
    pub(super) fn grant(
        fleet: &Fleet,
        caller: Caller,
        destination: Destination,
    ) -> Result<Self, Failure> {
        let cluster = Key {
            workspace: caller
                .workspace(fleet, &destination.workspace)
                .map_err(Status::from)?,
            name: destination.cluster,
        };
        let access = Self { caller, cluster };
        access.check(fleet)?;
        Ok(access)
    }

    fn check(&self, fleet: &Fleet) -> Result<(), Failure> {
        self.caller.check_still_valid(fleet).map_err(Status::from)?;
        let record = fleet.cluster(&self.cluster).map_err(Status::from)?;
        let problem = match &record.share {
            Some(_) if record.removing => "is no longer shared with this workspace",
            Some(share) if !share.accepted => {
                "is on offer; accept it with `towline cluster accept`"
            }
            _ => return Ok(()),
        };
        Err(Failure::forbidden(format!(
            "cluster {:?} {problem}",
            self.cluster.name
        )))
    }

    /// On a shared cluster the workspace is the guest's, so that the owner's role bindings do not
    /// count for it.
    pub(super) fn subject(&self) -> Subject {
        Subject {
            workspace: self.cluster.workspace.clone(),
            user: self.caller.user.clone(),
            role: self.caller.role,
        }
    }

    /// Waits until the token is revoked or expires, the share ends, or the broker stops.
    pub(super) async fn lapsed(&self, state: &State, stop: &CancellationToken) -> Failure {
        let watch = async {
            let mut commits = state.subscribe();
            loop {
                let fleet = commits.borrow_and_update().clone();
                if let Err(failure) = self.check(&fleet) {
                    return Some(failure);
                }
                drop(fleet);
                tokio::time::sleep(MIN_RECHECK_INTERVAL).await;
                let lifetime = self.caller.until_expiry();
                if let Ok(Err(_)) = tokio::time::timeout(lifetime, commits.changed()).await {
                    return None;
                }
            }
        };
        let failure = stop.run_until_cancelled(watch).await.flatten();
        failure.unwrap_or_else(|| Failure::unavailable("the broker is stopping"))
    }
}
