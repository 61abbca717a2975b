//! The command line's configuration file, of which the broker writes the first.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    model::{encoding, manifest},
    runtime::files,
};

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Config {
    pub current_context: String,
    pub contexts: BTreeMap<String, Context>,
}

/// One broker, and how to sign in to it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Context {
    /// HOST:PORT, tried in order.
    pub brokers: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub workspace: String,
    pub token: String,
    /// PEM. Without it, the system's roots are trusted.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ca: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is not a Towline configuration: {problem}", path.display())]
    Malformed {
        path: PathBuf,
        problem: ParseConfigError,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum ParseConfigError {
    #[error(transparent)]
    Encoding(#[from] encoding::DecodeError),
    #[error(transparent)]
    Syntax(#[from] manifest::SyntaxError),
    #[error("line {line}: a second document starts here")]
    SecondDocument { line: usize },
    #[error(
        "it is {0}; name the broker's admin.yaml, or a file that `towline config set-context` wrote"
    )]
    OtherKindOfFile(&'static str),
    #[error(transparent)]
    UnknownField(serde_json::Error),
    /// serde's own message would quote the value, which may be a token.
    #[error("{0} has the wrong type; quote it if it is text")]
    WrongType(serde_path_to_error::Path),
}

impl Config {
    /// `None` if there is no such file.
    pub fn load(path: &Path) -> Result<Option<Self>, ConfigError> {
        let bytes = match fs::read(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(cause) if cause.kind() == io::ErrorKind::IsADirectory => {
                return Err(ConfigError::Malformed {
                    path: path.into(),
                    problem: ParseConfigError::OtherKindOfFile("a folder"),
                });
            }
            other => other.map_err(|cause| ConfigError::Io {
                path: path.into(),
                cause,
            })?,
        };
        Self::parse(bytes)
            .map(Some)
            .map_err(|problem| ConfigError::Malformed {
                path: path.into(),
                problem,
            })
    }

    pub fn parse(bytes: Vec<u8>) -> Result<Self, ParseConfigError> {
        let text = encoding::decode(&bytes)?;
        let mut documents = manifest::documents(&text).collect::<Result<Vec<_>, _>>()?;
        if let Some(second) = documents.get(1) {
            return Err(ParseConfigError::SecondDocument { line: second.line });
        }
        let Some(mut document) = documents.pop() else {
            return Ok(Self::default());
        };
        match &document.value {
            Value::String(_) => {
                return Err(ParseConfigError::OtherKindOfFile(
                    "plain text, as a token or a certificate is",
                ));
            }
            value if value["kind"] == "Config" => {
                return Err(ParseConfigError::OtherKindOfFile("a kubeconfig"));
            }
            _ => drop_blanks(&mut document.value),
        }
        serde_path_to_error::deserialize(document.value).map_err(|error| {
            if error.inner().to_string().starts_with("unknown field") {
                ParseConfigError::UnknownField(error.into_inner())
            } else {
                ParseConfigError::WrongType(error.path().clone())
            }
        })
    }

    pub fn save(&self, path: &Path) -> Result<(), ConfigError> {
        let write = || {
            if let Some(folder) = path.parent() {
                fs::DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(folder)?;
            }
            let yaml = manifest::to_yaml(self).map_err(io::Error::other)?;
            files::replace(path, yaml.as_bytes(), files::PRIVATE)
        };
        write().map_err(|cause| ConfigError::Io {
            path: path.into(),
            cause,
        })
    }
}

/// A key with nothing after it means the same as no key.
fn drop_blanks(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| !field.is_null());
        fields.values_mut().for_each(drop_blanks);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blank_value_is_no_value_and_a_wrong_one_is_not_quoted() {
        let config = Config::parse(
            b"currentContext:\r\ncontexts:\r\n  a:\r\n    workspace:\r\n    token: t\r\n".into(),
        );
        let config = config.unwrap();
        assert_eq!(
            (&*config.current_context, &*config.contexts["a"].workspace),
            ("", "")
        );
        assert_eq!(config.contexts["a"].token, "t");
        let error = Config::parse(b"contexts: {a: {token: 12345}}".into())
            .err()
            .unwrap()
            .to_string();
        assert!(
            error.starts_with("contexts.a.token has the wrong type") && !error.contains("12345"),
            "{error}"
        );
    }

    #[test]
    fn a_neighbouring_file_is_named_for_what_it_is() {
        for (text, what) in [
            ("abc.def\n", "a token"),
            ("apiVersion: v1\nkind: Config", "a kubeconfig"),
        ] {
            let error = Config::parse(text.into()).err().unwrap().to_string();
            assert!(
                error.contains(what) && error.contains("admin.yaml") && !error.contains("abc"),
                "{error}"
            );
        }
        assert!(
            Config::load(Path::new("."))
                .err()
                .unwrap()
                .to_string()
                .contains("it is a folder")
        );
    }
}
