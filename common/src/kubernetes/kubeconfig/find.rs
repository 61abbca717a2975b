//! Finds the cluster and the user to connect with: in a named file, in $KUBECONFIG, at home, or in
//! the pod.

use std::{
    env,
    path::{Path, PathBuf},
};

use super::{Cluster, Kubeconfig, KubeconfigError, User};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// One context of a kubeconfig.
#[derive(Clone, Default)]
pub(in crate::kubernetes) struct Profile {
    pub(in crate::kubernetes) cluster: Cluster,
    pub(in crate::kubernetes) user: User,
    pub(in crate::kubernetes) user_name: String,
    /// The file that holds the user, if one does.
    pub(in crate::kubernetes) user_file: Option<PathBuf>,
    /// It is the pod's service account.
    pub(in crate::kubernetes) is_in_cluster: bool,
    cluster_name: String,
}

impl Profile {
    /// The user as its file has it now. None if the file is unusable, or has given the cluster's
    /// name to another.
    pub(in crate::kubernetes) fn reread_user(&self) -> Option<User> {
        // A pipe cannot be read twice.
        let file = self.user_file.as_ref().filter(|file| file.is_file())?;
        // It may be half written, and what was read before still stands.
        let kubeconfig = Kubeconfig::read(file).ok()?;
        let cluster = kubeconfig
            .clusters
            .iter()
            .find(|named| named.name == self.cluster_name);
        if cluster.is_some_and(|named| named.cluster.server != self.cluster.server) {
            return None;
        }
        let named = kubeconfig
            .users
            .into_iter()
            .find(|named| named.name == self.user_name)?;
        Some(named.user).filter(|user| *user != User::default())
    }
}

impl Kubeconfig {
    /// As with kubectl, a user that is not there is an anonymous one.
    pub(in crate::kubernetes) fn current(&self) -> Result<Profile, KubeconfigError> {
        let missing = |what, name: &str| KubeconfigError::Missing {
            what,
            name: name.into(),
        };
        let named = self
            .contexts
            .iter()
            .find(|named| named.name == self.current_context);
        let context = match named {
            Some(named) => &named.context,
            None if self.current_context.is_empty() => {
                return Err(KubeconfigError::NoCurrentContext);
            }
            None => return Err(missing("context", &self.current_context)),
        };
        let cluster = self
            .clusters
            .iter()
            .find(|named| named.name == context.cluster);
        let cluster = cluster.ok_or_else(|| missing("cluster", &context.cluster))?;
        let user = self.users.iter().find(|named| named.name == context.user);
        Ok(Profile {
            cluster: cluster.cluster.clone(),
            cluster_name: context.cluster.clone(),
            user: user.map(|named| named.user.clone()).unwrap_or_default(),
            user_name: context.user.clone(),
            user_file: user.and_then(|named| named.file.clone()),
            is_in_cluster: false,
        })
    }
}

/// None if there is no kubeconfig, and this is not a pod.
pub(in crate::kubernetes) fn find(
    named: Option<&Path>,
) -> Result<Option<Profile>, KubeconfigError> {
    if let Some(path) = named {
        return Kubeconfig::read(path)?.current().map(Some);
    }
    let mut files = default_files();
    files.retain(|file| file.exists());
    match merged(&files)?.current() {
        Err(KubeconfigError::NoCurrentContext) => match in_cluster() {
            None if !files.is_empty() => Err(KubeconfigError::NoCurrentContext),
            profile => Ok(profile),
        },
        outcome => outcome.map(Some),
    }
}

fn default_files() -> Vec<PathBuf> {
    match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => match env::home_dir() {
            Some(home) => vec![home.join(".kube/config")],
            None => Vec::new(),
        },
    }
}

fn merged(files: &[PathBuf]) -> Result<Kubeconfig, KubeconfigError> {
    let mut all = Kubeconfig::default();
    for path in files {
        let in_file = |problem| KubeconfigError::InFile {
            path: path.clone(),
            problem: Box::new(problem),
        };
        all.merge(Kubeconfig::read(path).map_err(in_file)?);
    }
    Ok(all)
}

fn in_cluster() -> Option<Profile> {
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
    let host = variable("KUBERNETES_SERVICE_HOST")?;
    let port = variable("KUBERNETES_SERVICE_PORT")?;
    let server = if host.contains(':') {
        format!("https://[{host}]:{port}")
    } else {
        format!("https://{host}:{port}")
    };
    let folder = Path::new(SERVICE_ACCOUNT);
    Some(Profile {
        cluster: Cluster {
            server,
            certificate_authority: folder.join("ca.crt"),
            ..Cluster::default()
        },
        user: User {
            token_file: folder.join("token"),
            ..User::default()
        },
        is_in_cluster: true,
        ..Profile::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_file_to_name_something_wins() {
        let mut all = Kubeconfig::default();
        for text in [
            "users: [{name: u, user: {token: first}}]",
            "current-context: a\ncontexts: [{name: a, context: {cluster: c, user: u}}]",
            "current-context: b\nusers: [{name: u, user: {token: last, as: x}}]\nclusters: [{name: c, cluster: {server: s}}]",
        ] {
            all.merge(Kubeconfig::parse(text).unwrap());
        }
        let profile = all.current().unwrap();
        assert_eq!(profile.cluster.server, "s");
        assert_eq!(profile.user.token, "first");
        assert_eq!(profile.user.as_user, "");
    }

    #[test]
    fn what_is_missing_is_named() {
        let refusal = |text| {
            Kubeconfig::parse(text)
                .unwrap()
                .current()
                .err()
                .unwrap()
                .to_string()
        };
        assert!(refusal("").contains("no current-context"));
        assert!(refusal("current-context: a").contains("no context named"));
        assert!(
            refusal("current-context: a\ncontexts: [{name: a, context: {cluster: c}}]")
                .contains("no cluster")
        );
    }
}
