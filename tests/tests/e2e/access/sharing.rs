//! Lending a cluster to another workspace, whose Works run as the account that the owner named.

use tonic::Code;
use towline_tests::{prelude::*, refused};

use crate::support::rights::{grant, rule, user};

const SHARED: &str = "default/eu-1";

/// `eu-1` on offer to the workspace `guest`, for an account that may only handle ConfigMaps in one
/// namespace.
struct Offer {
    fleet: Fleet,
    token: String,
    guest: Client,
}

impl Offer {
    async fn make() -> Result<Self> {
        let fleet = Fleet::one().await?;
        let ns = &fleet.namespace;
        fleet
            .plane()
            .apply(&object("v1", "ServiceAccount", ns, "lodger"))
            .await?;
        let lodger = user(&format!("system:serviceaccount:{ns}:lodger"));
        grant(fleet.plane(), ns, &lodger, &[rule("configmaps", &["*"])]).await?;

        fleet.client.create_workspace("guest").await?;
        fleet
            .cli(&["label", "cluster", "eu-1", "owner=yes"])?
            .ok()
            .await?;
        let account = format!("{ns}/lodger");
        fleet
            .cli(&[
                "cluster",
                "share",
                "eu-1",
                "--with",
                "guest",
                "--service-account",
                &account,
            ])?
            .ok()
            .await?;
        let token = fleet.client.access_token("guest", "admin").await?;
        Ok(Self {
            guest: fleet.broker.client_as(Some(&token), None)?,
            token,
            fleet,
        })
    }

    fn cli(&self, args: &[&str]) -> Result<Command> {
        self.fleet.broker.cli_as(&self.token, args)
    }

    /// Accepts, delivers one ConfigMap as the guest, and returns it.
    async fn move_in(&self) -> Result<Value> {
        self.cli(&["cluster", "accept", SHARED])?.ok().await?;
        let settings = config_map(&self.fleet.namespace, "guests", "1");
        self.guest
            .apply(work("app", &[SHARED], &[&settings]))
            .await?;
        self.guest.wait_for_work("app", "Healthy").await?;
        self.fleet.plane().get(&settings).await
    }

    async fn ends(&self) -> Result<()> {
        eventually("the share to end", async || {
            refused(self.guest.cluster_status(SHARED).await, Code::NotFound, &[])
        })
        .await?;
        assert!(
            self.fleet
                .client
                .cluster_is("eu-1", "Ready")
                .await?
                .shares
                .is_empty()
        );
        Ok(())
    }
}

#[tokio::test]
async fn a_guests_works_start_once_it_accepts_and_always_run_as_the_named_account() -> Result<()> {
    let offer = Offer::make().await?;
    let fleet = &offer.fleet;
    let guest = &offer.guest;
    let ns = &offer.fleet.namespace;
    let audit = fleet.agent().audit()?;
    let settings = config_map(ns, "settings", "1");
    let mut app = work("app", &[SHARED], &[&settings]);
    app.spec.get_or_insert_default().service_account = "kube-system/default".into();
    guest.apply(app).await?;
    assert_eq!(
        guest.cluster_is(SHARED, "Pending").await?.reason,
        "AwaitingAcceptance"
    );
    guest.work_is("app", "Pending").await?;

    offer
        .cli(&["cluster", "accept", SHARED, "--label", "guest=yes"])?
        .ok()
        .await?;
    guest.wait_for_work("app", "Healthy").await?;
    assert_eq!(
        json!(guest.cluster_metadata(SHARED).await?.labels),
        json!({"guest": "yes"})
    );
    assert_eq!(
        json!(fleet.client.cluster_metadata("eu-1").await?.labels),
        json!({"owner": "yes"})
    );
    let listed = fleet
        .client
        .workspaces()
        .list_workspaces(v1::ListWorkspacesRequest::default())
        .await?
        .into_inner();
    let owned: Vec<_> = listed
        .workspaces
        .iter()
        .map(|workspace| workspace.clusters)
        .collect();
    assert_eq!(owned, [1, 0], "a shared cluster counts for its owner alone");

    let forbidden = object("v1", "Secret", ns, "forbidden");
    guest
        .apply(work("greedy", &[SHARED], &[&forbidden]))
        .await?;
    eventually("the member to refuse", async || {
        let status = guest.assignment("greedy", SHARED).await?;
        ensure!(status.reason == "Forbidden", "{status:?}");
        Ok(())
    })
    .await?;
    fleet.plane().absent(&forbidden).await?;
    let calls = audit.matching(|call| {
        call.namespace == *ns && !call.name.is_empty() && call.resource != "namespaces"
    })?;
    let account = format!("system:serviceaccount:{ns}:lodger");
    assert!(
        calls.iter().any(|call| call.is_write())
            && calls.iter().all(|call| call.acting_as == account),
        "{calls:#?}"
    );

    offer
        .cli(&["delete", "cluster", SHARED])?
        .exits(1)
        .await?
        .complains_of(&["unshare"])?;
    let onwards = [
        "cluster",
        "share",
        SHARED,
        "--with",
        "default",
        "--service-account",
        "kube-system/default",
    ];
    offer
        .cli(&onwards)?
        .exits(1)
        .await?
        .complains_of(&["owner"])
}

#[tokio::test]
async fn a_guest_that_leaves_has_its_objects_released() -> Result<()> {
    let offer = Offer::make().await?;
    let delivered = offer.move_in().await?;
    offer.cli(&["cluster", "unshare", SHARED])?.ok().await?;
    offer.ends().await?;
    let kept = offer.fleet.plane().get(&delivered).await?;
    let owner: Value =
        serde_json::from_str(text(&kept["metadata"]["annotations"]["towline.dev/owner"]))?;
    assert_eq!(
        (uid(&kept), &owner["released"]),
        (uid(&delivered), &json!(true))
    );
    Ok(())
}

#[tokio::test]
async fn an_owner_can_purge_a_guest_and_keeps_its_own_work_of_the_same_name() -> Result<()> {
    let offer = Offer::make().await?;
    let owners = offer.fleet.deliver_one("app").await?;
    let guests = offer.move_in().await?;
    offer
        .fleet
        .cli(&["cluster", "unshare", SHARED, "--with", "guest", "--purge"])?
        .ok()
        .await?;
    offer.ends().await?;
    offer.fleet.plane().absent(&guests).await?;
    offer.fleet.plane().untouched(&owners).await
}
