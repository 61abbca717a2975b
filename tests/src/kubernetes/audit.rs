//! Counts the requests that an API server has answered, from its audit log.
//!
//! A request is logged just after its answer, so wait for a count to grow with
//! [`Audit::wait_for`]. To show that it does not grow, first wait for a barrier.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Seek, SeekFrom},
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::Value;

use crate::{eventually, objects::text};

/// Leaves out the control plane's own chatter, which would be most of the log.
pub(crate) const POLICY: &str = "apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: None
  users: [system:apiserver, rig:controllers, rig:node]
- level: Metadata
";

#[derive(Clone, Debug)]
pub struct Request {
    pub user: String,
    /// The user that it impersonated, or empty.
    pub acting_as: String,
    /// Kubernetes' word: get, list, watch, create, update, patch (server-side apply too), delete or
    /// deletecollection.
    pub verb: String,
    /// The plural, such as `configmaps`. Empty for discovery and health.
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u64,
}

impl Request {
    /// Whether it asked for a change. A dry run does not.
    pub fn is_write(&self) -> bool {
        (self.is_delete() || matches!(&*self.verb, "create" | "update" | "patch"))
            && !self.uri.contains("dryRun=")
    }

    pub fn is_delete(&self) -> bool {
        self.verb.starts_with("delete")
    }
}

/// One user's requests, or everybody's, from the moment that this was made.
pub struct Audit {
    path: String,
    offset: u64,
    /// A watch may show a request's effect before the request is logged, so the offset alone would
    /// let in requests that were made earlier.
    since: Timestamp,
    user: Option<String>,
}

impl Audit {
    pub(crate) fn from_now(path: String, user: Option<&str>) -> Result<Self> {
        Ok(Self {
            offset: fs::metadata(&path)?.len(),
            since: Timestamp::now(),
            path,
            user: user.map(str::to_owned),
        })
    }

    /// The requests so far that `keep` picks.
    pub fn matching(&self, keep: impl Fn(&Request) -> bool) -> Result<Vec<Request>> {
        // Starting a byte early and dropping the first line skips exactly what was there, even half
        // a line.
        let mut file = BufReader::new(File::open(&self.path)?);
        if self.offset > 0 {
            file.seek(SeekFrom::Start(self.offset - 1))?;
            file.skip_until(b'\n')?;
        }
        let mut requests = Vec::new();
        let mut line = String::new();
        // A line without its end is still being written.
        while file.read_line(&mut line)? > 0 && line.ends_with('\n') {
            if self
                .user
                .as_ref()
                .is_none_or(|user| line.contains(&format!("\"username\":\"{user}\"")))
            {
                let event: Value = serde_json::from_str(&line)?;
                let received: Timestamp = text(&event["requestReceivedTimestamp"]).parse()?;
                let request = parse(&event).filter(|_| received >= self.since);
                let is_ours =
                    |request: &Request| self.user.as_ref().is_none_or(|user| *user == request.user);
                if let Some(request) = request
                    && is_ours(&request)
                    && keep(&request)
                {
                    requests.push(request);
                }
            }
            line.clear();
        }
        Ok(requests)
    }

    /// Waits until there are at least `count` requests that `pick` picks.
    pub async fn wait_for(&self, count: usize, pick: impl Fn(&Request) -> bool) -> Result<()> {
        eventually(&format!("{count} such requests"), async || {
            let found = self.matching(&pick)?.len();
            ensure!(found >= count, "there are {found}");
            Ok(())
        })
        .await
    }

    /// As [`Self::wait_for`], not counting the requests so far.
    pub async fn wait_for_more(&self, count: usize, pick: impl Fn(&Request) -> bool) -> Result<()> {
        let so_far = self.matching(&pick)?.len();
        self.wait_for(so_far + count, pick).await
    }

    /// Fails, naming the first few, if there are requests that `pick` picks.
    pub fn none(&self, pick: impl Fn(&Request) -> bool) -> Result<()> {
        let found = self.matching(pick)?;
        ensure!(
            found.is_empty(),
            "{} requests: {:?}",
            found.len(),
            &found[..found.len().min(5)]
        );
        Ok(())
    }

    pub fn no_writes(&self) -> Result<()> {
        self.none(Request::is_write)
    }

    pub fn requests(&self) -> Result<Vec<Request>> {
        self.matching(|_| true)
    }

    pub fn writes(&self) -> Result<Vec<Request>> {
        self.matching(Request::is_write)
    }

    pub fn deletes(&self) -> Result<Vec<Request>> {
        self.matching(Request::is_delete)
    }
}

fn parse(event: &Value) -> Option<Request> {
    // A watch is logged when it starts and again when it ends.
    let stage = if event["verb"] == "watch" {
        "ResponseStarted"
    } else {
        "ResponseComplete"
    };
    let field = |pointer| {
        event
            .pointer(pointer)
            .map(text)
            .unwrap_or_default()
            .to_owned()
    };
    (event["stage"] == stage).then(|| Request {
        user: field("/user/username"),
        acting_as: field("/impersonatedUser/username"),
        verb: field("/verb"),
        resource: field("/objectRef/resource"),
        subresource: field("/objectRef/subresource"),
        namespace: field("/objectRef/namespace"),
        name: field("/objectRef/name"),
        uri: field("/requestURI"),
        code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
    })
}
