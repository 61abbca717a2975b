//! HOST:PORT, where the host is a name or an address of either family.

use std::{
    fmt,
    net::{Ipv6Addr, SocketAddr},
    str::FromStr,
};

use rustls::pki_types::ServerName;

use crate::model::text::quote;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    host: ServerName<'static>,
    port: u16,
}

impl Address {
    /// Without brackets.
    pub fn host(&self) -> String {
        self.host.to_str().into_owned()
    }

    pub(crate) fn server_name(&self) -> ServerName<'static> {
        self.host.clone()
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self {
            host: address.ip().into(),
            port: address.port(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} is not HOST:PORT, such as broker.example.com:7443 or [::1]:7443", quote(.0))]
pub struct AddressError(String);

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let parse = || {
            let bare = text
                .strip_prefix("https://")
                .unwrap_or(text)
                .trim_end_matches('/');
            let (host, port) = bare.rsplit_once(':')?;
            let host = match host.strip_prefix('[') {
                Some(inner) => inner.strip_suffix(']')?.parse::<Ipv6Addr>().ok()?.into(),
                None if host.contains(':') => return None,
                None => ServerName::try_from(host.to_ascii_lowercase()).ok()?,
            };
            Some(Self {
                host,
                port: port.parse().ok().filter(|port| *port != 0)?,
            })
        };
        parse().ok_or_else(|| AddressError(text.into()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.to_str() {
            host if host.contains(':') => write!(f, "[{host}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_back_as_written() {
        for text in ["broker.example.com:443", "127.0.0.1:7443", "[::1]:7443"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        for text in [
            "broker",
            "::1:7443",
            ":1",
            "a:0",
            "a:70000",
            "a b:1",
            "http://a:1",
        ] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
