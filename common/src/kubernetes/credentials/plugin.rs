//! The protocol of exec credential plugins, which is the same in v1beta1 and v1.

use std::{
    io::{self, IsTerminal},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    error::PluginError,
    issued::{Issued, renewal_time},
    process::{self, Attendance},
};
use crate::{
    kubernetes::{
        blocking::run_blocking,
        kubeconfig::{Cluster, Exec, remove_nulls},
        tls::{Authorities, Identity},
    },
    model::manifest,
};

/// Below the agent's deadline for a request, so that the plugin is what gets reported.
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(30);
/// Time for a person to sign in.
const TERMINAL_TIMEOUT: Duration = Duration::from_secs(300);
const CONFIG_EXTENSION: &str = "client.authentication.k8s.io/exec";

/// The `status` of the ExecCredential that a plugin prints.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    token: String,
    client_certificate_data: String,
    client_key_data: String,
    expiration_timestamp: Option<String>,
}

pub(super) async fn run(
    exec: &Exec,
    cluster: &Cluster,
    authorities: &Authorities,
) -> Result<Issued, PluginError> {
    let is_interactive = is_interactive(&exec.interactive_mode, io::stdin().is_terminal())?;
    let request = request(exec, cluster, authorities, is_interactive);
    let exec = exec.clone();
    run_blocking(move || execute(&exec, &request, is_interactive)).await
}

/// Blocks.
fn execute(exec: &Exec, request: &Value, is_interactive: bool) -> Result<Issued, PluginError> {
    // Anything but a terminal is a log.
    let is_watched = io::stderr().is_terminal();
    let inherit_if = |is_wanted| {
        if is_wanted {
            Stdio::inherit()
        } else {
            Stdio::null()
        }
    };
    let mut command = Command::new(locate(&exec.command));
    command.args(&exec.args);
    for variable in &exec.env {
        command.env(&variable.name, &variable.value);
    }
    command.env("KUBERNETES_EXEC_INFO", request.to_string());
    command.stdin(inherit_if(is_interactive));
    command.stderr(inherit_if(is_watched));
    let outcome = if is_interactive || is_watched {
        process::output(command, Attendance::AtTerminal, TERMINAL_TIMEOUT)
    } else {
        process::output(command, Attendance::Unattended, PLUGIN_TIMEOUT)
    };
    match outcome {
        Ok(output) => parse_output(output).ok_or(PluginError::BadOutput),
        Err(PluginError::CannotRun(io::ErrorKind::NotFound)) => Err(PluginError::NotInstalled {
            hint: on_one_line(&exec.install_hint),
        }),
        Err(error) => Err(error),
    }
}

fn on_one_line(text: &str) -> String {
    let spaced = text.replace(|c: char| c.is_whitespace() || c.is_control(), " ");
    spaced.trim().into()
}

fn is_interactive(mode: &str, has_terminal: bool) -> Result<bool, PluginError> {
    match mode {
        "Never" => Ok(false),
        "Always" if !has_terminal => Err(PluginError::NeedsTerminal),
        _ => Ok(has_terminal),
    }
}

/// Go looks in the caller's $PATH, and Rust in the one that the plugin is given.
fn locate(command: &Path) -> PathBuf {
    let is_program = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let list = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&list).filter(|folder| folder.is_absolute());
    folders
        .map(|folder| folder.join(command))
        .find(is_program)
        .unwrap_or_else(|| command.into())
}

fn request(
    exec: &Exec,
    cluster: &Cluster,
    authorities: &Authorities,
    is_interactive: bool,
) -> Value {
    let mut spec = json!({"interactive": is_interactive});
    if exec.provide_cluster_info {
        let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let config = cluster
            .extensions
            .iter()
            .find(|extension| extension.name == CONFIG_EXTENSION);
        let authority = match authorities {
            Authorities::Pem(pem) => Some(BASE64_STANDARD.encode(pem)),
            Authorities::System | Authorities::Unchecked => None,
        };
        spec["cluster"] = json!({
            "server": cluster.server,
            "tls-server-name": text(&cluster.tls_server_name),
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify.then_some(true),
            "certificate-authority-data": authority,
            "proxy-url": text(&cluster.proxy_url),
            "disable-compression": cluster.disable_compression.then_some(true),
        });
        remove_nulls(&mut spec);
        spec["cluster"]["config"] = json!(config.map(|config| &config.extension));
    }
    json!({"kind": "ExecCredential", "apiVersion": exec.api_version, "spec": spec})
}

/// JSON or YAML. Why it is unreadable is dropped, as that could quote it.
fn parse_output(output: Vec<u8>) -> Option<Issued> {
    let text = crate::model::encoding::decode(&output).ok()?;
    let mut document = manifest::documents(&text).next()?.ok()?.value;
    remove_nulls(&mut document);
    let status = Status::deserialize(document.get("status")?).ok()?;
    let has_certificate = !status.client_certificate_data.is_empty();
    let has_key = !status.client_key_data.is_empty();
    let identity = if has_certificate && has_key {
        Some(Identity {
            certificate: status.client_certificate_data.into(),
            key: status.client_key_data.into(),
        })
    } else if has_certificate || has_key || status.token.is_empty() {
        return None;
    } else {
        None
    };
    // Go's zero time stands for no expiry, and so does the last day of 9999, which is beyond a
    // Timestamp.
    let expiry = status
        .expiration_timestamp
        .and_then(|time| time.parse::<Timestamp>().ok());
    let expiry = expiry.filter(|time| time.as_second() >= 0);
    Some(Issued {
        token: status.token,
        identity,
        renew_at: expiry.and_then(renewal_time),
        expiry,
    })
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;
    use crate::kubernetes::kubeconfig::Extension;

    fn issued(status: Value) -> Option<Issued> {
        parse_output(json!({"status": status}).to_string().into_bytes())
    }

    #[test]
    fn a_plugin_gives_a_token_or_a_whole_pair_or_both() {
        let both =
            issued(json!({"token": "t", "clientCertificateData": "c", "clientKeyData": "k"}))
                .unwrap();
        assert!(both.token == "t" && both.identity.is_some());
        assert!(parse_output(b"status:\n  token: t\n".to_vec()).is_some());
        assert!(issued(json!({})).is_none());
        assert!(issued(json!({"token": "t", "clientKeyData": "k"})).is_none());
        assert!(parse_output(b"please sign in".to_vec()).is_none());
    }

    #[test]
    fn an_expiry_is_optional() {
        let renew_at = |expiry: Value| {
            issued(json!({"token": "t", "expirationTimestamp": expiry}))
                .unwrap()
                .renew_at
        };
        assert_eq!(renew_at(Value::Null), None);
        assert_eq!(renew_at(json!("0001-01-01T00:00:00Z")), None);
        assert!(renew_at(json!("2001-01-01T00:00:00+02:00")).unwrap() <= Instant::now());
        assert!(renew_at(json!("2200-01-01T00:00:00.5Z")).unwrap() > Instant::now());
        assert!(renew_at(json!("9999-12-31T23:59:59Z")).is_none_or(|time| time > Instant::now()));
    }

    #[test]
    fn only_a_terminal_makes_a_plugin_interactive() {
        assert!(!is_interactive("Never", true).unwrap());
        assert!(!is_interactive("IfAvailable", false).unwrap());
        assert!(is_interactive("", true).unwrap());
        assert!(is_interactive("Always", false).is_err());
    }

    #[test]
    fn the_cluster_is_described_only_on_request() {
        let extension = Extension {
            name: CONFIG_EXTENSION.into(),
            extension: json!({"audience": "a"}),
        };
        let cluster = Cluster {
            server: "https://k8s".into(),
            extensions: vec![extension],
            ..Cluster::default()
        };
        let spec = |provide_cluster_info| {
            let exec = Exec {
                provide_cluster_info,
                ..Exec::default()
            };
            request(&exec, &cluster, &Authorities::Pem(b"ca".to_vec()), false)["spec"].take()
        };
        assert_eq!(spec(false), json!({"interactive": false}));
        let wanted = json!({
            "server": "https://k8s",
            "certificate-authority-data": "Y2E=",
            "config": {"audience": "a"},
        });
        assert_eq!(spec(true)["cluster"], wanted);
    }
}
