//! The store goes back to revision 1 while members are at 3, and is then edited up to a different
//! revision 3.

use std::fs;

use super::*;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Restore,
    /// Of the files of a store that was stopped, so that Towline is told nothing.
    Copy,
}

struct Scene {
    fleet: Fleet,
    postgres: Option<Postgres>,
    folder: Folder,
}

impl Scene {
    async fn start(postgres: Option<Postgres>) -> Result<Self> {
        let broker = match &postgres {
            Some(postgres) => postgres.broker(Options::new()).await?,
            None => Broker::start().await?,
        };
        let mut agents = Vec::new();
        for (index, name) in ["eu-1", "us-1"].iter().enumerate() {
            agents.push(
                Agent::builder(&broker, &ControlPlane::shared(index).await?, name)
                    .join()
                    .await?,
            );
        }
        Ok(Self {
            fleet: Fleet::of(broker, agents).await?,
            postgres,
            folder: Folder::new("saved")?,
        })
    }

    /// Copies the stopped store to or from the saved place.
    async fn copy_store(&self, saves: bool) -> Result<()> {
        let store = self
            .postgres
            .as_ref()
            .map_or(self.fleet.broker.data_dir(), Postgres::data_dir);
        self.fleet.broker.kill();
        if let Some(postgres) = &self.postgres {
            postgres.stop().await?;
        }
        let saved = self.folder.file("copy");
        if saves {
            copy(&store, &saved).await?
        } else {
            copy(&saved, &store).await?
        }
        if let Some(postgres) = &self.postgres {
            postgres.restart().await?;
        }
        self.fleet.broker.restart().await
    }

    async fn save(&self, way: Way) -> Result<()> {
        match way {
            Way::Restore => self
                .fleet
                .cli(&["backup", &self.folder.file("backup")])?
                .ok()
                .await
                .map(drop),
            Way::Copy => self.copy_store(true).await,
        }
    }

    async fn rewind(&mut self, way: Way) -> Result<()> {
        if way == Way::Copy {
            return self.copy_store(false).await;
        }
        let broker = &self.fleet.broker;
        let key = self.folder.file("key");
        broker.kill();
        fs::copy(
            self.postgres
                .as_ref()
                .map_or(&*broker.file("encryption.key"), Postgres::key_file),
            &key,
        )?;
        fs::remove_dir_all(broker.data_dir())?;
        if let Some(postgres) = &self.postgres {
            postgres
                .sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public AUTHORIZATION towline")
                .await?;
        }
        restore(
            &self.folder.file("backup"),
            &key,
            broker,
            self.postgres.as_ref(),
        )?
        .ok()
        .await?;
        broker.set_options(Options::new().args(["--encryption-key-file", &key]));
        broker.restart().await?;
        self.fleet.client = broker.client()?;
        Ok(())
    }

    fn object(&self, name: &str, value: &str) -> Value {
        config_map(&self.fleet.namespace, name, value)
    }

    async fn holds(&self, member: usize, name: &str, value: &str) -> Result<()> {
        let live = self.fleet.agents[member]
            .plane
            .get(&self.object(name, value))
            .await?;
        ensure!(
            live["data"]["value"] == value,
            "member {member} has {} in {name}",
            live["data"]
        );
        Ok(())
    }

    /// Leaves `eu-1` awake and diverged, and `us-1` asleep. Both hold `app` and `other` at 3, and
    /// all of `added`.
    async fn diverge(&mut self, way: Way) -> Result<()> {
        let deliver =
            async |name, value| self.fleet.deliver(name, &[self.object(name, value)]).await;
        tokio::try_join!(deliver("app", "1"), deliver("other", "1"))?;
        self.save(way).await?;
        for value in ["2", "3"] {
            tokio::try_join!(deliver("app", value), deliver("other", value))?;
        }
        deliver("added", "new").await?;
        self.fleet.agents[1].terminate().await?;
        let audit = self.fleet.agents[0].audit()?;
        self.rewind(way).await?;

        self.fleet
            .client
            .wait_for_assignment("app", "eu-1", "Diverged", None)
            .await?;
        assert_eq!(
            self.fleet.client.work_is("app", "Failed").await?.revision,
            1
        );
        let shown = self.fleet.cli(&["recover"])?.output().await?;
        assert!(
            ["app", "other", "added", "eu-1"]
                .iter()
                .all(|name| shown.stdout.contains(name)),
            "{shown}"
        );
        for (name, value) in [("app", "3"), ("other", "3"), ("added", "new")] {
            self.holds(0, name, value).await?;
        }
        audit.none(|request| request.is_write() && request.resource == "configmaps")?;
        assert_eq!(
            self.fleet.see_repaired(&self.object("other", "")).await?["data"]["value"],
            "3"
        );

        // A new apply decides that Work, and reaches the number that the sleeper holds with other
        // content.
        self.fleet
            .apply("app", &[self.object("app", "second 2")])
            .await?;
        self.fleet
            .apply("app", &[self.object("app", "second 3")])
            .await?;
        assert_eq!(self.fleet.client.work_status("app").await?.revision, 3);
        eventually("the new apply", async || {
            self.holds(0, "app", "second 3").await
        })
        .await?;
        self.holds(0, "other", "3").await
    }

    /// The decision must also cover the member that wakes after it.
    async fn decide(&self, flag: &str, other: &str) -> Result<()> {
        self.fleet.cli(&["recover", flag, "--yes"])?.ok().await?;
        self.fleet.agents[1].start()?;
        for (name, value) in [("app", "second 3"), ("other", other)] {
            self.fleet.client.wait_for_work(name, "Healthy").await?;
            self.holds(0, name, value).await?;
            self.holds(1, name, value).await?;
        }
        Ok(())
    }

    async fn accept_agent(mut self, way: Way) -> Result<()> {
        self.diverge(way).await?;
        let added = self.fleet.agents[1]
            .plane
            .get(&self.object("added", ""))
            .await?;
        self.decide("--accept-agent", "3").await?;
        self.fleet.client.wait_for_work("added", "Healthy").await?;
        self.fleet.agents[1].plane.untouched(&added).await?;
        self.holds(0, "added", "new").await?;
        // What was taken back is managed again, on both.
        self.fleet.client.delete("added").await?;
        self.wait_until_added_is_gone().await
    }

    async fn accept_broker(mut self, way: Way) -> Result<()> {
        self.diverge(way).await?;
        self.decide("--accept-broker", "1").await?;
        self.wait_until_added_is_gone().await
    }

    async fn wait_until_added_is_gone(&self) -> Result<()> {
        for agent in &self.fleet.agents {
            agent
                .plane
                .wait_until_gone(&self.object("added", ""))
                .await?;
        }
        self.fleet.client.wait_for_removal("added").await
    }
}

#[tokio::test]
async fn sqlite_is_restored_and_the_agents_are_accepted() -> Result<()> {
    Scene::start(None).await?.accept_agent(Way::Restore).await
}

#[tokio::test]
async fn sqlite_is_copied_back_and_the_broker_is_accepted() -> Result<()> {
    Scene::start(None).await?.accept_broker(Way::Copy).await
}

#[tokio::test]
async fn postgres_is_restored_and_the_broker_is_accepted() -> Result<()> {
    Scene::start(Some(Postgres::start().await?))
        .await?
        .accept_broker(Way::Restore)
        .await
}

#[tokio::test]
async fn postgres_is_copied_back_and_the_agents_are_accepted() -> Result<()> {
    Scene::start(Some(Postgres::start().await?))
        .await?
        .accept_agent(Way::Copy)
        .await
}

#[tokio::test]
async fn a_database_that_goes_back_under_a_running_broker_downgrades_nothing() -> Result<()> {
    let scene = Scene::start(Some(Postgres::start().await?)).await?;
    let fleet = &scene.fleet;
    let postgres = scene.postgres.as_ref().context("no database")?;
    fleet.deliver("app", &[scene.object("app", "1")]).await?;
    postgres.save().await?;
    fleet.deliver("app", &[scene.object("app", "2")]).await?;
    postgres.rewind().await?;
    for (member, agent) in fleet.agents.iter().enumerate() {
        scene
            .fleet
            .client
            .wait_for_assignment("app", &agent.cluster, "Diverged", None)
            .await?;
        scene.holds(member, "app", "2").await?;
    }
    fleet
        .cli(&["recover", "--accept-agent", "--yes"])?
        .ok()
        .await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    scene.holds(1, "app", "2").await
}

#[tokio::test]
async fn a_loss_is_noticed_even_if_a_broker_that_never_saw_it_writes_first() -> Result<()> {
    let postgres = Postgres::start().await?;
    let plane = ControlPlane::shared(0).await?;
    let [witness, unaware] = postgres.brokers().await?;
    let agent = Agent::builder(&witness, &plane, "eu-1").join().await?;
    let scene = Scene {
        fleet: Fleet::of(witness, vec![agent]).await?,
        postgres: None,
        folder: Folder::new("saved")?,
    };
    scene
        .fleet
        .deliver("app", &[scene.object("app", "1")])
        .await?;

    unaware.pause()?;
    postgres.save().await?;
    scene
        .fleet
        .deliver("app", &[scene.object("app", "2")])
        .await?;
    scene.fleet.broker.pause()?;
    postgres.rewind().await?;
    unaware.resume()?;
    eventually("a write", async || {
        unaware.client()?.join_token(Default::default()).await
    })
    .await?;
    scene.fleet.broker.resume()?;
    scene
        .fleet
        .client
        .wait_for_assignment("app", "eu-1", "Diverged", None)
        .await?;
    scene
        .fleet
        .cli(&["recover", "--accept-agent", "--work", "app", "--yes"])?
        .ok()
        .await?;
    scene.fleet.client.wait_for_work("app", "Healthy").await?;
    scene.holds(0, "app", "2").await
}

#[tokio::test]
async fn a_cluster_that_joined_after_the_backup_keeps_its_objects_and_waits_for_approval()
-> Result<()> {
    let broker = Broker::start().await?;
    let plane = ControlPlane::shared(1).await?;
    let folder = Folder::new("saved")?;
    broker
        .cli(&["backup", &folder.file("backup")])?
        .ok()
        .await?;
    let agent = Agent::builder(&broker, &plane, "eu-1").join().await?;
    let mut scene = Scene {
        fleet: Fleet::of(broker, vec![agent]).await?,
        postgres: None,
        folder,
    };
    let delivered = scene.fleet.deliver_one("app").await?;
    scene.rewind(Way::Restore).await?;

    let fleet = &scene.fleet;
    fleet.client.wait_for_cluster("eu-1", "Pending").await?;
    fleet.cli(&["cluster", "approve", "eu-1"])?.ok().await?;
    fleet.client.wait_for_cluster("eu-1", "Ready").await?;
    fleet
        .cli(&["recover", "--accept-agent", "--yes"])?
        .ok()
        .await?;
    fleet.client.wait_for_work("app", "Healthy").await?;
    plane.untouched(&delivered).await
}
