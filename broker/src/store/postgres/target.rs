//! Which servers a connection string names, and how each is to be reached.
//!
//! Unlike libpq, it verifies a server on another machine unless `sslmode` says otherwise.

use std::{net::IpAddr, time::Duration};

use tokio_postgres::{Config, config::TargetSessionAttrs};

use super::{
    parameters::{ConnectionStringError, Parameters},
    tls::{IdentityFiles, Mode, Tls, Transport},
};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Each has a `Config` of its own, because the library has one `sslmode` for all of its hosts.
pub(super) struct Server {
    /// `HOST:PORT`, for messages.
    pub(super) name: String,
    pub(super) config: Config,
    pub(super) mode: Mode,
}

/// A connection string, checked.
pub(super) struct Target {
    /// Tried in order, until one takes writes.
    pub(super) servers: Vec<Server>,
    pub(super) tls: Tls,
    /// For each server.
    pub(super) connect_timeout: Duration,
}

impl Target {
    /// `variable` looks up an environment variable.
    pub(super) fn parse(
        text: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, ConnectionStringError> {
        let mut parameters = Parameters::parse(text)?;
        parameters.fill_from_variables(variable);
        parameters.set_default("application_name", "towline-broker");
        parameters.set_default("keepalives_idle", "30");
        let tls = take_tls(&mut parameters)?;
        let connect_timeout = take_connect_timeout(&mut parameters)?;
        let servers = servers(parameters, &tls)?;
        Ok(Self {
            servers,
            tls,
            connect_timeout,
        })
    }
}

fn take_tls(parameters: &mut Parameters) -> Result<Tls, ConnectionStringError> {
    let is_required = parameters.take("ssl").is_some();
    let mut roots = parameters.take("sslrootcert");
    let trusts_system = roots.as_deref() == Some("system");
    if trusts_system {
        roots = None;
    }
    let mode = match parameters.take("sslmode") {
        Some(mode) => Some(mode.parse().map_err(|_| ConnectionStringError::SslMode)?),
        None if trusts_system => Some(Mode::VerifyFull),
        None => None,
    };
    if is_required && matches!(mode, Some(Mode::Disable | Mode::Allow | Mode::Prefer)) {
        return Err(ConnectionStringError::SslContradiction);
    }
    // A public authority signs for anybody, so its signature proves nothing without the name.
    let needs_system = trusts_system || mode == Some(Mode::VerifyCa) && roots.is_none();
    if needs_system && mode != Some(Mode::VerifyFull) {
        return Err(ConnectionStringError::SystemRoots);
    }
    let identity = match (parameters.take("sslcert"), parameters.take("sslkey")) {
        (Some(certificate), Some(key)) => Some(IdentityFiles { certificate, key }),
        (None, None) => None,
        _ => return Err(ConnectionStringError::HalfAnIdentity),
    };
    Ok(Tls {
        mode,
        is_required,
        roots,
        identity,
    })
}

/// The library's own timeout covers only the socket, and not TLS or the login.
fn take_connect_timeout(parameters: &mut Parameters) -> Result<Duration, ConnectionStringError> {
    let Some(seconds) = parameters.take("connect_timeout") else {
        return Ok(DEFAULT_CONNECT_TIMEOUT);
    };
    match seconds.parse::<u16>() {
        Ok(0) => Ok(DEFAULT_CONNECT_TIMEOUT),
        Ok(seconds) => Ok(Duration::from_secs(seconds.into())),
        Err(_) => Err(ConnectionStringError::ConnectTimeout),
    }
}

fn servers(mut parameters: Parameters, tls: &Tls) -> Result<Vec<Server>, ConnectionStringError> {
    // A standby would serve old state, so the only server that will do is one that takes writes.
    let attributes = parameters.take("target_session_attrs");
    if !matches!(
        attributes.as_deref(),
        None | Some("any" | "read-write" | "primary")
    ) {
        return Err(ConnectionStringError::SessionAttributes);
    }

    let mut hosts = parameters.take_list("host");
    let addresses = parameters.take_list("hostaddr");
    let ports = parameters.take_list("port");
    if hosts.is_empty() {
        hosts.clone_from(&addresses);
    }
    if hosts.is_empty() {
        hosts.push("localhost".into());
    }
    let ports_fit = ports.len() <= 1 || ports.len() == hosts.len();
    let addresses_fit = addresses.is_empty() || addresses.len() == hosts.len();
    if !ports_fit || !addresses_fit {
        return Err(ConnectionStringError::ServerCounts);
    }

    let mut shared = parameters.into_config()?;
    shared.target_session_attrs(TargetSessionAttrs::ReadWrite);
    let mut servers = Vec::new();
    for (index, host) in hosts.iter().enumerate() {
        let port = match ports.get(index).or(ports.first()) {
            Some(port) if !port.is_empty() => {
                port.parse().map_err(|_| ConnectionStringError::Port)?
            }
            _ => DEFAULT_PORT,
        };
        let mut config = shared.clone();
        config.host(host).port(port);
        if let Some(address) = addresses.get(index) {
            let address = address
                .parse()
                .map_err(|_| ConnectionStringError::HostAddress)?;
            config.hostaddr(address);
        }
        let address = config.get_hostaddrs().first().copied();
        servers.push(Server {
            name: format!("{host}:{port}"),
            mode: tls.mode_for(transport(host, address)),
            config,
        });
    }
    Ok(servers)
}

/// An `address` is what is dialled, and `host` then only names the server for its certificate.
fn transport(host: &str, address: Option<IpAddr>) -> Transport {
    match address.or_else(|| host.parse().ok()) {
        Some(address) if address.to_canonical().is_loopback() => Transport::Loopback,
        None if host.starts_with('/') => Transport::Socket,
        None if host.eq_ignore_ascii_case("localhost") => Transport::Loopback,
        _ => Transport::Network,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn parse(text: &str) -> Result<Target, ConnectionStringError> {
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
        let user = config.get_user().unwrap_or("-");
        let database = config.get_dbname().unwrap_or("-");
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
    fn only_a_url_without_a_port_takes_the_variables() {
        for (text, meaning) in [
            ("postgres://[::1]", "-  ::1:9 - prefer"),
            ("postgres://db:/d", "-  db:9 d verify-full"),
            ("postgres://db:5432", "-  db:5432 - verify-full"),
            ("postgres://a,b:7", "-  a:5432,b:7 - verify-full"),
            ("postgres://:7", "-  localhost:7 - prefer"),
            ("postgres://%2Frun/d", "-  /run:9 d disable"),
        ] {
            let variable = |name: &str| (name == "PGPORT").then(|| "9".into());
            let target = Target::parse(text, variable).unwrap();
            assert_eq!(shown(&target), meaning, "{text}");
        }
    }

    #[test]
    fn the_last_value_of_a_parameter_wins() {
        for text in [
            "postgres://a@one:1/d?user=u&host=db&port=7",
            "host=one port=1 user=u dbname=d host=db port=7",
        ] {
            assert_eq!(shown(&parse(text).unwrap()), "u  db:7 d verify-full");
        }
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
            ("postgres://u:hunter2%ff@db/d", "UTF-8"),
            (" ", "empty"),
        ] {
            let error = parse(text).err().unwrap().to_string();
            assert!(
                error.contains(hint) && !error.contains("hunter2"),
                "{text}: {error}"
            );
        }
    }
}
