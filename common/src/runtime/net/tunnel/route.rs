//! How a request to the broker's port names its cluster.

use super::Failure;
use crate::model::names::Name;

const PREFIX: &str = "/clusters/";

/// A cluster, as the caller's workspace knows it.
#[derive(Debug, PartialEq)]
pub struct Destination {
    pub workspace: Name,
    pub cluster: Name,
}

impl Destination {
    /// `/clusters/WORKSPACE/NAME`. A shared cluster is `OWNER.NAME` here, as clients would not keep a slash escaped.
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

    /// Splits a credential into the token and the path that it was marked with, which grants nothing.
    pub fn unmark(credential: &str) -> (&str, &str) {
        credential.split_once('@').unwrap_or((credential, ""))
    }

    /// Returns the path on the cluster too. The mark counts only where the path names no cluster.
    pub fn parse<'a>(path: &'a str, mark: &str) -> Result<(Self, &'a str), Failure> {
        let found = split(path).or_else(|| Some((split(mark)?.0, path)));
        let ((workspace, cluster), rest) = found.ok_or_else(|| {
            Failure::bad_request(format!(
                "the path must start with {PREFIX}WORKSPACE/NAME; see `towline kubeconfig`"
            ))
        })?;
        let workspace =
            Name::label(workspace).map_err(|error| Failure::bad_request(error.to_string()))?;
        let cluster = Name::cluster(&cluster.replacen('.', "/", 1))
            .map_err(|error| Failure::bad_request(error.to_string()))?;
        Ok((Self { workspace, cluster }, rest))
    }
}

fn split(path: &str) -> Option<((&str, &str), &str)> {
    let (workspace, rest) = path.strip_prefix(PREFIX)?.split_once('/')?;
    let (cluster, rest) = rest.find('/').map_or((rest, "/"), |end| rest.split_at(end));
    Some(((workspace, cluster), rest))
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
