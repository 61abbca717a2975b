//! How a request to the broker's port names its cluster.

use super::Failure;
use crate::model::names::{Name, NameError};

const PREFIX: &str = "/clusters/";

/// A cluster, as the caller's workspace knows it.
#[derive(Debug, PartialEq)]
pub struct Destination {
    pub workspace: Name,
    pub cluster: Name,
}

impl Destination {
    /// `/clusters/WORKSPACE/NAME`. A shared cluster is `OWNER.NAME` here, as clients would not keep
    /// a slash escaped.
    pub fn path(&self) -> String {
        format!(
            "{PREFIX}{}/{}",
            self.workspace,
            self.cluster.replace('/', ".")
        )
    }

    /// `kubectl --raw` drops the server's path, so a kubeconfig's token repeats it.
    pub fn mark(&self, token: &str) -> String {
        format!("{token}@{}", self.path())
    }

    /// Splits a credential into the token and the path that it was marked with, which grants
    /// nothing.
    pub fn unmark(credential: &str) -> (&str, &str) {
        credential.split_once('@').unwrap_or((credential, ""))
    }

    /// Returns the path on the cluster too. The mark counts only where the path names no cluster.
    pub fn parse<'a>(path: &'a str, mark: &str) -> Result<(Self, &'a str), Failure> {
        let named = PathParts::of(path);
        let rest = named.as_ref().map_or(path, |parts| parts.rest);
        let Some(parts) = named.or_else(|| PathParts::of(mark)) else {
            return Err(Failure::bad_request(format!(
                "the path must start with {PREFIX}WORKSPACE/NAME; see `towline kubeconfig`"
            )));
        };
        let bad_name = |error: NameError| Failure::bad_request(error.to_string());
        let workspace = Name::label(parts.workspace).map_err(bad_name)?;
        let cluster = Name::cluster(&parts.cluster.replacen('.', "/", 1)).map_err(bad_name)?;
        Ok((Self { workspace, cluster }, rest))
    }
}

/// `/clusters/WORKSPACE/CLUSTER/REST`.
struct PathParts<'a> {
    workspace: &'a str,
    cluster: &'a str,
    rest: &'a str,
}

impl<'a> PathParts<'a> {
    fn of(path: &'a str) -> Option<Self> {
        let (workspace, tail) = path.strip_prefix(PREFIX)?.split_once('/')?;
        let (cluster, rest) = match tail.find('/') {
            Some(end) => tail.split_at(end),
            None => (tail, "/"),
        };
        Some(Self {
            workspace,
            cluster,
            rest,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_wins_over_the_mark() {
        let shared = || Destination {
            workspace: Name::label("web").unwrap(),
            cluster: Name::cluster("ops/eu").unwrap(),
        };
        assert_eq!(
            Destination::parse("/clusters/web/ops.eu/api", "/clusters/a/b"),
            Ok((shared(), "/api"))
        );
        assert_eq!(
            Destination::parse(&shared().path(), ""),
            Ok((shared(), "/"))
        );
        assert_eq!(
            Destination::parse("/readyz", Destination::unmark(&shared().mark("t")).1),
            Ok((shared(), "/readyz"))
        );
        for path in [
            "/readyz",
            "/clusters/web",
            "/clusters/web/",
            "/clusters/../eu/api",
            "/clusters/web/a.b.c",
        ] {
            assert!(Destination::parse(path, "").is_err(), "{path}");
        }
    }
}
