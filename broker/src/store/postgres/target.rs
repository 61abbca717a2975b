//! Reads a connection string as libpq does: a URL or `key=value` pairs, with `PG*` variables for what it leaves out.
//! Unlike libpq, it verifies a server on another machine unless `sslmode` says otherwise.
//!
//! No error quotes the string, since any part of a mistyped one may be a piece of the password.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

use super::tls::{Mode, Route, Tls};

/// Each parameter, and the variable that stands in for it.
const PARAMETERS: &[(&str, &str)] = &[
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
    ("ssl", ""),
    ("target_session_attrs", ""),
    ("tcp_user_timeout", ""),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_count", ""),
];
const DEFAULTS: &[(&str, &str)] = &[
    ("application_name", "towline-broker"),
    ("keepalives_idle", "30"),
];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ESCAPE: &str = "in a URL, write / ? @ % in a password as %2F %3F %40 %25";

pub(super) struct Server {
    /// `HOST:PORT`, for messages.
    pub(super) name: String,
    pub(super) config: Config,
    pub(super) mode: Mode,
}

pub(super) struct Target {
    /// Tried in order, until one takes writes.
    pub(super) servers: Vec<Server>,
    pub(super) tls: Tls,
    /// For each server.
    pub(super) connect_timeout: Duration,
}

#[derive(Default)]
struct Parameters(BTreeMap<&'static str, String>);

impl Parameters {
    /// `may_name` is false where an unknown key could be the tail of a password.
    fn set(&mut self, key: &str, value: String, may_name: bool) -> Result<(), String> {
        match (key, value.as_str()) {
            ("ssl", value) if value != "true" => {
                return Err("ssl can only be true; use sslmode".into());
            }
            ("gssencmode", "disable" | "prefer") | ("client_encoding" | "sslcompression", _) => {
                return Ok(());
            }
            _ => {}
        }
        match PARAMETERS.iter().find(|(known, _)| *known == key) {
            Some(_) if value.is_empty() => {}
            Some((known, _)) => drop(self.0.insert(known, value)),
            None if may_name => return Err(format!("the parameter {key:?} is not supported")),
            None => {
                return Err(
                    "a parameter is not supported, or the password needs quotes or escapes".into(),
                );
            }
        }
        Ok(())
    }

    fn list(&mut self, key: &str) -> Vec<String> {
        self.0
            .remove(key)
            .map(|list| list.split(',').map(|item| item.trim().into()).collect())
            .unwrap_or_default()
    }
}

fn decode(text: &str) -> Result<String, String> {
    percent_decode_str(text)
        .decode_utf8()
        .map(Into::into)
        .map_err(|_| format!("an escape is not UTF-8; {ESCAPE}"))
}

fn read_url(url: &str) -> Result<Parameters, String> {
    let mut parameters = Parameters::default();
    let (url, query) = url.split_once('?').unwrap_or((url, ""));
    let (authority, database) = url.split_once('/').unwrap_or((url, ""));
    if database.contains(['@', '/']) {
        return Err(format!("the database's name has / or @ in it; {ESCAPE}"));
    }
    let (credentials, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = (servers.split(','))
        .map(|server| {
            match server
                .strip_prefix('[')
                .and_then(|rest| rest.split_once(']'))
            {
                Some((host, port)) => (host, port.trim_start_matches(':')),
                None => server.split_once(':').unwrap_or((server, "")),
            }
        })
        .unzip();
    let (hosts, ports) = (
        hosts.join(","),
        if ports.concat().is_empty() {
            String::new()
        } else {
            ports.join(",")
        },
    );
    for (key, value) in [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ] {
        parameters.set(key, decode(value)?, false)?;
    }
    let mut may_name = !query.contains('@');
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair
            .split_once('=')
            .ok_or_else(|| format!("a parameter has no value; {ESCAPE}"))?;
        parameters.set(&decode(key)?, decode(value)?, may_name)?;
        may_name &= key != "password";
    }
    Ok(parameters)
}

fn read_pairs(mut text: &str) -> Result<Parameters, String> {
    let (mut parameters, mut may_name) = (Parameters::default(), true);
    while !text.is_empty() {
        let pair = text
            .split_once('=')
            .map(|(key, rest)| (key.trim(), rest.trim_start()));
        let (key, rest) = pair
            .filter(|(key, _)| {
                key.chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
            })
            .ok_or(
                "it is neither postgres://USER:PASSWORD@HOST:PORT/DATABASE nor a list of key=value",
            )?;
        let is_quoted = rest.starts_with('\'');
        let (mut letters, mut value) = (rest[usize::from(is_quoted)..].chars(), String::new());
        loop {
            match letters.next() {
                None if is_quoted => return Err("a quote is not closed".into()),
                None => break,
                Some('\'') if is_quoted => break,
                Some(letter) if letter.is_whitespace() && !is_quoted => break,
                Some('\\') => value.extend(letters.next()),
                Some(letter) => value.push(letter),
            }
        }
        parameters.set(key, value, may_name)?;
        may_name &= key != "password";
        text = letters.as_str().trim_start();
    }
    Ok(parameters)
}

fn read(text: &str) -> Result<Parameters, String> {
    let text = text.trim();
    let scheme_and_rest = text.strip_prefix("jdbc:").unwrap_or(text).split_once("://");
    match scheme_and_rest {
        _ if text.is_empty() => Err("it is empty".into()),
        // Some frameworks name their driver after a plus.
        Some((scheme, rest))
            if matches!(scheme.split('+').next(), Some("postgres" | "postgresql")) =>
        {
            read_url(rest)
        }
        _ => read_pairs(text),
    }
}

fn tls(parameters: &mut Parameters) -> Result<Tls, String> {
    let [mode, roots, certificate, key] =
        ["sslmode", "sslrootcert", "sslcert", "sslkey"].map(|key| parameters.0.remove(key));
    let is_required = parameters.0.remove("ssl").is_some();
    let trusts_system = roots.as_deref() == Some("system");
    let mode = match mode {
        Some(mode) => Some((mode.parse::<Mode>()).map_err(
            |_| "sslmode must be disable, allow, prefer, require, verify-ca or verify-full",
        )?),
        None => trusts_system.then_some(Mode::VerifyFull),
    };
    if is_required && matches!(mode, Some(Mode::Disable | Mode::Allow | Mode::Prefer)) {
        return Err("ssl=true contradicts sslmode or PGSSLMODE; remove one of them".into());
    }
    let roots = roots.filter(|_| !trusts_system);
    // A public authority signs for anybody, so its signature proves nothing without the name.
    if mode != Some(Mode::VerifyFull) && trusts_system
        || mode == Some(Mode::VerifyCa) && roots.is_none()
    {
        return Err(
            "the system's authorities need sslmode=verify-full; or name a file in sslrootcert"
                .into(),
        );
    }
    if certificate.is_some() != key.is_some() {
        return Err("sslcert and sslkey go together".into());
    }
    Ok(Tls {
        mode,
        is_required,
        roots,
        identity: certificate.zip(key),
    })
}

/// An `address` is what is dialled, and `host` then only names the server for its certificate.
fn route(host: &str, address: Option<IpAddr>) -> Route {
    match address.or_else(|| host.parse().ok()) {
        Some(address) if address.to_canonical().is_loopback() => Route::Loopback,
        None if host.starts_with('/') => Route::Socket,
        None if host.eq_ignore_ascii_case("localhost") => Route::Loopback,
        _ => Route::Network,
    }
}

impl Target {
    pub(super) fn parse(
        text: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let mut parameters = read(text)?;
        let variables = PARAMETERS.iter().filter(|(_, name)| !name.is_empty());
        let variables = variables
            .filter_map(|(key, name)| Some((*key, variable(name).filter(|set| !set.is_empty())?)));
        for (key, value) in
            variables.chain(DEFAULTS.iter().map(|(key, value)| (*key, (*value).into())))
        {
            parameters.0.entry(key).or_insert(value);
        }
        let tls = tls(&mut parameters)?;
        let connect_timeout = match parameters
            .0
            .remove("connect_timeout")
            .map(|seconds| seconds.parse::<u16>())
        {
            None | Some(Ok(0)) => CONNECT_TIMEOUT,
            Some(Ok(seconds)) => Duration::from_secs(seconds.into()),
            Some(Err(_)) => return Err("connect_timeout is not a number of seconds".into()),
        };
        // A standby would serve old state, so the only server that will do is one that takes writes.
        let wanted = parameters
            .0
            .insert("target_session_attrs", "read-write".into());
        if !matches!(
            wanted.as_deref(),
            None | Some("any" | "read-write" | "primary")
        ) {
            return Err("target_session_attrs must be read-write".into());
        }

        let [mut hosts, addresses, ports] =
            ["host", "hostaddr", "port"].map(|key| parameters.list(key));
        if hosts.is_empty() {
            hosts = if addresses.is_empty() {
                vec!["localhost".into()]
            } else {
                addresses.clone()
            };
        }
        if ports.len() > 1 && ports.len() != hosts.len()
            || !addresses.is_empty() && addresses.len() != hosts.len()
        {
            return Err("host, hostaddr and port list different numbers of servers".into());
        }
        let common = parameters.0.iter().map(|(key, value)| {
            let key = if *key == "keepalives_count" {
                "keepalives_retries"
            } else {
                key
            };
            format!(
                "{key}='{}' ",
                value.replace('\\', "\\\\").replace('\'', "\\'")
            )
        });
        let common: Config = common
            .collect::<String>()
            .parse()
            .map_err(|error| super::connection::explain(&error))?;
        let server = |(index, host): (usize, &String)| {
            let port = ports
                .get(index)
                .or(ports.first())
                .filter(|port| !port.is_empty());
            let port: u16 = port
                .map_or(Ok(5432), |port| port.parse())
                .map_err(|_| format!("the port is not a number; {ESCAPE}"))?;
            let mut config = common.clone();
            config.host(host).port(port);
            let address = addresses
                .get(index)
                .map(|address| address.parse::<IpAddr>())
                .transpose();
            let address = address.map_err(|_| "hostaddr is not an IP address")?;
            if let Some(address) = address {
                config.hostaddr(address);
            }
            Ok(Server {
                name: format!("{host}:{port}"),
                config,
                mode: tls.mode_for(route(host, address)),
            })
        };
        let servers = hosts
            .iter()
            .enumerate()
            .map(server)
            .collect::<Result<_, String>>()?;
        Ok(Self {
            servers,
            tls,
            connect_timeout,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Target, String> {
        Target::parse(text, |_| None)
    }

    fn shown(target: &Target) -> String {
        let config = &target.servers[0].config;
        let password = String::from_utf8_lossy(config.get_password().unwrap_or_default());
        let servers: Vec<_> = target
            .servers
            .iter()
            .map(|server| server.name.as_str())
            .collect();
        let (user, database) = (
            config.get_user().unwrap_or("-"),
            config.get_dbname().unwrap_or("-"),
        );
        format!(
            "{user} {password} {} {database} {}",
            servers.join(","),
            target.servers[0].mode
        )
    }

    #[test]
    fn the_usual_spellings_are_understood() {
        for (text, meaning) in [
            ("postgres://u:p@db/d\n", "u p db:5432 d verify-full"),
            (
                "postgresql://u:p%2F%40@[::1]:6/d?sslmode=verify-full",
                "u p/@ ::1:6 d verify-full",
            ),
            (
                "postgresql+psycopg://u:a@b:c#d@one:1,two/d?ssl=true",
                "u a@b:c#d one:1,two:5432 d verify-full",
            ),
            (
                "jdbc:postgresql://db:7/d?user=u@corp&password=p",
                "u@corp p db:7 d verify-full",
            ),
            (
                "postgres:///d?host=%2Frun%2Fpostgresql",
                "-  /run/postgresql:5432 d disable",
            ),
            (
                "postgres://db?sslrootcert=system",
                "-  db:5432 - verify-full",
            ),
            (
                r"host=a,b port = 9 user=u password='it\'s ://\\' sslmode=allow",
                r"u it's ://\ a:9,b:9 - allow",
            ),
        ] {
            assert_eq!(shown(&parse(text).unwrap()), meaning, "{text}");
        }
    }

    #[test]
    fn each_server_is_verified_unless_it_is_on_this_machine_or_sslmode_says_otherwise() {
        for (text, variable, modes) in [
            (
                "host=db,localhost,127.0.0.2,::1,/run",
                None,
                "verify-full prefer prefer prefer disable",
            ),
            (
                "host=10.0.0.1,localhost.example,::ffff:127.0.0.1",
                None,
                "verify-full verify-full prefer",
            ),
            (
                "host=localhost,db,/run hostaddr=10.0.0.1,127.0.0.1,10.0.0.1",
                None,
                "verify-full prefer verify-full",
            ),
            ("dbname=d", None, "prefer"),
            ("dbname=d", Some(("PGHOST", "db")), "verify-full"),
            (
                "host=localhost",
                Some(("PGHOSTADDR", "10.0.0.1")),
                "verify-full",
            ),
            ("postgres://db?sslmode=", None, "verify-full"),
            ("postgres://db?sslrootcert=ca.crt", None, "verify-full"),
            (
                "postgres://db,localhost?ssl=true",
                None,
                "verify-full require",
            ),
            (
                "postgres://localhost?sslmode=verify-full&ssl=true",
                None,
                "verify-full",
            ),
            (
                "host=db,localhost sslmode=require",
                Some(("PGSSLMODE", "disable")),
                "require require",
            ),
            ("host=db", Some(("PGSSLMODE", "disable")), "disable"),
        ] {
            let lookup = |name: &str| {
                variable
                    .filter(|(set, _)| *set == name)
                    .map(|(_, value)| value.to_owned())
            };
            let target = Target::parse(text, lookup).unwrap();
            let found: Vec<_> = target
                .servers
                .iter()
                .map(|server| server.mode.as_str())
                .collect();
            assert_eq!(found.join(" "), modes, "{text}");
        }
    }

    #[test]
    fn variables_fill_only_the_gaps() {
        let variables = BTreeMap::from([
            ("PGHOST", "other"),
            ("PGPORT", "9"),
            ("PGPASSWORD", "p"),
            ("PGSSLMODE", ""),
        ]);
        let target = Target::parse("postgres://u@db/d", |name| {
            variables.get(name).map(|value| (*value).into())
        });
        assert_eq!(shown(&target.unwrap()), "u p db:9 d verify-full");
    }

    #[test]
    fn a_mistake_is_explained_without_the_password() {
        for (text, hint) in [
            ("mysql://u:hunter2@db/d?a=b", "neither"),
            ("postgres://u:1/hunter2@db/d", "%2F"),
            ("postgres://u:hunter2?x@db/d", "%3F"),
            ("postgres://u:1?hunter2=x@db/d", "escapes"),
            ("postgres://u:hunter2", "port"),
            ("password=a hunter2=b", "quotes"),
            ("password='hunter2", "not closed"),
            ("postgres://u:hunter2@db/d?sslmod=require", "\"sslmod\""),
            ("postgres://u:hunter2@db/d?sslmode=on", "verify-full"),
            ("postgres://u:hunter2@db/d?sslmode=verify-ca", "sslrootcert"),
            (
                "postgres://u:hunter2@db/d?channel_binding=x",
                "channel_binding",
            ),
            (
                "postgres://u:hunter2@db/d?ssl=true&sslmode=disable",
                "contradicts",
            ),
            (" ", "empty"),
        ] {
            let error = parse(text).err().unwrap();
            assert!(
                error.contains(hint) && !error.contains("hunter2"),
                "{text}: {error}"
            );
        }
    }
}
