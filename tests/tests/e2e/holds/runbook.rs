//! The commands of docs/incident.md, run as they are written, through the incident that it tells of.

use std::fs;

use towline_tests::prelude::*;

use super::{close_window, is_held, towline};
use crate::support::{
    output::has_words,
    rights::{EVERYTHING, RBAC, grant, rule},
    works::{apply_work, work_for_all},
};

const IMAGE: &str = "/spec/template/spec/containers/0/image";

/// Runs the page's blocks one by one, as an editor.
struct Operator {
    fleet: Fleet,
    home: Folder,
    config: String,
    blocks: std::vec::IntoIter<String>,
}

impl Operator {
    async fn start() -> Result<Self> {
        let fleet = Fleet::two().await?;
        let name = "towline:default:the-editor";
        let editor = json!({"apiGroup": RBAC, "kind": "User", "name": name});
        let mut deployments = rule("deployments", EVERYTHING);
        deployments["apiGroups"] = json!(["apps"]);
        let rules = [deployments, rule("pods", &["get", "list"])];
        for (agent, kind) in fleet.agents.iter().zip(["shop", "lab"]) {
            grant(&agent.plane, &fleet.namespace, &editor, &rules).await?;
            let label = format!("label cluster {} kind={kind}", agent.cluster);
            towline(&fleet.broker, &label).await?;
        }
        let token = fleet.client.access_token("default", "editor").await?;
        let page = fs::read_to_string(repository().join("docs/incident.md"))?;
        let page = page.replace("-n till", &format!("-n {}", fleet.namespace));
        let blocks = page.split("```sh\n").skip(1);
        let blocks = blocks.filter_map(|rest| rest.split("```").next());
        Ok(Self {
            config: fleet.broker.config_for(&token, fleet.broker.address())?,
            home: Folder::new("operator")?,
            blocks: blocks.map(String::from).collect::<Vec<_>>().into_iter(),
            fleet,
        })
    }

    async fn run_next_block(&mut self) -> Result<String> {
        let script = self.blocks.next().context("the page has too few blocks")?;
        let path = format!(
            "{}:{}:{}",
            executable("towline")?.with_file_name("").display(),
            component("kubectl")?.with_file_name("").display(),
            std::env::var("PATH")?
        );
        let shell = Command::new("bash")
            .args(["-euc", &script])
            .env("PATH", path)
            .env("HOME", self.home.path())
            .env("TOWLINE_CONFIG", &self.config);
        shell.timeout(secs(180)).ok().await
    }

    fn till(&self, image: &str) -> Value {
        deployment(&self.fleet.namespace, "till", image)
    }

    async fn ship(&self, image: &str) -> Result<()> {
        let work = work_for_all("till", &[self.till(image)], json!({}));
        apply_work(&self.fleet.broker, &work).await?;
        self.fleet.client.wait_for_work("till", "Healthy").await?;
        Ok(())
    }

    /// The shop's pods begin to crash, long after their rollout.
    async fn crash_pods(&self) -> Result<()> {
        let plane = self.fleet.plane();
        for pod in plane.list("v1", "Pod", &self.fleet.namespace).await? {
            let name = text(&pod["metadata"]["name"]);
            let mut spec = pod["spec"]["containers"].clone();
            spec[0]["image"] = node::FAILING_IMAGE.into();
            let pod = object("v1", "Pod", &self.fleet.namespace, name);
            plane
                .patch(&pod, json!({"spec": {"containers": spec}}))
                .await?;
        }
        Ok(())
    }
}

#[tokio::test]
async fn the_runbook_takes_a_fleet_through_an_incident() -> Result<()> {
    let mut operator = Operator::start().await?;
    operator.ship("till:1.4").await?;
    operator.ship("till:1.5").await?;
    close_window(&operator.fleet.broker, "eu-1").await?;
    operator.crash_pods().await?;
    let client = operator.fleet.client.clone();
    client.wait_for_work("till", "Degraded").await?;
    let till = operator.till("");
    let shop = operator.fleet.agents[0].plane.clone();
    let lab = operator.fleet.agents[1].plane.clone();

    let stopped = operator.run_next_block().await?;
    has_words(&stopped, &["the-editor", "tills are crashing"])?;

    let seen = operator.run_next_block().await?;
    has_words(
        &seen,
        &[
            "Degraded",
            "WorkDegraded",
            "CrashLoopBackOff",
            "+ - image: till:1.5",
            "CLUSTER",
        ],
    )?;

    operator.run_next_block().await?;
    eventually("the hotfix to show", async || {
        let status = client.assignment("till", "eu-1").await?;
        let has_drift = status.objects.iter().any(|it| !it.drift.is_empty());
        ensure!(has_drift && status.state == "Healthy", "{status:?}");
        Ok(())
    })
    .await?;
    assert_eq!(
        shop.get(&till).await?.pointer(IMAGE),
        Some(&json!("till:1.4"))
    );

    operator.run_next_block().await?;
    is_held(&client, "till", "eu-1").await?;

    operator.run_next_block().await?;
    client
        .wait_for_assignment("till", "eu-1", "Healthy", None)
        .await?;
    let sets = shop
        .list("apps/v1", "ReplicaSet", &operator.fleet.namespace)
        .await?;
    let revisions = sets.iter().map(|set| {
        text(&set["metadata"]["annotations"]["deployment.kubernetes.io/revision"]).to_owned()
    });
    // The bad image did not come back between the thaw and the undo.
    assert_eq!(revisions.max().as_deref(), Some("3"));
    assert_eq!(
        lab.get(&till).await?.pointer(IMAGE),
        Some(&json!("till:1.5"))
    );

    operator.run_next_block().await?;
    client.wait_for_work("till", "Healthy").await?;
    assert_eq!(
        lab.get(&till).await?.pointer(IMAGE),
        Some(&json!("till:1.4"))
    );
    assert_eq!(operator.blocks.next(), None);
    Ok(())
}
