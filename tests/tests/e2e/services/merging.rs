//! What the Multi-Cluster Services API promises, on three clusters. The steps share them, as they
//! are slow to start.

use tokio::{time::sleep, try_join};
use towline_tests::prelude::*;

use super::support::*;

struct Set<'a> {
    broker: &'a Broker,
    ap: &'a Agent,
    eu: &'a Agent,
    us: &'a Agent,
}

#[tokio::test]
async fn three_clusters_export_merge_and_import() -> Result<()> {
    let ([ap, eu, us], broker) = try_join!(planes(), Broker::start_with(grace("1h")))?;
    let (ap, eu, us) = try_join!(
        join(&broker, &ap, "ap-1"),
        join(&broker, &eu, "eu-1"),
        join(&broker, &us, "us-1")
    )?;
    let set = Set {
        broker: &broker,
        ap: &ap,
        eu: &eu,
        us: &us,
    };
    set.exports_merge_in_every_cluster().await?;
    set.the_command_line_lists_them().await?;
    set.an_import_is_repaired().await?;
    set.the_oldest_export_wins_a_conflict().await?;
    set.an_export_follows_its_service().await?;
    set.an_import_waits_for_its_namespace().await?;
    set.nothing_foreign_is_touched_and_nothing_imported_is_exported()
        .await?;
    set.a_refusal_is_reported_and_holds_up_nothing_else()
        .await?;
    are_quiet(&[&ap, &eu, &us]).await?;
    set.a_removed_cluster_is_withdrawn().await
}

impl Set<'_> {
    fn planes(&self) -> [&ControlPlane; 3] {
        [&self.ap.plane, &self.eu.plane, &self.us.plane]
    }

    async fn exports_merge_in_every_cluster(&self) -> Result<()> {
        let [ap, eu, us] = self.planes();
        eu.apply(&http_service("private")).await?;
        eu.apply(&slice("private", "private", &["10.1.9.9"]))
            .await?;
        export(eu, &http_service("web"), &["10.1.0.1", "10.1.0.2"]).await?;
        export(us, &http_service("web"), &["10.2.0.1"]).await?;
        for plane in self.planes() {
            wait_for_import(
                plane,
                "web",
                &[("eu-1", &["10.1.0.1", "10.1.0.2"]), ("us-1", &["10.2.0.1"])],
            )
            .await?;
            lacks(plane, "private").await?;
        }
        for wanted in [
            ["Valid", "True", "Valid"],
            ["Ready", "True", "Exported"],
            ["Conflict", "False", "NoConflicts"],
        ] {
            wait_for_condition(us, &export_of("web"), wanted).await?;
        }
        let import = ap.get(&import_of("web")).await?;
        let service = derived(ap, "web").await?;
        assert_eq!(import["spec"]["type"], "ClusterSetIP");
        assert_eq!(
            import["spec"]["ports"],
            json!([{"name": "http", "protocol": "TCP", "port": 80}])
        );
        assert_eq!(import["spec"]["ips"], service["spec"]["clusterIPs"]);
        for slice in imported_slices(ap, "web").await? {
            assert_eq!(
                slice["metadata"]["labels"]["kubernetes.io/service-name"],
                service["metadata"]["name"]
            );
            assert_eq!(slice["metadata"]["ownerReferences"][0]["uid"], uid(&import));
            assert_eq!(slice["ports"][0]["port"], 8080);
        }

        let conditions = json!({"ready": false, "serving": true, "terminating": true});
        let mut leaving = slice("web", "web", &["10.2.0.1"]);
        leaving["endpoints"][0] =
            json!({"addresses": ["10.2.0.1"], "conditions": conditions, "nodeName": "node-1"});
        us.apply(&leaving).await?;
        eventually("the endpoint's conditions, without its node", async || {
            let wanted = json!([{"addresses": ["10.2.0.1"], "conditions": conditions}]);
            let slices = imported_slices(ap, "web").await?;
            ensure!(
                slices.iter().any(|slice| slice["endpoints"] == wanted),
                "{slices:?}"
            );
            Ok(())
        })
        .await
    }

    async fn the_command_line_lists_them(&self) -> Result<()> {
        let viewer = self
            .broker
            .client()?
            .access_token("default", "viewer")
            .await?;
        let table = self
            .broker
            .cli_as(&viewer, &["get", "services"])?
            .ok()
            .await?;
        let rows: Vec<_> = table
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        assert_eq!(
            rows,
            [
                "NAME TYPE PORTS READY CLUSTERS CONFLICT",
                "shop/web ClusterSetIP 80/TCP 2/3 eu-1, us-1 no"
            ]
        );
        let web = self
            .broker
            .cli(&["get", "service", "shop/web", "-o", "json"])?
            .json()
            .await?;
        assert_eq!(
            web["status"]["clusters"][0],
            json!({"cluster": "eu-1", "endpoints": 2, "readyEndpoints": 2})
        );
        self.broker
            .cli(&["get", "service", "shop/private"])?
            .exits(1)
            .await?
            .complains_of(&["no cluster exports"])?;
        self.broker
            .cli(&["get", "service", "web"])?
            .exits(2)
            .await?
            .complains_of(&["NAMESPACE/NAME"])
    }

    async fn an_import_is_repaired(&self) -> Result<()> {
        let plane = &self.ap.plane;
        let slices = imported_slices(plane, "web").await?;
        let service = derived(plane, "web").await?;
        let name = |slice: &Value| {
            object(
                DISCOVERY,
                "EndpointSlice",
                SHOP,
                text(&slice["metadata"]["name"]),
            )
        };
        plane.delete(&name(&slices[0])).await?;
        plane
            .patch(
                &name(&slices[1]),
                json!({"endpoints": [{"addresses": ["10.9.9.9"]}]}),
            )
            .await?;
        plane
            .patch(
                &service,
                json!({"spec": {"selector": {"app": "x"}, "ports": [{"port": 81}]}}),
            )
            .await?;
        eventually("the repair", async || {
            ensure!(
                derived(plane, "web").await?["spec"] == service["spec"],
                "the derived Service differs"
            );
            has(
                plane,
                "web",
                &[("eu-1", &["10.1.0.1", "10.1.0.2"]), ("us-1", &["10.2.0.1"])],
            )
            .await
        })
        .await
    }

    async fn the_oldest_export_wins_a_conflict(&self) -> Result<()> {
        let [ap, eu, us] = self.planes();
        let headless = service_with(
            "db",
            json!({"clusterIP": "None", "ports": [{"name": "sql", "port": 5432}]}),
        );
        export(us, &headless, &["10.2.1.1"]).await?;
        us.patch(
            &slice("db", "db", &[""]),
            json!({"endpoints": [{"addresses": ["10.2.1.1"], "hostname": "db-0"}]}),
        )
        .await?;
        // Creation times are whole seconds, and a tie would go to the other cluster.
        sleep(secs(1)).await;
        let ports = json!([{"name": "sql", "port": 6000}, {"name": "metrics", "port": 9000}]);
        export(
            eu,
            &service_with("db", json!({"ports": ports, "sessionAffinity": "ClientIP"})),
            &["10.1.1.1"],
        )
        .await?;
        for plane in [eu, us] {
            let message = wait_for_condition(
                plane,
                &export_of("db"),
                ["Conflict", "True", "TypeConflict"],
            )
            .await?;
            assert!(
                message.contains("type and ports and session affinity") && message.contains("us-1"),
                "{message}"
            );
        }
        wait_for_import(
            ap,
            "db",
            &[("eu-1", &["10.1.1.1"]), ("us-1", &["10.2.1.1"])],
        )
        .await?;
        let import = ap.get(&import_of("db")).await?;
        let service = derived(ap, "db").await?;
        assert!(
            import["spec"]["type"] == "Headless" && import["spec"]["ips"].is_null(),
            "{import}"
        );
        assert_eq!(service["spec"]["clusterIP"], "None");
        assert_eq!(
            [0, 1].map(|index| service["spec"]["ports"][index]["port"].clone()),
            [5432, 9000]
        );
        assert!(
            imported_slices(ap, "db")
                .await?
                .iter()
                .any(|slice| slice["endpoints"][0]["hostname"] == "db-0")
        );

        us.delete(&export_of("db")).await?;
        wait_for_condition(eu, &export_of("db"), ["Conflict", "False", "NoConflicts"]).await?;
        eventually("the younger export to take over", async || {
            let import = ap.get(&import_of("db")).await?;
            let service = derived(ap, "db").await?;
            ensure!(
                import["spec"]["type"] == "ClusterSetIP"
                    && import["spec"]["ips"] == service["spec"]["clusterIPs"]
            );
            ensure!(
                service["spec"]["ports"][0]["port"] == 6000
                    && service["spec"]["sessionAffinity"] == "ClientIP"
            );
            has(ap, "db", &[("eu-1", &["10.1.1.1"])]).await
        })
        .await
    }

    async fn an_export_follows_its_service(&self) -> Result<()> {
        let [ap, eu, _] = self.planes();
        let request = create(eu, &export_of("late")).await?;
        wait_for_condition(eu, &request, ["Valid", "False", "NoService"]).await?;
        eu.apply(&service_with(
            "late",
            json!({"type": "ExternalName", "externalName": "db.example"}),
        ))
        .await?;
        wait_for_condition(eu, &request, ["Valid", "False", "InvalidServiceType"]).await?;
        lacks(ap, "late").await?;

        eu.delete(&http_service("late")).await?;
        export(eu, &http_service("late"), &["10.1.2.1"]).await?;
        wait_for_import(ap, "late", &[("eu-1", &["10.1.2.1"])]).await?;
        eu.delete(&http_service("late")).await?;
        wait_for_condition(eu, &request, ["Ready", "False", "Failed"]).await?;
        eventually("the import to go", async || lacks(ap, "late").await).await
    }

    async fn an_import_waits_for_its_namespace(&self) -> Result<()> {
        let [ap, eu, _] = self.planes();
        let audit = self.ap.audit()?;
        let import = object(MCS, "ServiceImport", "lab", "tool");
        eu.create_namespace("lab").await?;
        eu.apply(&service("lab", "tool", "NodePort")).await?;
        eu.apply(&object(MCS, "ServiceExport", "lab", "tool"))
            .await?;
        wait_for_condition(eu, &import, ["Ready", "True", "Ready"]).await?;
        // This comes later on the same stream.
        eu.apply(&slice("db", "db", &["10.1.1.2"])).await?;
        wait_for_import(ap, "db", &[("eu-1", &["10.1.1.2"])]).await?;
        assert!(
            audit
                .matching(|it| it.is_write() && it.namespace != SHOP)?
                .is_empty()
        );

        ap.create_namespace("lab").await?;
        wait_for_condition(ap, &import, ["Ready", "True", "Ready"])
            .await
            .map(drop)
    }

    async fn nothing_foreign_is_touched_and_nothing_imported_is_exported(&self) -> Result<()> {
        let [ap, eu, us] = self.planes();
        let again = create(
            ap,
            &export_of(text(&derived(ap, "web").await?["metadata"]["name"])),
        )
        .await?;
        wait_for_condition(ap, &again, ["Valid", "False", "InvalidServiceType"]).await?;

        let mut theirs = import_of("taken");
        theirs["spec"] = json!({"type": "Headless", "ports": []});
        let theirs = ap.apply(&theirs).await?;
        let mut relayed = slice("taken", "relayed", &["10.7.0.1"]);
        relayed["metadata"]["labels"][SOURCE_LABEL] = json!("elsewhere");
        eu.apply(&relayed).await?;
        export(eu, &http_service("taken"), &["10.1.3.1"]).await?;
        wait_for_import(us, "taken", &[("eu-1", &["10.1.3.1"])]).await?;
        assert!(
            self.ap
                .wait_for_log("cannot import a Service")
                .await?
                .contains("already exists")
        );
        eu.delete(&export_of("taken")).await?;
        eventually("the import to go", async || lacks(us, "taken").await).await?;
        ap.untouched(&theirs).await
    }

    async fn a_refusal_is_reported_and_holds_up_nothing_else(&self) -> Result<()> {
        let [ap, eu, _] = self.planes();
        let mut quota = object("v1", "ResourceQuota", SHOP, "full");
        quota["spec"] = json!({"hard": {"services": "0"}});
        ap.apply(&quota).await?;
        ap.patch_status(
            &quota,
            json!({"hard": {"services": "0"}, "used": {"services": "0"}}),
        )
        .await?;
        eventually("the quota to count", async || {
            let trial = ap
                .post(
                    "/api/v1/namespaces/shop/services?dryRun=All",
                    &http_service("trial"),
                )
                .await;
            trial.err().map(drop).context("a Service is still allowed")
        })
        .await?;
        export(eu, &http_service("extra"), &["10.1.4.1"]).await?;
        let message =
            wait_for_condition(ap, &import_of("extra"), ["Ready", "False", "Failed"]).await?;
        assert!(message.contains("quota"), "{message}");
        assert_eq!(imported_slices(ap, "extra").await?.len(), 1);
        ap.delete(&quota).await?;
        wait_for_import(ap, "extra", &[("eu-1", &["10.1.4.1"])]).await
    }

    async fn a_removed_cluster_is_withdrawn(&self) -> Result<()> {
        let kept = self.eu.plane.get(&import_of("db")).await?;
        self.broker
            .cli(&["delete", "cluster", "eu-1"])?
            .ok()
            .await?;
        wait_for_import(&self.ap.plane, "web", &[("us-1", &["10.2.0.1"])]).await?;
        eventually("its own Service to go", async || {
            lacks(&self.us.plane, "db").await
        })
        .await?;
        self.eu.plane.untouched(&kept).await
    }
}
