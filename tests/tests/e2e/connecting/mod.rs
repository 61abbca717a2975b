//! Towline connects to an API server as kubectl does, and stays connected.

mod cuts;
mod kubeconfigs;
mod oidc;
mod plugins;
mod rotation;

use std::{path::Path, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use tonic::body::Body;
use towline_common::kubernetes;
use towline_tests::{Identity, prelude::*};

const EXEC_V1: &str = "client.authentication.k8s.io/v1";
const REVIEWS: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";

/// A shared plane, and a folder for a kubeconfig and the files that it names.
struct Desk {
    plane: Arc<ControlPlane>,
    namespace: String,
    folder: Folder,
    /// The plane's entry in a kubeconfig.
    cluster: Value,
}

fn read_json(path: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}

fn decoded(data: &Value) -> Result<String> {
    Ok(String::from_utf8(BASE64_STANDARD.decode(text(data))?)?)
}

impl Desk {
    async fn new() -> Result<Self> {
        let plane = ControlPlane::shared(0).await?;
        let cluster =
            read_json(&plane.user_kubeconfig("nobody")?)?["clusters"][0]["cluster"].take();
        Ok(Self {
            namespace: plane.new_namespace().await?,
            folder: Folder::new("desk")?,
            plane,
            cluster,
        })
    }

    /// A kubeconfig's entry for an administrator.
    fn admin(&self, name: &str) -> Result<Value> {
        Ok(read_json(&self.plane.admin_kubeconfig(name)?)?["users"][0]["user"].take())
    }

    fn identity(&self, name: &str) -> Result<Identity> {
        let user = self.admin(name)?;
        Ok(Identity {
            certificate: decoded(&user["client-certificate-data"])?,
            key: decoded(&user["client-key-data"])?,
        })
    }

    /// A ServiceAccount's, and so a JWT.
    async fn token(&self, name: &str) -> Result<String> {
        let kubeconfig = read_json(
            &self
                .plane
                .service_account_kubeconfig(&self.namespace, name)
                .await?,
        )?;
        Ok(text(&kubeconfig["users"][0]["user"]["token"]).into())
    }

    /// Writes the folder's kubeconfig, and returns its path.
    fn kubeconfig(&self, user: &Value) -> Result<String> {
        let kubeconfig = json!({
            "current-context": "member",
            "contexts": [{"name": "member", "context": {"cluster": "member", "user": "member"}}],
            "clusters": [{"name": "member", "cluster": self.cluster}],
            "users": [{"name": "member", "user": user}],
        });
        self.folder.write("config", kubeconfig.to_string())
    }

    /// A user whose plugin is a shell script, run in the folder.
    fn plugin(&self, script: &str) -> Value {
        let args = ["-c", &format!("cd \"$DESK\"; {script}")];
        let env = [json!({"name": "DESK", "value": self.folder.path()})];
        json!({"exec": {"apiVersion": EXEC_V1, "interactiveMode": "Never", "command": "sh", "args": args, "env": env}})
    }

    /// Writes what a plugin prints to the file `credential`, in one step.
    fn issue(&self, status: Value) -> Result<()> {
        let credential = json!({"apiVersion": EXEC_V1, "kind": "ExecCredential", "status": status});
        let draft = self.folder.write("draft", credential.to_string())?;
        Ok(std::fs::rename(draft, self.folder.file("credential"))?)
    }

    /// Requires that kubectl and Towline are the same user with a kubeconfig, and returns that
    /// user.
    async fn as_with_kubectl(&self, kubeconfig: &str) -> Result<Value> {
        let theirs = self
            .plane
            .kubectl(&["--kubeconfig", kubeconfig, "auth", "whoami", "-o", "json"])?
            .json()
            .await?;
        let ours = Caller::of(kubeconfig).await?.user().await?;
        ensure!(
            ours == theirs["status"]["userInfo"],
            "{ours} is not as with kubectl: {theirs}"
        );
        Ok(ours)
    }
}

/// The connection that the agent, the operator and `towline join` share, in this process.
struct Caller(kubernetes::Connection);

impl Caller {
    async fn of(kubeconfig: &str) -> Result<Self> {
        Ok(Self(
            kubernetes::Connection::open(Some(Path::new(kubeconfig)), 1).await?,
        ))
    }

    async fn send(&self, request: http::Request<Body>) -> Result<Value> {
        let response = self.0.relay(request).await?;
        ensure!(response.status().is_success(), "{}", response.status());
        Ok(serde_json::from_slice(
            &response.into_body().collect().await?.to_bytes(),
        )?)
    }

    /// Asks for something that only a known user may have.
    async fn is_let_in(&self) -> Result<()> {
        self.send(http::Request::get("/api").body(Body::empty())?)
            .await
            .map(drop)
    }

    async fn user(&self) -> Result<Value> {
        let request = http::Request::post(REVIEWS).header("content-type", "application/json");
        let mut review = self
            .send(request.body(Body::new(Full::new(Bytes::from("{}"))))?)
            .await?;
        Ok(review["status"]["userInfo"].take())
    }

    /// `name` is a user's, or a ServiceAccount's.
    async fn becomes(&self, name: &str) -> Result<()> {
        eventually(&format!("the caller to be {name}"), async || {
            let user = self.user().await?;
            ensure!(
                text(&user["username"]).rsplit(':').next() == Some(name),
                "{user}"
            );
            Ok(())
        })
        .await
    }
}
