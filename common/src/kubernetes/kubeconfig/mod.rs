//! What a kubeconfig says, read as kubectl reads it. Nothing here is `Debug`, and no error quotes a
//! value.

mod find;
mod save;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

pub(super) use find::{Profile, find};
pub(super) use save::save_provider_config;
use serde::Deserialize;
use serde_json::Value;

use crate::model::{
    manifest::{self, SyntaxError},
    text::quote,
};

#[derive(Debug, thiserror::Error)]
pub enum KubeconfigError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error("it is YAML, but not a kubeconfig")]
    NotAKubeconfig,
    #[error("{0} has a value of the wrong type")]
    WrongType(String),
    #[error("it has no current-context; choose one with `kubectl config use-context`")]
    NoCurrentContext,
    #[error("it has no {what} named {}", quote(.name))]
    Missing { what: &'static str, name: String },
    #[error("{}: {problem}", .path.display())]
    InFile { path: PathBuf, problem: Box<Self> },
}

/// One file, or several that have been merged.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Kubeconfig {
    current_context: String,
    contexts: Vec<NamedContext>,
    clusters: Vec<NamedCluster>,
    users: Vec<NamedUser>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct NamedContext {
    name: String,
    context: Context,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Context {
    cluster: String,
    user: String,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct NamedCluster {
    name: String,
    cluster: Cluster,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct NamedUser {
    name: String,
    user: User,
    #[serde(skip)]
    file: Option<PathBuf>,
}

/// Here and in [`User`], an empty string is an absent field.
#[derive(Deserialize, Default, Clone)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub(super) server: String,
    pub(super) tls_server_name: String,
    pub(super) insecure_skip_tls_verify: bool,
    pub(super) certificate_authority: PathBuf,
    pub(super) certificate_authority_data: String,
    pub(super) proxy_url: String,
    pub(super) disable_compression: bool,
    pub(super) extensions: Vec<Extension>,
}

#[derive(Deserialize, Default, Clone)]
#[serde(default)]
pub(super) struct Extension {
    pub(super) name: String,
    pub(super) extension: Value,
}

#[derive(Deserialize, Default, Clone, PartialEq)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct User {
    pub(super) client_certificate: PathBuf,
    pub(super) client_certificate_data: String,
    pub(super) client_key: PathBuf,
    pub(super) client_key_data: String,
    pub(super) token: String,
    #[serde(rename = "tokenFile")]
    pub(super) token_file: PathBuf,
    pub(super) username: String,
    pub(super) password: String,
    #[serde(rename = "as")]
    pub(super) as_user: String,
    pub(super) as_uid: String,
    pub(super) as_groups: Vec<String>,
    pub(super) as_user_extra: BTreeMap<String, Vec<String>>,
    pub(super) auth_provider: Option<AuthProvider>,
    pub(super) exec: Option<Exec>,
}

#[derive(Deserialize, Default, Clone, PartialEq)]
#[serde(default)]
pub(super) struct AuthProvider {
    pub(super) name: String,
    pub(super) config: BTreeMap<String, String>,
}

/// How to run a credential plugin.
#[derive(Deserialize, Default, Clone, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Exec {
    pub(super) api_version: String,
    pub(super) command: PathBuf,
    pub(super) args: Vec<String>,
    pub(super) env: Vec<Variable>,
    pub(super) install_hint: String,
    pub(super) provide_cluster_info: bool,
    pub(super) interactive_mode: String,
}

#[derive(Deserialize, Default, Clone, PartialEq)]
#[serde(default)]
pub(super) struct Variable {
    pub(super) name: String,
    pub(super) value: String,
}

impl User {
    /// Keeps only whom to impersonate.
    pub(super) fn without_credentials(self) -> Self {
        Self {
            as_user: self.as_user,
            as_uid: self.as_uid,
            as_groups: self.as_groups,
            as_user_extra: self.as_user_extra,
            ..Self::default()
        }
    }
}

pub(super) fn is_set(path: &Path) -> bool {
    !path.as_os_str().is_empty()
}

impl Kubeconfig {
    pub(super) fn parse(text: &str) -> Result<Self, KubeconfigError> {
        let mut document = first_document(text)?;
        remove_nulls(&mut document);
        serde_path_to_error::deserialize(document)
            .map_err(|error| KubeconfigError::WrongType(error.path().to_string()))
    }

    fn read(path: &Path) -> Result<Self, KubeconfigError> {
        let mut kubeconfig = Self::parse(&crate::runtime::files::read_text(path)?)?;
        kubeconfig.anchor_at(&std::path::absolute(path)?);
        Ok(kubeconfig)
    }

    /// Paths are relative to the file that names them. A command without a slash is looked for in
    /// $PATH.
    fn anchor_at(&mut self, file: &Path) {
        let folder = file.parent().unwrap_or(file);
        let anchor = |path: &mut PathBuf| {
            if is_set(path) {
                *path = folder.join(&path);
            }
        };
        for named in &mut self.clusters {
            anchor(&mut named.cluster.certificate_authority);
        }
        for named in &mut self.users {
            named.file = Some(file.into());
            anchor(&mut named.user.client_certificate);
            anchor(&mut named.user.client_key);
            anchor(&mut named.user.token_file);
            if let Some(exec) = &mut named.user.exec
                && exec.command.to_string_lossy().contains('/')
            {
                anchor(&mut exec.command);
            }
        }
    }

    /// The first file to name something wins, as lookups take the first match.
    fn merge(&mut self, later: Self) {
        if self.current_context.is_empty() {
            self.current_context = later.current_context;
        }
        self.contexts.extend(later.contexts);
        self.clusters.extend(later.clusters);
        self.users.extend(later.users);
    }

    /// Whether it names no program, no identity provider and no file, in any of its contexts.
    pub(super) fn is_self_contained(&self) -> bool {
        let reaches_out = |user: &User| {
            let files = [&user.token_file, &user.client_certificate, &user.client_key];
            user.exec.is_some()
                || user.auth_provider.is_some()
                || files.into_iter().any(|path| is_set(path))
        };
        !self.users.iter().any(|named| reaches_out(&named.user))
            && !self
                .clusters
                .iter()
                .any(|named| is_set(&named.cluster.certificate_authority))
    }
}

fn first_document(text: &str) -> Result<Value, KubeconfigError> {
    let document = match manifest::documents(text).next() {
        None => Value::Object(serde_json::Map::new()),
        Some(Ok(document)) => document.value,
        Some(Err(error)) => with_repeated_keys(text).ok_or(error)?,
    };
    if document.is_object() {
        Ok(document)
    } else {
        Err(KubeconfigError::NotAKubeconfig)
    }
}

/// The manifest reader refuses a key that is given twice, where kubectl takes the last. This one's
/// errors quote the text.
fn with_repeated_keys(text: &str) -> Option<Value> {
    let options =
        serde_saphyr::options! { duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins };
    serde_saphyr::from_str_with_options(text, options).ok()
}

/// To Go, null is a field's zero value. An extension is its plugin's business.
pub(super) fn remove_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            for item in items {
                remove_nulls(item);
            }
        }
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            for (name, field) in fields {
                if name != "extension" {
                    remove_nulls(field);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn of(user: &Value, cluster: &Value) -> Kubeconfig {
        let document = json!({
            "users": [{"name": "u", "user": user}],
            "clusters": [{"name": "c", "cluster": cluster}],
        });
        Kubeconfig::parse(&document.to_string()).unwrap()
    }

    #[test]
    fn nulls_empty_files_and_unknown_fields_are_taken() {
        for text in [
            "",
            "# nothing\n",
            "clusters: null\nusers: []\ncontexts:\npreferences: {}\nnovelty: 1",
            "users: [{name: u, user: null}, null, {user: {exec: {args: null, env: [{name: A}]}, as-groups: null}}]",
            "clusters: [{cluster: {extensions: [{name: e, extension: null}]}}]",
        ] {
            assert!(Kubeconfig::parse(text).is_ok(), "{text}");
        }
    }

    #[test]
    fn the_last_of_a_repeated_key_and_the_first_document_count() {
        for text in [
            "current-context: a\ncurrent-context: b",
            "current-context: b\n---\ncurrent-context: c",
        ] {
            assert_eq!(Kubeconfig::parse(text).unwrap().current_context, "b");
        }
    }

    #[test]
    fn a_fault_is_located_and_not_quoted() {
        let refusal = |text| Kubeconfig::parse(text).err().unwrap().to_string();
        assert_eq!(
            refusal("users: [{user: {exec: sesame}}]"),
            "users[0].user.exec has a value of the wrong type"
        );
        assert_eq!(refusal("sesame"), "it is YAML, but not a kubeconfig");
        assert!(!refusal("users:\n- user: {token: \"sesame}\n").contains("sesame"));
    }

    #[test]
    fn paths_are_relative_to_their_file_and_a_bare_command_is_not_a_path() {
        for (command, wanted) in [
            ("aws", "aws"),
            ("./login", "/etc/kube/login"),
            ("/bin/login", "/bin/login"),
        ] {
            let mut kubeconfig = of(
                &json!({"tokenFile": "t", "exec": {"command": command}}),
                &json!({}),
            );
            kubeconfig.anchor_at(Path::new("/etc/kube/config"));
            let user = &kubeconfig.users[0].user;
            assert_eq!(user.exec.as_ref().unwrap().command, Path::new(wanted));
            assert_eq!(user.token_file, Path::new("/etc/kube/t"));
            assert!(!is_set(&user.client_key));
        }
    }

    #[test]
    fn a_self_contained_kubeconfig_names_no_program_and_no_file() {
        let user = json!({"token": "secret"});
        let cluster = json!({"certificate-authority-data": "Y2E="});
        assert!(of(&user, &cluster).is_self_contained());
        assert!(!of(&user, &json!({"certificate-authority": "ca.crt"})).is_self_contained());
        for user in [
            json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "login"}}),
            json!({"auth-provider": {"name": "oidc", "config": {}}}),
            json!({"tokenFile": "member.token"}),
            json!({"client-certificate": "tls.crt"}),
            json!({"client-key": "tls.key"}),
        ] {
            assert!(!of(&user, &cluster).is_self_contained(), "{user}");
        }
    }
}
