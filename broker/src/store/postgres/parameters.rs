//! The parameters of a connection string: a URL or `key=value` pairs, and the `PG*` variables.
//!
//! tokio-postgres reads the address in a URL, and the values of the settings that it knows. It
//! cannot be given the whole string, since it refuses `sslmode=verify-full` and the `ssl*` files,
//! has no way to set those aside, and quotes unknown keys. So the pairs are split here.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use tokio_postgres::{Config, config::Host};

use crate::store::error::PostgresError;

/// The parameters that a variable can stand in for.
const VARIABLES: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("channel_binding", "PGCHANNELBINDING"),
];
const OTHER_PARAMETERS: &[&str] = &[
    "ssl",
    "target_session_attrs",
    "tcp_user_timeout",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
];
const ESCAPE: &str = "in a URL, write / ? @ % in a password as %2F %3F %40 %25";

/// None of these quotes a value, since any part of a mistyped string may be a piece of the
/// password.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectionStringError {
    #[error("it is empty")]
    Empty,
    #[error("it is neither postgres://USER:PASSWORD@HOST:PORT/DATABASE nor a list of key=value")]
    UnknownForm,
    #[error("a quote is not closed")]
    UnclosedQuote,
    #[error("an escape is not UTF-8; {ESCAPE}")]
    BadEscape,
    #[error("the database's name has / or @ in it; {ESCAPE}")]
    DatabaseName,
    #[error("a parameter has no value; {ESCAPE}")]
    NoValue,
    #[error("the parameter {0:?} is not supported")]
    UnknownParameter(String),
    /// The key is not named, as it could be the tail of a password.
    #[error("a parameter is not supported, or the password needs quotes or escapes")]
    UnknownParameterNearPassword,
    #[error("the port is not a number; {ESCAPE}")]
    Port,
    #[error("hostaddr is not an IP address")]
    HostAddress,
    #[error("host, hostaddr and port list different numbers of servers")]
    ServerCounts,
    #[error("connect_timeout is not a number of seconds")]
    ConnectTimeout,
    #[error("target_session_attrs must be read-write")]
    SessionAttributes,
    #[error("ssl can only be true; use sslmode")]
    SslNotTrue,
    #[error("sslmode must be disable, allow, prefer, require, verify-ca or verify-full")]
    SslMode,
    #[error("ssl=true contradicts sslmode or PGSSLMODE; remove one of them")]
    SslContradiction,
    #[error("the system's authorities need sslmode=verify-full; or name a file in sslrootcert")]
    SystemRoots,
    #[error("sslcert and sslkey go together")]
    HalfAnIdentity,
    /// The library names the parameter, and not its value.
    #[error(transparent)]
    Value(PostgresError),
}

type Result<T> = std::result::Result<T, ConnectionStringError>;

/// The last value of each known parameter. An empty value counts as none.
#[derive(Default)]
pub(super) struct Parameters {
    values: BTreeMap<&'static str, String>,
    /// While parsing: whether an unknown key could be a piece of a password that lacks escapes.
    may_be_in_password: bool,
}

impl Parameters {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.is_empty() {
            return Err(ConnectionStringError::Empty);
        }
        let mut parameters = Self::default();
        match strip_scheme(text) {
            Some(url) => parameters.read_url(url)?,
            None => parameters.read_pairs(text)?,
        }
        Ok(parameters)
    }

    pub(super) fn fill_from_variables(&mut self, variable: impl Fn(&str) -> Option<String>) {
        for (key, name) in VARIABLES {
            if let Some(value) = variable(name) {
                self.set_default(key, &value);
            }
        }
    }

    pub(super) fn set_default(&mut self, key: &'static str, value: &str) {
        if !value.is_empty() {
            self.values.entry(key).or_insert_with(|| value.into());
        }
    }

    pub(super) fn take(&mut self, key: &str) -> Option<String> {
        self.values.remove(key)
    }

    pub(super) fn take_list(&mut self, key: &str) -> Vec<String> {
        match self.take(key) {
            Some(list) => list.split(',').map(|item| item.trim().into()).collect(),
            None => Vec::new(),
        }
    }

    /// Hands all that was not taken to the library.
    pub(super) fn into_config(self) -> Result<Config> {
        let mut pairs = String::new();
        for (key, value) in self.values {
            // The library has its own name for this one of libpq's.
            let key = if key == "keepalives_count" {
                "keepalives_retries"
            } else {
                key
            };
            let escaped = value.replace('\\', "\\\\").replace('\'', "\\'");
            pairs.push_str(&format!("{key}='{escaped}' "));
        }
        pairs
            .parse()
            .map_err(|error| ConnectionStringError::Value(PostgresError(error)))
    }

    fn set(&mut self, key: &str, value: String) -> Result<()> {
        match (key, value.as_str()) {
            ("ssl", value) if value != "true" => return Err(ConnectionStringError::SslNotTrue),
            // These are common in libpq's strings, and make no difference to the broker.
            ("gssencmode", "disable" | "prefer") | ("client_encoding" | "sslcompression", _) => {
                return Ok(());
            }
            ("password", _) => self.may_be_in_password = true,
            _ => {}
        }
        let mut known_keys = VARIABLES.iter().map(|(key, _)| key).chain(OTHER_PARAMETERS);
        let Some(known) = known_keys.find(|known| **known == key) else {
            if self.may_be_in_password {
                return Err(ConnectionStringError::UnknownParameterNearPassword);
            }
            return Err(ConnectionStringError::UnknownParameter(key.into()));
        };
        if !value.is_empty() {
            self.values.insert(known, value);
        }
        Ok(())
    }

    /// `url` is what follows the scheme. Its query wins over its address.
    fn read_url(&mut self, url: &str) -> Result<()> {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        let (authority, database) = address.split_once('/').unwrap_or((address, ""));
        if database.contains(['@', '/']) {
            return Err(ConnectionStringError::DatabaseName);
        }
        // The library would take a password that is not UTF-8.
        percent_decode(address)?;
        self.may_be_in_password = query.contains('@');
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or(ConnectionStringError::NoValue)?;
            self.set(&percent_decode(key)?, percent_decode(value)?)?;
        }
        self.read_address(authority, database)
    }

    fn read_address(&mut self, authority: &str, database: &str) -> Result<()> {
        // The library ends the password at the first `@`, and a password may hold one.
        let (credentials, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
        let credentials = credentials.replace('@', "%40");
        let url = format!("postgres://{credentials}@{servers}/{database}");
        let config: Config = url.parse().map_err(|_| ConnectionStringError::Port)?;

        let password = String::from_utf8_lossy(config.get_password().unwrap_or_default());
        let hosts: Vec<_> = config.get_hosts().iter().map(host_text).collect();
        self.set_default("user", config.get_user().unwrap_or_default());
        self.set_default("password", &password);
        self.set_default("dbname", config.get_dbname().unwrap_or_default());
        self.set_default("host", &hosts.join(","));
        // The library makes up a port where there is none, which would hide `PGPORT`.
        if servers.split(',').any(has_port) {
            let ports: Vec<_> = config.get_ports().iter().map(u16::to_string).collect();
            self.set_default("port", &ports.join(","));
        }
        Ok(())
    }

    fn read_pairs(&mut self, mut text: &str) -> Result<()> {
        while !text.is_empty() {
            let (key, rest) = text
                .split_once('=')
                .ok_or(ConnectionStringError::UnknownForm)?;
            let key = key.trim();
            if !key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(ConnectionStringError::UnknownForm);
            }
            let (value, rest) = split_value(rest.trim_start())?;
            self.set(key, value)?;
            text = rest.trim_start();
        }
        Ok(())
    }
}

/// None unless it is a URL of PostgreSQL's. JDBC has a prefix, and some frameworks name their
/// driver after a plus.
fn strip_scheme(text: &str) -> Option<&str> {
    let url = text.strip_prefix("jdbc:").unwrap_or(text);
    let (scheme, rest) = url.split_once("://")?;
    match scheme.split('+').next() {
        Some("postgres" | "postgresql") => Some(rest),
        _ => None,
    }
}

fn percent_decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded
        .map_err(|_| ConnectionStringError::BadEscape)?
        .into())
}

fn host_text(host: &Host) -> String {
    match host {
        Host::Tcp(name) => name.clone(),
        Host::Unix(folder) => folder.display().to_string(),
    }
}

/// `server` is `HOST` or `[IPV6]`, perhaps followed by `:PORT`.
fn has_port(server: &str) -> bool {
    server.contains(':') && !server.ends_with([':', ']'])
}

/// The value that `text` starts with, without its quotes and backslashes, and the text after it.
fn split_value(text: &str) -> Result<(String, &str)> {
    let quoted = text.strip_prefix('\'');
    let is_quoted = quoted.is_some();
    let mut characters = quoted.unwrap_or(text).chars();
    let mut value = String::new();
    loop {
        match characters.next() {
            None if is_quoted => return Err(ConnectionStringError::UnclosedQuote),
            None => break,
            Some('\'') if is_quoted => break,
            Some(c) if c.is_whitespace() && !is_quoted => break,
            Some('\\') => {
                if let Some(escaped) = characters.next() {
                    value.push(escaped);
                }
            }
            Some(c) => value.push(c),
        }
    }
    Ok((value, characters.as_str()))
}
