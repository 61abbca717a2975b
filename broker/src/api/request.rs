//! How a handler opens a request and reads its common fields.

use tonic::{Request, Response, Status};
use towline_common::model::Invalid;

use crate::{agents::sessions::Sessions, auth::Caller, state::State};

pub(super) type Reply<T> = Result<Response<T>, Status>;

pub(super) fn reply<T>(message: T) -> Reply<T> {
    Ok(Response::new(message))
}

/// Splits a request into its message and what `server` found out about its sender.
pub(super) fn with_sender<Sender: Clone + Send + Sync + 'static, M>(
    request: Request<M>,
) -> Result<(Sender, M), Status> {
    let (_, mut extensions, message) = request.into_parts();
    let sender = extensions
        .remove()
        .ok_or_else(|| Status::internal("the request was not authenticated"))?;
    Ok((sender, message))
}

/// Splits a call whose token and role `server` has checked, and checks only that the token still
/// holds: the body may come long after the headers, and after a revocation.
pub(super) fn authenticated<M>(state: &State, request: Request<M>) -> Result<(Caller, M), Status> {
    let (caller, message): (Caller, _) = with_sender(request)?;
    caller.check_still_valid(&state.fleet())?;
    Ok((caller, message))
}

/// [`authenticated`], for a call that shows states, which must not be green where they are stale.
pub(super) fn authenticated_for_status<M>(
    state: &State,
    sessions: &Sessions,
    request: Request<M>,
) -> Result<(Caller, M), Status> {
    sessions.check_status_is_fresh()?;
    authenticated(state, request)
}

/// Parses a field that is empty when it is not given.
pub(super) fn optional<T, E>(
    text: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, E> {
    if text.is_empty() {
        return Ok(None);
    }
    parse(text).map(Some)
}

/// One for each of a request's `items`.
pub(super) fn expected_versions(
    mut given: Vec<String>,
    items: usize,
) -> Result<Vec<String>, Invalid> {
    if !given.is_empty() && given.len() != items {
        let problem = format!(
            "there are {} for {items} items; give one for each, in their order, or none",
            given.len()
        );
        return Err(Invalid::new("expectedVersions", problem));
    }
    given.resize(items, String::new());
    Ok(given)
}
