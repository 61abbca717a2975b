//! The flags that shape the agent's pod, laid over what is installed already.

use std::{
    io,
    path::{Path, PathBuf},
};

use clap::Args;
use serde_json::Value;
use towline_common::{
    kubernetes::install::{self, AgentInstall, Proxy},
    model::{address::Address, manifest::items},
};

use crate::{
    args,
    error::{Error, Result},
};

#[derive(Args)]
#[command(next_help_heading = "The agent (what is not given stays as it is)")]
pub(super) struct AgentFlags {
    /// Towline's image, where the cluster can pull it [default: towline:VERSION]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// The Secret in the agent's namespace to pull it with
    #[arg(long, value_name = "NAME", value_parser = args::subdomain_name)]
    pull_secret: Option<String>,
    /// Make that Secret from a Docker config.json
    #[arg(long, value_name = "FILE")]
    pull_secret_file: Option<PathBuf>,
    /// Reach the broker through http://[USER:PASSWORD@]HOST:PORT, which is kept in a Secret. ""
    /// removes it
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// Hosts to reach without the proxy
    #[arg(long, value_name = "LIST", requires = "proxy")]
    no_proxy: Option<String>,
    /// Dial these, in order, instead of the address that the broker advertises
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    broker: Vec<Address>,
    /// The ClusterRole that says what Works may do. "" binds none [default: cluster-admin]
    #[arg(long, value_name = "NAME", value_parser = role_name)]
    cluster_role: Option<String>,
    /// Of clusterStatus, execution, workStatus, serviceExport and tunnel: '*' is all, and '-NAME'
    /// leaves one out
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        allow_hyphen_values = true
    )]
    controllers: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("use letters, digits, '-', '_', '.' and ':'")]
struct InvalidRoleName;

fn role_name(text: &str) -> Result<String, InvalidRoleName> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
    if !text.chars().all(is_plain) {
        return Err(InvalidRoleName);
    }
    Ok(text.into())
}

#[derive(Debug, thiserror::Error)]
enum PullSecretError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error("it is not a Docker config.json with \"auths\"")]
    NotDockerConfig,
}

fn read_docker_config(path: &Path) -> Result<Vec<u8>, PullSecretError> {
    let bytes = std::fs::read(path)?;
    match serde_json::from_slice::<Value>(&bytes) {
        Ok(config) if config["auths"].is_object() => Ok(bytes),
        _ => Err(PullSecretError::NotDockerConfig),
    }
}

impl AgentFlags {
    pub(super) fn are_given(&self) -> bool {
        self.image.is_some()
            || self.pull_secret.is_some()
            || self.pull_secret_file.is_some()
            || self.proxy.is_some()
            || !self.broker.is_empty()
            || self.cluster_role.is_some()
            || !self.controllers.is_empty()
    }

    /// The agent with these settings, and the Secrets that they bring.
    pub(super) fn apply_to(&self, mut agent: AgentInstall) -> Result<(AgentInstall, Vec<Value>)> {
        let mut secrets = Vec::new();
        agent.image = self.image.clone().unwrap_or(agent.image);
        if !self.broker.is_empty() {
            agent.brokers = self.broker.iter().map(Address::to_string).collect();
        }
        if let Some(role) = &self.cluster_role {
            agent.cluster_role = Some(role.clone()).filter(|role| !role.is_empty());
        }
        if !self.controllers.is_empty() {
            install::running_controllers(&self.controllers, "--controllers")
                .map_err(Error::usage)?;
            agent.controllers.clone_from(&self.controllers);
        }
        let made = self
            .pull_secret_file
            .as_ref()
            .map(|_| install::PULL_SECRET.into());
        agent.pull_secret = self.pull_secret.clone().or(made).or(agent.pull_secret);
        if let Some(path) = &self.pull_secret_file {
            let config = read_docker_config(path).map_err(|error| {
                Error::Failed(format!("--pull-secret-file {}: {error}", path.display()))
            })?;
            secrets.extend(agent.pull_secret_object(&config));
        }
        match self.proxy.as_deref() {
            None => {}
            Some("") => agent.proxy = None,
            Some(url)
                if url.starts_with("http://") && url.parse::<tonic::transport::Uri>().is_ok() =>
            {
                let no_proxy = self
                    .no_proxy
                    .clone()
                    .or(agent.proxy.and_then(|proxy| proxy.no_proxy));
                agent.proxy = Some(Proxy {
                    secret: install::PROXY_SECRET.into(),
                    no_proxy,
                });
                secrets.extend(agent.proxy_secret_object(url));
            }
            // The value is not repeated, as it may hold a password.
            Some(_) => {
                return Err(Error::Usage(
                    "--proxy must be http://[USER:PASSWORD@]HOST:PORT".into(),
                ));
            }
        }
        Ok((agent, secrets))
    }
}

/// The settings of an installed Deployment, and what people commonly change on one.
pub(super) fn read_installed(deployment: &Value, defaults: AgentInstall) -> AgentInstall {
    let pod = &deployment["spec"]["template"]["spec"];
    let container = items(&pod["containers"])
        .find(|container| container["name"] == "agent")
        .unwrap_or(&Value::Null);
    let variable = |name: &str| items(&container["env"]).find(|variable| variable["name"] == name);
    let owned = |value: &Value| value.as_str().map(str::to_owned);
    let proxy_secret =
        variable("HTTPS_PROXY").and_then(|url| owned(&url["valueFrom"]["secretKeyRef"]["name"]));
    let token = items(&pod["volumes"]).find(|volume| volume["name"] == "token");
    let flag = |prefix| {
        let values = items(&container["args"])
            .filter_map(|word| word.as_str()?.strip_prefix::<&str>(prefix));
        values
            .flat_map(|list| list.split(','))
            .map(str::to_owned)
            .collect()
    };
    AgentInstall {
        image: owned(&container["image"]).unwrap_or(defaults.image),
        brokers: flag("--broker="),
        controllers: flag("--controllers="),
        token_secret: token
            .and_then(|volume| owned(&volume["secret"]["secretName"]))
            .unwrap_or(defaults.token_secret),
        pull_secret: owned(&pod["imagePullSecrets"][0]["name"]),
        proxy: proxy_secret.map(|secret| Proxy {
            secret,
            no_proxy: variable("NO_PROXY").and_then(|hosts| owned(&hosts["value"])),
        }),
        replicas: deployment["spec"]["replicas"]
            .as_u64()
            .and_then(|count| count.try_into().ok())
            .unwrap_or(1)
            .max(1),
        resources: container.get("resources").cloned(),
        ..defaults
    }
}
