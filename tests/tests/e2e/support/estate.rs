//! A broker, scripted shops, and one Work named `till`.

use std::{collections::BTreeMap, ops::Index, time::Duration};

use towline_tests::prelude::*;

use super::{barriers::is_in_flight, shop::Shop};

pub(crate) const WORK: &str = "till";
/// The broker notes the time every 250 ms, and acts on what is due every 500 ms.
const TIMER_DELAY: Duration = secs(1);

pub(crate) struct Estate {
    pub(crate) shops: BTreeMap<String, Shop>,
    pub(crate) broker: Broker,
    pub(crate) client: Client,
}

impl Index<&str> for Estate {
    type Output = Shop;

    fn index(&self, name: &str) -> &Shop {
        &self.shops[name]
    }
}

pub(crate) fn stage(name: &str, mut settings: Value) -> Value {
    settings["name"] = name.into();
    settings["selector"] = json!({"matchLabels": {"ring": name}});
    settings
}

/// Waits until the rollout is in `state`.
pub(crate) async fn rollout_is(client: &Client, state: &str) -> Result<v1::RolloutStatus> {
    work_rollout_is(client, WORK, state).await
}

pub(crate) async fn work_rollout_is(
    client: &Client,
    work: &str,
    state: &str,
) -> Result<v1::RolloutStatus> {
    eventually(&format!("the rollout to be {state}"), async || {
        let status = client.work_status(work).await?;
        status
            .rollout
            .clone()
            .filter(|rollout| rollout.state == state)
            .with_context(|| format!("{status:?}"))
    })
    .await
}

impl Estate {
    /// Each group is some names, and their labels: `("a b", "ring=canary")`.
    pub(crate) async fn of(groups: &[(&str, &str)]) -> Result<Self> {
        Self::on(Broker::start().await?, groups).await
    }

    async fn on(broker: Broker, groups: &[(&str, &str)]) -> Result<Self> {
        let mut estate = Self {
            shops: BTreeMap::new(),
            client: broker.client()?,
            broker,
        };
        for (names, labels) in groups {
            estate.add(names, labels).await?;
        }
        Ok(estate)
    }

    /// As [`Self::of`], with `v1` Healthy everywhere.
    pub(crate) async fn running(groups: &[(&str, &str)]) -> Result<Self> {
        Self::running_on(Broker::start().await?, groups).await
    }

    pub(crate) async fn running_on(broker: Broker, groups: &[(&str, &str)]) -> Result<Self> {
        let estate = Self::on(broker, groups).await?;
        estate.ship("v1", &json!({})).await?;
        estate.rollout_is("Completed").await?;
        estate.client.wait_for_work(WORK, "Healthy").await?;
        Ok(estate)
    }

    pub(crate) async fn add(&mut self, names: &str, labels: &str) -> Result<()> {
        for name in names.split_whitespace() {
            self.shops
                .insert(name.into(), Shop::join(&self.broker, name, labels).await?);
        }
        self.wake(names).await
    }

    pub(crate) async fn wake(&self, names: &str) -> Result<()> {
        self.switch(names, Shop::switch_on, "Ready").await
    }

    pub(crate) async fn sleep(&self, names: &str) -> Result<()> {
        self.switch(names, Shop::switch_off, "Unknown").await
    }

    async fn switch(&self, names: &str, switch: fn(&Shop), state: &str) -> Result<()> {
        names
            .split_whitespace()
            .for_each(|name| switch(&self[name]));
        for name in names.split_whitespace() {
            self.client.wait_for_cluster(name, state).await?;
        }
        Ok(())
    }

    /// `towline`, with the words of `line`.
    pub(crate) fn cli(&self, line: &str) -> Result<Command> {
        self.broker
            .cli(&line.split_whitespace().collect::<Vec<_>>())
    }

    pub(crate) async fn run(&self, line: &str) -> Result<String> {
        self.cli(line)?.ok().await
    }

    pub(crate) fn apply_spec(&self, spec: Value, flags: &str) -> Result<Command> {
        Ok(self
            .cli(&format!("apply -f - {flags}"))?
            .stdin(work_file(WORK, spec).to_string()))
    }

    /// The command that sends a version to every shop.
    pub(crate) fn apply(&self, version: &str, rollout: &Value, flags: &str) -> Result<Command> {
        let manifests = [config_map("till", "version", version)];
        self.apply_spec(
            json!({"placement": {"selector": {}}, "rollout": rollout, "manifests": manifests}),
            flags,
        )
    }

    pub(crate) async fn ship(&self, version: &str, rollout: &Value) -> Result<String> {
        self.apply(version, rollout, "")?.ok().await
    }

    pub(crate) async fn rollout_is(&self, state: &str) -> Result<v1::RolloutStatus> {
        rollout_is(&self.client, state).await
    }

    /// The names of the shops that hold a version.
    pub(crate) fn holders(&self, version: &str) -> Vec<&str> {
        let holding = self
            .shops
            .iter()
            .filter(|(_, shop)| shop.version().as_deref() == Some(version));
        holding.map(|(name, _)| name.as_str()).collect()
    }

    /// The names of the shops that ever took a version.
    pub(crate) fn takers(&self, version: &str) -> Vec<&str> {
        let took = self
            .shops
            .iter()
            .filter(|(_, shop)| shop.versions().iter().any(|taken| taken == version));
        took.map(|(name, _)| name.as_str()).collect()
    }

    /// Waits until exactly these shops hold a version.
    pub(crate) async fn reaches(&self, version: &str, names: &str) -> Result<()> {
        eventually(&format!("{version} on {names:?}"), async || {
            self.is_on(version, names)
        })
        .await
    }

    /// As [`Self::reaches`], and sees that it goes no further.
    pub(crate) async fn stops_at(&self, version: &str, names: &str) -> Result<()> {
        self.reaches(version, names).await?;
        self.directives_answered().await?;
        self.is_on(version, names)
            .with_context(|| format!("{version} did not stop at {names:?}"))
    }

    /// A barrier: the broker has recorded all that the shops have to say, and each shop that is on
    /// has answered its latest directive.
    ///
    /// The broker decides a rollout's next step in the commit that records a report. So a step that
    /// needs no timer has reached its shop when this returns.
    pub(crate) async fn directives_answered(&self) -> Result<()> {
        let awake: BTreeMap<_, _> = self
            .shops
            .iter()
            .filter(|(_, shop)| shop.is_on())
            // The round that is under way may have begun before the caller's last change.
            .map(|(name, shop)| (name.as_str(), shop.rounds() + 2))
            .collect();
        eventually("the shops to report", async || {
            for (name, rounds) in &awake {
                let is_member = async || self.client.cluster_status(name).await.is_ok();
                ensure!(
                    self[name].rounds() >= *rounds || !is_member().await,
                    "{name} has not"
                );
            }
            Ok(())
        })
        .await?;

        let request = v1::ListAssignmentsRequest {
            work: WORK.into(),
            ..Default::default()
        };
        eventually("the shops to answer their directives", async || {
            let response = self
                .client
                .works()
                .list_assignments(request.clone())
                .await?;
            for assignment in response.into_inner().assignments {
                let cluster = assignment.spec.context("no spec")?.cluster;
                let status = assignment.status.context("no status")?;
                let is_awaited = awake.contains_key(cluster.as_str()) && is_in_flight(&status);
                ensure!(!is_awaited, "{cluster}: {status:?}");
            }
            Ok(())
        })
        .await
    }

    /// Waits until a soak, a deadline or a failover of this length has had its time, and then for
    /// [`Self::directives_answered`].
    pub(crate) async fn outlast(&self, timer: Duration) -> Result<()> {
        self.directives_answered().await?;
        tokio::time::sleep(timer + TIMER_DELAY).await;
        self.directives_answered().await
    }

    fn is_on(&self, version: &str, names: &str) -> Result<()> {
        let holders = self.holders(version).join(" ");
        ensure!(holders == names, "it is on {holders:?}");
        Ok(())
    }

    /// Waits until `count` shops hold a version, sees that no more take it, and names them.
    pub(crate) async fn stops_at_any(&self, version: &str, count: usize) -> Result<Vec<&str>> {
        let holders = eventually(&format!("{version} on {count} shops"), async || {
            let holders = self.holders(version);
            ensure!(holders.len() == count, "it is on {holders:?}");
            Ok(holders)
        })
        .await?;
        self.stops_at(version, &holders.join(" ")).await?;
        Ok(holders)
    }

    /// Each kept revision's outcome, oldest first.
    pub(crate) async fn outcomes(&self) -> Result<Vec<String>> {
        let history = self.cli("rollout history till -o json")?.json().await?;
        let items = history["items"].as_array().context("no items")?;
        Ok(items
            .iter()
            .map(|revision| text(&revision["outcome"]).into())
            .collect())
    }
}
