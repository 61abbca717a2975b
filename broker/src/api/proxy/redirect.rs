//! Keeps a member's redirects on that member. Kubernetes clients follow them with the caller's
//! token attached.

use http::{HeaderValue, Request, StatusCode, header::LOCATION, response::Parts};
use towline_common::runtime::net::tunnel::{Failure, check_request};

/// Puts the cluster's `prefix` before a redirect's path, and refuses a redirect to anything but a
/// path.
pub(super) fn confine(response: &mut Parts, prefix: &str) -> Result<(), Failure> {
    if !response.status.is_redirection() {
        return Ok(());
    }
    let Some(location) = response.headers.get(LOCATION) else {
        return Ok(());
    };
    let Some(confined) = under_prefix(location, prefix) else {
        let message = "the cluster answered with a redirect that leads away from it, which the tunnel does not pass on";
        return Err(Failure::new(StatusCode::BAD_GATEWAY, message));
    };
    response.headers.insert(LOCATION, confined);
    Ok(())
}

/// None unless `location` is a path that the tunnel would take in a request.
fn under_prefix(location: &HeaderValue, prefix: &str) -> Option<HeaderValue> {
    let target = location.to_str().ok()?;
    if !target.starts_with('/') {
        return None;
    }
    let (request, ()) = Request::get(target).body(()).ok()?.into_parts();
    check_request(&request).ok()?;
    HeaderValue::try_from(format!("{prefix}{}", request.uri.path_and_query()?)).ok()
}
