//! Cut links, restarts and churn, on three clusters. `eu-1` and `us-1` export, and `ap-1` is
//! watched.

use tokio::try_join;
use towline_tests::prelude::*;

use super::support::*;
use crate::support::{
    barriers::{connections_failed, failed_connections},
    store::commits,
};

const EU: (&str, &[&str]) = ("eu-1", &["10.1.0.1"]);
const US: (&str, &[&str]) = ("us-1", &["10.2.0.1"]);
const SLICES: usize = 10;
const ENDPOINTS_A_SLICE: usize = 100;

struct Set {
    broker: Broker,
    /// Between `eu-1` and the broker.
    relay: Relay,
    ap: Agent,
    eu: Agent,
    us: Agent,
}

#[tokio::test]
async fn endpoints_go_only_after_a_silence_that_a_broker_has_counted() -> Result<()> {
    let ([ap, eu, us], broker) = try_join!(planes(), Broker::start_with(grace("1h")))?;
    let relay = Relay::start(broker.address())?;
    let relayed = Agent::builder(&broker, &eu, "eu-1").via(&relay).join();
    let (ap, eu, us) = try_join!(
        join(&broker, &ap, "ap-1"),
        relayed,
        join(&broker, &us, "us-1")
    )?;
    let set = Set {
        broker,
        relay,
        ap,
        eu,
        us,
    };

    let ports = json!([{"name": "http", "port": 80}, {"name": "admin", "port": 81}]);
    export(
        &set.eu.plane,
        &service_with("web", json!({"ports": ports})),
        EU.1,
    )
    .await?;
    export(&set.eu.plane, &http_service("only"), EU.1).await?;
    export(&set.us.plane, &http_service("web"), US.1).await?;
    for agent in set.agents() {
        wait_for_import(&agent.plane, "web", &[EU, US]).await?;
        wait_for_import(&agent.plane, "only", &[EU]).await?;
    }
    set.a_thousand_endpoints_churn().await?;
    set.restarts_rewrite_nothing().await?;
    set.a_new_broker_empties_nothing().await?;
    set.silence_withdraws_and_an_outage_does_not().await
}

impl Set {
    fn agents(&self) -> [&Agent; 3] {
        [&self.ap, &self.eu, &self.us]
    }

    async fn wait_until_heard(&self, wanted: &[&str]) -> Result<()> {
        eventually("the broker to hear the exporters", async || {
            let web = self
                .broker
                .cli(&["get", "service", "shop/web", "-o", "json"])?
                .json()
                .await?;
            let sources = web["status"]["clusters"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(|it| it["silent"] != true);
            let mut heard: Vec<_> = sources.map(|source| text(&source["cluster"])).collect();
            heard.sort();
            ensure!(heard == wanted, "it hears {heard:?}");
            Ok(())
        })
        .await
    }

    async fn a_thousand_endpoints_churn(&self) -> Result<()> {
        let source = &self.eu.plane;
        let plane = &self.ap.plane;
        let addresses = |index: usize, round: usize| -> Vec<_> {
            (1..=ENDPOINTS_A_SLICE)
                .map(|host| format!("10.{}.{index}.{host}", 100 + round))
                .collect()
        };
        let mut rounds = [0; SLICES];
        let write = async |index, round| {
            source
                .apply(&slice(
                    "big",
                    &format!("big-{index}"),
                    &addresses(index, round),
                ))
                .await
        };
        let arrive = async |rounds: [usize; SLICES]| {
            let all: Vec<_> = (0..SLICES)
                .flat_map(|index| addresses(index, rounds[index]))
                .collect();
            let all: Vec<_> = all.iter().map(String::as_str).collect();
            wait_for_import(plane, "big", &[("eu-1", &all)]).await?;
            wait_for_import(&self.us.plane, "big", &[("eu-1", &all)]).await
        };
        source.apply(&http_service("big")).await?;
        for index in 0..SLICES {
            write(index, 0).await?;
        }
        let before = self.relay.bytes(Direction::Up);
        create(source, &export_of("big")).await?;
        arrive(rounds).await?;
        let whole = self.relay.bytes(Direction::Up) - before;

        are_quiet(&[&self.ap]).await?;
        let audit = self.ap.audit()?;
        let before = self.relay.bytes(Direction::Up);
        rounds[3] = 1;
        write(3, 1).await?;
        arrive(rounds).await?;
        let sent = self.relay.bytes(Direction::Up) - before;
        assert!(
            sent < whole / 3,
            "one slice took {sent} bytes, and all {whole}"
        );
        eventually("the write to be logged", async || {
            audit.matching(is_tested_write)?.pop().context("it is not")
        })
        .await?;
        are_quiet(&[&self.ap]).await?;
        let writes = audit.matching(is_tested_write)?;
        assert_eq!(writes.len(), 1, "{writes:?}");

        let committed = commits(&self.broker).await?;
        let changes = 100;
        for change in 0..changes {
            let index = change * 7 % SLICES;
            rounds[index] += 1;
            write(index, rounds[index]).await?;
        }
        arrive(rounds).await?;
        // Facts about the new APIs may be reported meanwhile.
        assert!(commits(&self.broker).await? - committed < changes as f64 / 10.0);
        Ok(())
    }

    async fn restarts_rewrite_nothing(&self) -> Result<()> {
        are_quiet(&self.agents()).await?;
        let audits = [self.ap.audit()?, self.eu.audit()?, self.us.audit()?];
        let up = self.relay.bytes(Direction::Up);
        let down = self.relay.bytes(Direction::Down);
        self.relay.cut();
        self.eu
            .plane
            .apply(&slice("only", "only", &["10.1.0.2"]))
            .await?;
        wait_for_import(&self.eu.plane, "only", &[("eu-1", &["10.1.0.2"])]).await?;
        // The 1,000 addresses alone are more than this.
        let again = (
            self.relay.bytes(Direction::Up) - up,
            self.relay.bytes(Direction::Down) - down,
        );
        assert!(
            again.0.max(again.1) < 10_000,
            "a reconnection took {again:?} bytes"
        );

        self.agents().into_iter().try_for_each(Agent::restart)?;
        self.broker.restart().await?;
        self.eu.plane.apply(&slice("only", "only", EU.1)).await?;
        for agent in self.agents() {
            wait_for_import(&agent.plane, "only", &[EU]).await?;
        }
        self.wait_until_heard(&["eu-1", "us-1"]).await?;
        are_quiet(&self.agents()).await?;
        for audit in audits {
            let writes = audit.matching(|it| it.is_write() && it.namespace == SHOP)?;
            assert!(
                writes.len() <= 2 && writes.iter().all(|it| it.resource == "endpointslices"),
                "{writes:#?}"
            );
        }
        Ok(())
    }

    /// Nobody who is running has ever heard `eu-1`.
    async fn a_new_broker_empties_nothing(&self) -> Result<()> {
        let plane = &self.ap.plane;
        let before = [
            plane.get(&import_of("web")).await?,
            derived(plane, "web").await?,
            derived(plane, "only").await?,
        ];
        self.relay.refuse();
        self.broker.restart().await?;
        self.ap.restart()?;
        self.us
            .plane
            .apply(&slice("web", "web", &["10.2.0.2"]))
            .await?;
        wait_for_import(plane, "web", &[EU, ("us-1", &["10.2.0.2"])]).await?;
        self.us.plane.apply(&slice("web", "web", US.1)).await?;
        wait_for_import(plane, "web", &[EU, US]).await?;
        has(plane, "only", &[EU]).await?;
        for object in &before {
            plane.untouched(object).await?;
        }

        // What was withdrawn while it was away goes when it returns.
        self.eu.plane.delete(&export_of("big")).await?;
        self.relay.restore();
        eventually("the withdrawn Service to go", async || {
            lacks(plane, "big").await
        })
        .await
    }

    async fn silence_withdraws_and_an_outage_does_not(&self) -> Result<()> {
        let plane = &self.ap.plane;
        let is_withdrawn = async || {
            lacks(plane, "only").await?;
            ensure!(
                derived(plane, "web").await?["spec"]["ports"]
                    .as_array()
                    .map(Vec::len)
                    == Some(1)
            );
            has(plane, "web", &[US]).await
        };
        self.relay.refuse();
        self.broker.set_options(grace("2s"));
        self.broker.restart().await?;
        eventually(
            "a cluster that was never heard to be withdrawn",
            is_withdrawn,
        )
        .await?;
        self.relay.restore();
        wait_for_import(plane, "web", &[EU, US]).await?;

        self.relay.refuse();
        eventually("a cluster that fell silent to be withdrawn", is_withdrawn).await?;
        has(&self.eu.plane, "web", &[EU, US]).await?;
        self.relay.restore();
        wait_for_import(plane, "web", &[EU, US]).await?;

        let failed = failed_connections(&self.ap).await?;
        self.broker.kill();
        let is_whole = async || has(plane, "web", &[EU, US]).await;
        // Twice the grace.
        consistently(secs(4), "an outage empties nothing", &is_whole).await?;
        // It has seen its session end, and has tried again since.
        connections_failed(&self.ap, failed + 2).await?;
        is_whole().await
    }
}
