//! The fetcher and its flags. Charts, artifacts and Git add their methods in their own modules.

use std::path::PathBuf;

use bytes::Bytes;
use towline_common::{
    model::{AtField, manifest::MAX_WORK_BYTES},
    runtime::net::Proxies,
};

use crate::{
    credentials::Credentials,
    error::FetchError,
    net::{Allowance, Client, Guard, Request},
    web_url::parse_web_url,
};

#[derive(clap::Args, Clone, Debug, Default)]
pub struct FetchOptions {
    /// Loopback or link-local places that charts, Sources and notifiers may name: a host name or an
    /// IP address, with or without :PORT, or a CIDR range
    #[arg(
        long,
        env = "TOWLINE_FETCH_ALLOW",
        value_name = "HOST[:PORT]|CIDR",
        value_delimiter = ','
    )]
    fetch_allow: Vec<Allowance>,
}

#[derive(Clone)]
pub struct Fetcher {
    pub(crate) http: Client,
    /// A folder of its own, which may not exist yet.
    pub(crate) scratch: PathBuf,
}

impl Fetcher {
    pub fn new(options: &FetchOptions, scratch: PathBuf) -> Self {
        let guard = Guard::new(options.fetch_allow.clone());
        Self {
            http: Client::new(guard, Proxies::from_environment()),
            scratch,
        }
    }

    /// The content at an http:// or https:// URL.
    pub async fn file(&self, url: &str, credentials: &Credentials) -> Result<Bytes, FetchError> {
        let url = parse_web_url(url).at("url")?;
        let request = Request::get(url, MAX_WORK_BYTES);
        let response = self.http.send(request, credentials).await?;
        Ok(response.success()?.bytes().await?)
    }
}

#[cfg(test)]
impl Fetcher {
    /// One that takes no proxy from the environment, and has no folder.
    pub(crate) fn allowing(allowed: &[&str]) -> Self {
        Self::with_proxies(allowed, Proxies::default())
    }

    pub(crate) fn with_proxies(allowed: &[&str], proxies: Proxies) -> Self {
        let allowed = allowed.iter().map(|entry| entry.parse().unwrap());
        Self {
            http: Client::new(Guard::new(allowed.collect()), proxies),
            scratch: PathBuf::new(),
        }
    }

    pub(crate) fn on_loopback() -> Self {
        Self::allowing(&["127.0.0.1"])
    }
}
