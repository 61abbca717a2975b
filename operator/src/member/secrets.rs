//! The Secrets that an Agent names: where each is, what its copy is called, and how it is read.

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use towline_common::kubernetes::install;

use super::resource::{Agent, Mode};

#[derive(Debug, thiserror::Error)]
pub(super) enum SecretError {
    #[error("there is no Secret {name} in {namespace}")]
    Absent { name: String, namespace: String },
    #[error("the Secret {name} has no key {key}")]
    NoKey { name: String, key: &'static str },
    #[error("the key {key} of the Secret {name} is not text")]
    NotText { name: String, key: &'static str },
}

/// A Secret that an Agent names, and that its pods need a copy of.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum SecretInput {
    Kubeconfig,
    Token,
    Pull,
    Proxy,
}

impl SecretInput {
    /// The kubeconfig comes first, because the member says whether a token is still needed.
    pub(super) const ALL: [Self; 4] = [Self::Kubeconfig, Self::Token, Self::Pull, Self::Proxy];

    pub(super) fn field(self) -> &'static str {
        match self {
            Self::Kubeconfig => "spec.hosted.kubeconfigSecret",
            Self::Token => "spec.joinTokenSecret",
            Self::Pull => "spec.imagePullSecret",
            Self::Proxy => "spec.proxy.secret",
        }
    }

    pub(super) fn source(self, agent: &Agent) -> Option<&str> {
        match self {
            Self::Kubeconfig => agent.spec.hosted.as_ref()?.kubeconfig_secret.as_deref(),
            Self::Token => agent.spec.join_token_secret.as_deref(),
            Self::Pull => agent.spec.image_pull_secret.as_deref(),
            Self::Proxy => agent.spec.proxy.as_ref()?.secret.as_deref(),
        }
    }

    pub(super) fn copy_name(self, agent: &Agent, mode: Mode) -> String {
        let suffix = match self {
            Self::Kubeconfig => "kubeconfig",
            Self::Token => "token",
            Self::Pull => "pull",
            Self::Proxy => "proxy",
        };
        format!("{}-{suffix}", agent.deployment_name(mode))
    }

    pub(super) fn key(self) -> &'static str {
        match self {
            Self::Kubeconfig => install::KUBECONFIG_KEY,
            Self::Token => install::TOKEN_KEY,
            Self::Pull => ".dockerconfigjson",
            Self::Proxy => install::PROXY_KEY,
        }
    }

    pub(super) fn read(self, secret: &Secret) -> Result<&str, SecretError> {
        let name = secret.name_any();
        let key = self.key();
        match secret.data.as_ref().and_then(|data| data.get(key)) {
            Some(value) if !value.0.is_empty() => {
                str::from_utf8(&value.0).map_err(|_| SecretError::NotText { name, key })
            }
            _ => Err(SecretError::NoKey { name, key }),
        }
    }
}
