//! Which proxy, if any, stands before a server, by Go's rules.

use std::net::IpAddr;

use http::{Uri, uri::Scheme};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

#[derive(Debug, thiserror::Error)]
#[error("{0} is not an http://, https:// or socks5:// URL")]
pub struct BadProxy(&'static str);

/// A kubeconfig's `proxy-url`, to which NO_PROXY does not apply.
pub(super) fn named(url: &str, target: &Uri) -> Result<Intercept, BadProxy> {
    let proxy = Matcher::builder().all(url).build().intercept(target);
    let is_supported = |proxy: &Intercept| {
        matches!(
            proxy.uri().scheme_str(),
            Some("http" | "https" | "socks5" | "socks5h")
        )
    };
    proxy.filter(is_supported).ok_or(BadProxy("proxy-url"))
}

pub(super) fn from_environment(target: &Uri) -> Result<Option<Intercept>, BadProxy> {
    choose(target, |name| std::env::var(name).ok())
}

fn choose(
    target: &Uri,
    lookup: impl Fn(&str) -> Option<String>,
) -> Result<Option<Intercept>, BadProxy> {
    let variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_ascii_lowercase()];
        spellings
            .iter()
            .filter_map(|name| lookup(name))
            .find(|value| !value.is_empty())
    };
    let name = if target.scheme() == Some(&Scheme::HTTPS) {
        "HTTPS_PROXY"
    } else {
        "HTTP_PROXY"
    };
    match variable(name) {
        Some(url) if !is_exempt(target, &variable("NO_PROXY").unwrap_or_default()) => {
            named(&url, target).map(Some).map_err(|_| BadProxy(name))
        }
        _ => Ok(None),
    }
}

/// The host without an IPv6 address's brackets.
pub(super) fn bare_host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn is_exempt(target: &Uri, no_proxy: &str) -> bool {
    let host = bare_host(target);
    if host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
    {
        return true;
    }
    let usual_port = if target.scheme() == Some(&Scheme::HTTPS) {
        443
    } else {
        80
    };
    let port = format!(":{}", target.port_u16().unwrap_or(usual_port));
    // The matcher knows domains, addresses and ranges, but neither ports nor `*.`.
    let mut patterns = Vec::new();
    for entry in no_proxy.split(',').map(str::trim) {
        if entry == "*" {
            return true;
        }
        let pattern = entry.strip_suffix(&port).unwrap_or(entry);
        patterns.push(pattern.trim_start_matches('*').trim_matches(['[', ']']));
    }
    Matcher::builder()
        .all("http://proxy")
        .no(patterns.join(","))
        .build()
        .intercept(target)
        .is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_proxied(target: &'static str, no_proxy: &str) -> bool {
        let lookup = |name: &str| match name {
            "https_proxy" | "ALL_PROXY" => Some("proxy:3128".to_owned()),
            "NO_PROXY" => Some(no_proxy.to_owned()),
            _ => None,
        };
        choose(&Uri::from_static(target), lookup).unwrap().is_some()
    }

    #[test]
    fn the_environment_is_read_as_go_reads_it() {
        for no_proxy in ["", "example.org", "k8s.example.com:443", "10.0.0.0/8"] {
            assert!(
                is_proxied("https://k8s.example.com:6443", no_proxy),
                "{no_proxy}"
            );
        }
        for no_proxy in [
            "*",
            "example.com",
            ".example.com",
            "*.example.com",
            "a, k8s.example.com:6443",
        ] {
            assert!(
                !is_proxied("https://k8s.example.com:6443", no_proxy),
                "{no_proxy}"
            );
        }
        for no_proxy in ["*", "10.0.0.0/8", "10.1.2.3:443"] {
            assert!(!is_proxied("https://10.1.2.3", no_proxy), "{no_proxy}");
        }
        for target in [
            "https://localhost:6443",
            "https://127.0.0.1",
            "https://[::1]",
            "http://k8s.example.com",
        ] {
            assert!(!is_proxied(target, ""), "{target}");
        }
    }
}
