//! Keeps a member's redirects on that member. Kubernetes clients follow them with the caller's token attached.

use http::{HeaderValue, Request, StatusCode, header::LOCATION, response::Parts};
use towline_common::runtime::net::tunnel::{Failure, check_request};

/// Puts the cluster's `prefix` before a redirect's path, and refuses a redirect to anything but a path.
pub(super) fn confine(response: &mut Parts, prefix: &str) -> Result<(), Failure> {
    let Some(location) = response
        .headers
        .get(LOCATION)
        .filter(|_| response.status.is_redirection())
    else {
        return Ok(());
    };
    let confined = || {
        let target = location
            .to_str()
            .ok()
            .filter(|target| target.starts_with('/'))?;
        let (request, ()) = Request::get(target).body(()).ok()?.into_parts();
        check_request(&request).ok()?;
        HeaderValue::try_from(format!("{prefix}{}", request.uri.path_and_query()?)).ok()
    };
    let message = "the cluster answered with a redirect that leads away from it, which the tunnel does not pass on";
    let confined = confined().ok_or_else(|| Failure::new(StatusCode::BAD_GATEWAY, message))?;
    response.headers.insert(LOCATION, confined);
    Ok(())
}
