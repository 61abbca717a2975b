//! Kubernetes clients that reach a member through the broker and its agent.

mod access;
mod brokers;
mod clients;
mod load;
mod outages;
mod redirects;

use towline_tests::{endpoint::Endpoint, prelude::*};

/// Without a version, an API server on an older etcd waits three seconds for its cache and then
/// ends the watch.
const WATCH: &str = "watch=true&resourceVersion=0";

/// Somebody with a kubeconfig from `towline kubeconfig`.
struct User {
    kubeconfig: String,
    folder: Folder,
}

impl User {
    /// `printing` is the `towline kubeconfig` command.
    async fn from(printing: Command) -> Result<Self> {
        let folder = Folder::new("kube")?;
        Ok(Self {
            kubeconfig: folder.write("config", printing.ok().await?)?,
            folder,
        })
    }

    /// Of `eu-1`, with the fleet's namespace as its default.
    async fn with_token(fleet: &Fleet, token: &str) -> Result<Self> {
        Self::from(
            fleet
                .broker
                .cli_as(token, &["kubeconfig", "eu-1", "-n", &fleet.namespace])?,
        )
        .await
    }

    /// `the-editor`, who may do anything in the fleet's namespace.
    async fn editor(fleet: &Fleet) -> Result<Self> {
        allow(fleet, "Group", "towline:default:editor").await?;
        Self::with_token(
            fleet,
            &fleet.client.access_token("default", "editor").await?,
        )
        .await
    }

    fn run(&self, program: &str, args: &[&str]) -> Result<Command> {
        let command = Command::new(component(program)?).env("KUBECONFIG", &self.kubeconfig);
        let homes = [
            "HELM_CACHE_HOME",
            "HELM_CONFIG_HOME",
            "HELM_DATA_HOME",
            "KUBECACHEDIR",
        ];
        let command = homes.into_iter().fold(command, |command, home| {
            command.env(home, self.folder.file("home"))
        });
        Ok(command.current_dir(self.folder.path()).args(args))
    }

    fn kubectl(&self, args: &[&str]) -> Result<Command> {
        self.run("kubectl", args)
    }

    fn token(&self) -> Result<String> {
        self.endpoint()?
            .token
            .context("the kubeconfig has no token")
    }

    fn endpoint(&self) -> Result<Endpoint> {
        Endpoint::from_kubeconfig(&self.kubeconfig)
    }
}

/// Lets a user or a group do anything in the fleet's namespace, and waits until that counts.
async fn allow(fleet: &Fleet, kind: &str, name: &str) -> Result<()> {
    let rbac = "rbac.authorization.k8s.io";
    let mut binding = object(
        &format!("{rbac}/v1"),
        "RoleBinding",
        &fleet.namespace,
        &unique("tunnel"),
    );
    binding["roleRef"] = json!({"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"});
    binding["subjects"] = json!([{"apiGroup": rbac, "kind": kind, "name": name}]);
    fleet.plane().apply(&binding).await?;
    let asked = json!({"namespace": fleet.namespace, "verb": "get", "resource": "pods"});
    let review = json!({"spec": {"user": name, "groups": [name], "resourceAttributes": asked}});
    eventually("the role binding to count", async || {
        let answer = fleet
            .plane()
            .post(
                "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                &review,
            )
            .await?;
        ensure!(answer["status"]["allowed"] == true, "{answer}");
        Ok(())
    })
    .await
}

fn config_maps_path(fleet: &Fleet) -> String {
    format!("/api/v1/namespaces/{}/configmaps", fleet.namespace)
}

/// Requires a Kubernetes `Status` with this code, whose message holds `words`.
fn is_status((code, body): (u16, String), wanted: u16, words: &str) -> Result<()> {
    let status: Value = serde_json::from_str(&body).with_context(|| format!("{code}: {body}"))?;
    let fits =
        code == wanted && status["code"] == wanted && text(&status["message"]).contains(words);
    ensure!(
        fits && status["kind"] == "Status",
        "wanted {wanted} and {words:?}, not {code}: {body}"
    );
    Ok(())
}

/// Waits until the agent has no request open to its API server.
async fn all_requests_end(agent: &Agent) -> Result<()> {
    eventually("the agent's requests to end", async || {
        let open = agent
            .telemetry
            .metrics()
            .await?
            .sum("towline_tunnel_open_requests", &[]);
        ensure!(open == Some(0.0), "{open:?} are open");
        Ok(())
    })
    .await
}
