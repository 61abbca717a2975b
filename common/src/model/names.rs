//! Names and labels, by the rules of Kubernetes.

use std::{collections::BTreeMap, fmt, ops::Deref, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::model::{short_text::ShortText, text::quote};

pub type Labels = BTreeMap<String, String>;

pub const DEFAULT_WORKSPACE: &str = "default";
const MAX_LABELS: usize = 128;
const NAME_EDGES: &str = "starting and ending with a letter or digit";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("a name is required")]
    Empty,
    #[error(
        "{} is not a valid name: use at most 63 lowercase letters, digits and '-', {NAME_EDGES}",
        quote(.0)
    )]
    NotALabel(String),
    #[error(
        "{} is not a valid name: use at most 253 lowercase letters, digits, '-' and '.', {NAME_EDGES}",
        quote(.0)
    )]
    NotASubdomain(String),
    #[error("{} is not NAMESPACE/NAME", quote(.0))]
    NoNamespace(String),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LabelError {
    #[error("{} is not a valid label key: use {LABEL_WORD}", quote(.0))]
    Key(String),
    #[error("{} is not a valid label value: use {LABEL_WORD}", quote(.0))]
    Value(String),
    #[error("{0} labels are over the limit of {MAX_LABELS}")]
    TooMany(usize),
    #[error("{} is not KEY=VALUE", quote(.0))]
    NotAPair(String),
}

/// The name of a workspace, a cluster or a Work. Cheap to clone; the empty default only bounds
/// ranges.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Name(ShortText);

impl Name {
    /// For workspaces, clusters and namespaces.
    pub fn label(text: &str) -> Result<Self, NameError> {
        match text {
            "" => Err(NameError::Empty),
            _ if is_dns_label(text) => Ok(Self(text.into())),
            _ => Err(NameError::NotALabel(text.into())),
        }
    }

    /// For Works and service accounts.
    pub fn subdomain(text: &str) -> Result<Self, NameError> {
        match text {
            "" => Err(NameError::Empty),
            _ if is_dns_subdomain(text) => Ok(Self(text.into())),
            _ => Err(NameError::NotASubdomain(text.into())),
        }
    }

    /// A cluster as a workspace knows it: NAME, or OWNER/NAME if it is shared.
    pub fn cluster(text: &str) -> Result<Self, NameError> {
        for part in text.splitn(2, '/') {
            Self::label(part)?;
        }
        Ok(Self(text.into()))
    }

    /// OWNER/NAME: a cluster's name in a workspace that it is shared with.
    pub fn shared(owner: &Self, cluster: &Self) -> Self {
        Self(format!("{owner}/{cluster}").into())
    }

    /// The owner's workspace and the owner's name for a shared cluster.
    pub fn split_shared(&self) -> Option<(Self, Self)> {
        let (owner, cluster) = self.0.split_once('/')?;
        Some((Self(owner.into()), Self(cluster.into())))
    }
}

impl Deref for Name {
    type Target = str;
    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// A ServiceAccount, written NAMESPACE/NAME.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Account {
    pub namespace: Name,
    pub name: Name,
}

impl Account {
    /// An empty text is no account.
    pub fn optional(text: &str) -> Result<Option<Self>, NameError> {
        if text.is_empty() {
            return Ok(None);
        }
        text.parse().map(Some)
    }
}

impl FromStr for Account {
    type Err = NameError;
    fn from_str(text: &str) -> Result<Self, NameError> {
        let (namespace, name) = text
            .split_once('/')
            .ok_or_else(|| NameError::NoNamespace(text.into()))?;
        Ok(Self {
            namespace: Name::label(namespace)?,
            name: Name::subdomain(name)?,
        })
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Whether `text` is made of letters, with `punctuation` allowed between them.
fn is_word(
    text: &str,
    max_bytes: usize,
    is_letter: impl Fn(char) -> bool + Copy,
    punctuation: &str,
) -> bool {
    text.len() <= max_bytes
        && text.starts_with(is_letter)
        && text.ends_with(is_letter)
        && text
            .chars()
            .all(|c| is_letter(c) || punctuation.contains(c))
}

fn is_lowercase_or_digit(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

fn is_dns_label(text: &str) -> bool {
    is_word(text, 63, is_lowercase_or_digit, "-")
}

pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253
        && text
            .split('.')
            .all(|part| is_word(part, 253, is_lowercase_or_digit, "-"))
}

fn is_label_word(text: &str) -> bool {
    is_word(text, 63, |c| c.is_ascii_alphanumeric(), "-_.")
}

const LABEL_WORD: &str =
    "at most 63 letters, digits, '-', '_' and '.', starting and ending with a letter or digit";

pub fn check_label_key(key: &str) -> Result<(), LabelError> {
    let is_valid = match key.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_label_word(name),
        None => is_label_word(key),
    };
    if !is_valid {
        return Err(LabelError::Key(key.into()));
    }
    Ok(())
}

pub fn check_label_value(value: &str) -> Result<(), LabelError> {
    if !value.is_empty() && !is_label_word(value) {
        return Err(LabelError::Value(value.into()));
    }
    Ok(())
}

pub fn check_labels(labels: &Labels) -> Result<(), LabelError> {
    if labels.len() > MAX_LABELS {
        return Err(LabelError::TooMany(labels.len()));
    }
    for (key, value) in labels {
        check_label_key(key)?;
        check_label_value(value)?;
    }
    Ok(())
}

/// Reads the KEY=VALUE of a command line.
pub fn parse_label(text: &str) -> Result<(String, String), LabelError> {
    let Some((key, value)) = text.split_once('=') else {
        return Err(LabelError::NotAPair(text.into()));
    };
    check_label_key(key)?;
    check_label_value(value)?;
    Ok((key.into(), value.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_kubernetes() {
        for bad in ["", "Eu", "eu_1", "-eu", "eu-", "a.b", "é", &"a".repeat(64)] {
            assert!(Name::label(bad).is_err(), "{bad}");
        }
        assert!(Name::subdomain("shop.web-1").is_ok() && Name::subdomain("shop..web").is_err());
        assert!(
            Name::cluster("ops/eu-1").is_ok()
                && Name::cluster("a/b/c").is_err()
                && Name::cluster("/a").is_err()
        );
        assert!(parse_label("example.com/Tier=").is_ok() && parse_label("a b=c").is_err());
    }
}
