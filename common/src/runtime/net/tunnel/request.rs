//! Which requests may pass, and how they name their caller. Both ends check, so neither depends on
//! the other.

use http::{
    HeaderMap, HeaderName, HeaderValue, Method, StatusCode,
    header::{self, CONNECTION},
    request::Parts,
};

use super::Failure;
use crate::model::{names::Name, states::Role, text::quote};

/// The protocol that a request asks for, or that a response switches to.
pub const UPGRADE: HeaderName = HeaderName::from_static("towline-upgrade");
/// Between brokers: the owner's `WORKSPACE/NAME`.
pub const CLUSTER: HeaderName = HeaderName::from_static("towline-cluster");
const CALLER: [&str; 3] = ["towline-workspace", "towline-user", "towline-role"];

/// Headers that would say who is calling, to the API server or to the agent.
const RESERVED: [&str; 3] = ["impersonate-", "x-remote-", "towline-"];
const MAX_TARGET: usize = 32 << 10;

/// A caller, as the member's RBAC knows it. It is always under `towline:`, whatever the broker
/// sends.
#[derive(Debug, Clone, PartialEq)]
pub struct Subject {
    pub workspace: Name,
    pub user: String,
    pub role: Role,
}

impl Subject {
    pub fn user_name(&self) -> String {
        format!("towline:{}:{}", self.workspace, self.user)
    }

    pub fn group(&self) -> String {
        format!("towline:{}:{}", self.workspace, self.role)
    }

    pub fn put(&self, headers: &mut HeaderMap) -> Result<(), Failure> {
        let values = [&*self.workspace, &*self.user, self.role.as_str()];
        for (name, value) in CALLER.into_iter().zip(values) {
            headers.insert(name, HeaderValue::from_str(value).map_err(|_| no_caller())?);
        }
        Ok(())
    }

    pub fn take(headers: &mut HeaderMap) -> Result<Self, Failure> {
        let [workspace, user, role] =
            CALLER.map(|name| Some(headers.remove(name)?.to_str().ok()?.to_owned()));
        let is_name = |user: &String| {
            !user.is_empty() && user.bytes().all(|c| c.is_ascii_graphic() && c != b':')
        };
        let subject = || {
            Some(Self {
                workspace: Name::label(&workspace?).ok()?,
                user: user.filter(is_name)?,
                role: role?.parse().ok()?,
            })
        };
        subject().ok_or_else(no_caller)
    }
}

fn no_caller() -> Failure {
    Failure::forbidden(
        "the request names no caller, and the agent never acts as itself for the tunnel",
    )
}

fn connection_options(headers: &HeaderMap) -> impl Iterator<Item = HeaderName> {
    let options = headers
        .get_all(CONNECTION)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|c| *c == b','));
    options.filter_map(|option| HeaderName::from_bytes(option.trim_ascii()).ok())
}

fn is_reserved(name: &HeaderName) -> bool {
    RESERVED
        .iter()
        .any(|prefix| name.as_str().starts_with(prefix))
}

/// Refuses a request that could pass for another caller's, or reach anything but the API server.
pub fn check_request(request: &Parts) -> Result<(), Failure> {
    // A proxy further on would drop a header that `Connection` lists, and leave the agent's own
    // identity.
    let sent = request.headers.keys().cloned();
    let listed = connection_options(&request.headers);
    if let Some(name) = sent.chain(listed).find(is_reserved) {
        return Err(Failure::forbidden(format!(
            "the header {} is not allowed: requests through the tunnel always run as the token's own user",
            quote(name.as_str())
        )));
    }
    if request.method == Method::CONNECT {
        return Err(Failure::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "the tunnel leads only to the cluster's API server",
        ));
    }
    let target = request.uri.path_and_query();
    if target.is_some_and(|target| target.as_str().len() > MAX_TARGET) {
        let message = format!(
            "the path and query are over the limit of {} KiB",
            MAX_TARGET >> 10
        );
        return Err(Failure::new(StatusCode::URI_TOO_LONG, message));
    }
    // The API server may be under a path of its own, behind a gateway that resolves these.
    let path = request
        .uri
        .path()
        .to_ascii_lowercase()
        .replace("%2e", ".")
        .replace("%2f", "/")
        .replace("%5c", "/");
    let has_dot_segment = path
        .split(['/', '\\'])
        .any(|part| matches!(part, "." | ".."));
    if !path.starts_with('/') || path.starts_with("//") || has_dot_segment {
        return Err(Failure::bad_request(
            "the path must start with one slash, and have no segment \".\" or \"..\"",
        ));
    }
    Ok(())
}

/// Removes the headers that describe one hop, the tunnel's included. Returns the protocol of an
/// upgrade.
pub fn remove_hop_headers(headers: &mut HeaderMap) -> Option<HeaderValue> {
    let mut names: Vec<_> = connection_options(headers).collect();
    let upgrade = headers
        .get(header::UPGRADE)
        .filter(|_| names.contains(&header::UPGRADE))
        .cloned();
    names.extend([
        CONNECTION,
        header::UPGRADE,
        header::TE,
        header::TRANSFER_ENCODING,
        header::EXPECT,
        header::HOST,
    ]);
    names.extend([header::AUTHORIZATION, header::PROXY_AUTHORIZATION, UPGRADE]);
    names.extend(["keep-alive", "proxy-connection"].map(HeaderName::from_static));
    if upgrade.is_some() {
        names.push(header::CONTENT_LENGTH);
    }
    for name in names {
        headers.remove(name);
    }
    upgrade
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(path: &str) -> Parts {
        http::Request::get(path).body(()).unwrap().into_parts().0
    }

    #[test]
    fn dots_are_refused_only_as_whole_segments() {
        for path in [
            "/",
            "/api/v1/nodes/a.b..c",
            "/api?path=/../x",
            "/.well-known/openid-configuration",
        ] {
            assert_eq!(check_request(&get(path)), Ok(()), "{path}");
        }
        for path in [
            "/..",
            "/api/./v1",
            "/api/%2E%2e/x",
            "/api%2f..%2Fx",
            "/api/..%5cx",
            "//api",
            "*",
        ] {
            assert!(check_request(&get(path)).is_err(), "{path}");
        }
    }

    #[test]
    fn a_caller_needs_all_three_parts_in_good_form() {
        let subject = Subject {
            workspace: Name::label("web").unwrap(),
            user: "ann@a.b".into(),
            role: Role::Editor,
        };
        let mut whole = HeaderMap::new();
        subject.put(&mut whole).unwrap();
        assert_eq!(Subject::take(&mut whole.clone()), Ok(subject));
        for name in CALLER {
            for value in [None, Some(""), Some("system:masters")] {
                let mut headers = whole.clone();
                headers.remove(name);
                headers.extend(value.map(|value| {
                    (
                        HeaderName::from_static(name),
                        HeaderValue::from_static(value),
                    )
                }));
                assert_eq!(
                    Subject::take(&mut headers),
                    Err(no_caller()),
                    "{name}: {value:?}"
                );
            }
        }
    }
}
