//! What identifies a Kubernetes object, and the marks that tools leave on one.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_proto::v1::Match;

use super::variable::with_placeholders;
use crate::model::{
    names::{Name, NameError, is_dns_subdomain},
    text::{glob, quote},
};

/// Holds the broker's id, so that an agent watches only what it manages.
pub const OWNER_LABEL: &str = "towline.dev/broker";
/// Names the Work that owns an object.
pub const OWNER_ANNOTATION: &str = "towline.dev/owner";

/// Identifies an object in a cluster. The API version is left out: it is a view of an object, not
/// part of its identity.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId {
    pub group: String,
    pub kind: String,
    pub name: String,
    /// Only a member knows whether a custom kind has namespaces, so until there it is assumed to.
    pub namespace: String,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum IdentityError {
    #[error("{0} must be a string; quote it")]
    NotAString(String),
    #[error("the manifest has no kind")]
    NoKind,
    #[error("kind {} is not valid", quote(.0))]
    Kind(String),
    #[error("the {kind} has no apiVersion")]
    NoApiVersion { kind: String },
    #[error("apiVersion {} is not GROUP/VERSION or VERSION", quote(.0))]
    ApiVersion(String),
    #[error("the {kind} has no metadata.name")]
    NoName { kind: String },
    #[error("the {kind} has no metadata.name; generateName cannot be kept applied")]
    GeneratedName { kind: String },
    #[error("metadata.name {} is not valid for any Kubernetes object", quote(.0))]
    Name(String),
    #[error("metadata.namespace: {0}")]
    Namespace(NameError),
}

/// The group ("" for the core) and the version.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

impl ObjectId {
    /// Checks all that will be put in a request's path. The name and the namespace may still hold
    /// variables.
    pub fn of(object: &Value, default_namespace: &str) -> Result<Self, IdentityError> {
        let api_version = string_at(object, "/apiVersion")?;
        let kind = string_at(object, "/kind")?;
        let name = string_at(object, "/metadata/name")?;
        check_type(api_version, kind)?;
        let (group, _version) = split_api_version(api_version);
        if name.is_empty() {
            let kind = kind.to_owned();
            return Err(match string_at(object, "/metadata/generateName")? {
                "" => IdentityError::NoName { kind },
                _ => IdentityError::GeneratedName { kind },
            });
        }
        check_name(&with_placeholders(name), name)?;
        let namespace = match string_at(object, "/metadata/namespace")? {
            _ if is_known_cluster_scoped(group, kind) => "",
            "" if default_namespace.is_empty() => "default",
            "" => default_namespace,
            written => {
                check_namespace(&with_placeholders(written), written)?;
                written
            }
        };
        Ok(Self {
            group: group.into(),
            kind: kind.into(),
            name: name.into(),
            namespace: namespace.into(),
        })
    }

    /// Checks the name and the namespace as they stand, once no variable in them will be replaced.
    pub fn check_final(&self) -> Result<(), IdentityError> {
        check_name(&self.name, &self.name)?;
        if self.namespace.is_empty() {
            Ok(())
        } else {
            check_namespace(&self.namespace, &self.namespace)
        }
    }

    /// Whether a rule or an override with this `match` applies to the object.
    pub fn matches(&self, matcher: &Match) -> bool {
        let fits = |pattern: &str, text| pattern.is_empty() || glob(pattern, text);
        fits(&matcher.name, &self.name)
            && fits(&matcher.kind, &self.kind)
            && fits(&matcher.namespace, &self.namespace)
            && matcher
                .group
                .as_ref()
                .is_none_or(|group| glob(group, &self.group))
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group == group
    }
}

/// Empty if the field is absent or null.
fn string_at<'a>(object: &'a Value, pointer: &str) -> Result<&'a str, IdentityError> {
    match object.pointer(pointer) {
        None | Some(Value::Null) => Ok(""),
        Some(Value::String(text)) => Ok(text),
        Some(_) => Err(IdentityError::NotAString(pointer[1..].replace('/', "."))),
    }
}

fn check_type(api_version: &str, kind: &str) -> Result<(), IdentityError> {
    if kind.is_empty() {
        return Err(IdentityError::NoKind);
    }
    if kind.len() > 63 || !kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
        return Err(IdentityError::Kind(kind.into()));
    }
    if api_version.is_empty() {
        return Err(IdentityError::NoApiVersion { kind: kind.into() });
    }
    let (group, version) = split_api_version(api_version);
    let has_bad_group = api_version.contains('/') && !is_dns_subdomain(group);
    if has_bad_group || Name::label(version).is_err() {
        return Err(IdentityError::ApiVersion(api_version.into()));
    }
    Ok(())
}

/// The error quotes the name as it was `written`, with its variables.
fn check_name(name: &str, written: &str) -> Result<(), IdentityError> {
    if name.len() > 1024
        || matches!(name, "." | "..")
        || name.contains(|c: char| "/%".contains(c) || c.is_control())
    {
        return Err(IdentityError::Name(written.into()));
    }
    Ok(())
}

fn check_namespace(namespace: &str, written: &str) -> Result<(), IdentityError> {
    if Name::label(namespace).is_err() {
        // So that the error quotes the variables.
        Name::label(written).map_err(IdentityError::Namespace)?;
    }
    Ok(())
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{}/{}", self.kind, self.name),
            namespace => write!(f, "{}/{namespace}/{}", self.kind, self.name),
        }
    }
}

fn is_known_cluster_scoped(group: &str, kind: &str) -> bool {
    match group {
        "" => matches!(kind, "Namespace" | "Node" | "PersistentVolume"),
        "rbac.authorization.k8s.io" => matches!(kind, "ClusterRole" | "ClusterRoleBinding"),
        "storage.k8s.io" => matches!(kind, "StorageClass" | "CSIDriver" | "VolumeAttributesClass"),
        "networking.k8s.io" => kind == "IngressClass",
        "scheduling.k8s.io" => kind == "PriorityClass",
        "admissionregistration.k8s.io" | "apiextensions.k8s.io" | "apiregistration.k8s.io" => true,
        "flowcontrol.apiserver.k8s.io" | "node.k8s.io" => true,
        _ => false,
    }
}
