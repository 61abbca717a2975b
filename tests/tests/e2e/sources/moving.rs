//! A Work whose document moves to a Source's folder is never deleted on the way.

use super::*;

/// Makes the Source `team`, with the Work `z`. It prunes, and syncs only when it is asked to.
async fn add_team(
    broker: &Broker,
    repository: &GitRepository,
    url: &str,
    namespace: &str,
) -> Result<()> {
    repository.write("team/z.yaml", document(namespace, "z", "1"))?;
    repository.commit("Add a team").await?;
    let add = broker.cli(&["source", "add", "team", "--path=team", "--prune", "--wait"])?;
    add.args(["--interval=24h", "--git", url]).ok().await?;
    Ok(())
}

/// Both follow one repository, whose URL they spell differently.
async fn two_sources() -> Result<Followed> {
    let followed = Followed::start().await?;
    let url = format!("{}/", followed.server.url());
    add_team(&followed.broker, &followed.repository, &url, "default").await?;
    Ok(followed)
}

/// Returns the exit status.
async fn sync_team(broker: &Broker) -> Result<Option<i32>> {
    let sync = broker.cli(&["source", "sync", "team", "--wait"])?;
    Ok(sync.output().await?.code)
}

/// The Work's UID and its owner.
async fn identity(broker: &Broker, work: &str) -> Result<(String, String)> {
    let metadata = broker.client()?.work_metadata(work).await?;
    Ok((metadata.uid, metadata.owner))
}

#[tokio::test]
async fn a_work_moves_to_another_source_once_the_first_is_deleted() -> Result<()> {
    let Followed {
        broker, repository, ..
    } = &two_sources().await?;

    write_work(repository, "z", "2")?;
    let commit = repository.commit("Take the team's").await?;
    fails_at(broker, &commit, "Refused", &["team"]).await?;
    broker.cli(&["delete", "source", "team"])?.ok().await?;
    assert_eq!(synced_to(broker, &commit).await?.works, 4);
    assert_eq!(revisions(broker).await?, "a:1 b:1 c:1 z:2");
    Ok(())
}

#[tokio::test]
async fn one_commit_moves_a_work_whichever_source_syncs_first() -> Result<()> {
    let Followed {
        broker, repository, ..
    } = &two_sources().await?;
    let (uid, _) = identity(broker, "a").await?;

    repository.git(&["mv", "prod/a.yaml", "team"]).await?;
    synced_to(broker, &repository.commit("Give it away").await?).await?;
    assert_eq!(identity(broker, "a").await?, (uid.clone(), String::new()));
    assert_eq!(sync_team(broker).await?, Some(0));
    assert_eq!(identity(broker, "a").await?.1, "source/team");

    repository.git(&["mv", "team/a.yaml", "prod"]).await?;
    let back = repository.commit("Take it back").await?;
    fails_at(broker, &back, "Refused", &["team"]).await?;
    assert_eq!(sync_team(broker).await?, Some(0));
    synced_to(broker, &back).await?;
    assert_eq!(identity(broker, "a").await?, (uid, "source/fleet".into()));
    assert_eq!(revisions(broker).await?, "a:1 b:1 c:1 z:1");

    // A neighbour whose folder is gone keeps nothing from being pruned.
    repository.remove("team")?;
    repository.remove("prod/a.yaml")?;
    synced_to(broker, &repository.commit("Retire it").await?).await?;
    assert_eq!(revisions(broker).await?, "b:1 c:1 z:1");
    Ok(())
}

#[tokio::test]
async fn a_work_that_breaks_on_the_move_is_not_pruned() -> Result<()> {
    let Followed {
        broker, repository, ..
    } = &two_sources().await?;
    let (uid, _) = identity(broker, "a").await?;

    repository.remove("prod/a.yaml")?;
    repository.write("team/a.yaml", "kind: [")?;
    let broken = repository.commit("Slip").await?;
    let words = ["delete a,", "source \"team\""];
    fails_at(broker, &broken, "NeedsConfirmation", &words).await?;

    repository.write("team/a.yaml", document("default", "a", "1"))?;
    synced_to(broker, &repository.commit("Mend").await?).await?;
    assert_eq!(sync_team(broker).await?, Some(0));
    assert_eq!(identity(broker, "a").await?, (uid, "source/team".into()));

    // A prune that is meant goes ahead once it is confirmed.
    repository.remove("prod/b.yaml")?;
    repository.write("team/a.yaml", "kind: [")?;
    let meant = repository.commit("Retire one, and slip").await?;
    fails_at(broker, &meant, "NeedsConfirmation", &["delete b,"]).await?;
    let confirm = broker.cli(&["source", "sync", SOURCE, "--yes", "--wait"])?;
    confirm.ok().await?;
    assert_eq!(revisions(broker).await?, "a:1 c:1 z:1");
    Ok(())
}

#[tokio::test]
async fn a_work_that_another_repository_has_asked_for_is_not_pruned() -> Result<()> {
    let followed = Followed::start().await?;
    let broker = &followed.broker;
    let other = GitRepository::new().await?;
    let other_server = GitHttpServer::http(&other)?;
    add_team(broker, &other, &other_server.url(), "default").await?;
    let (uid, _) = identity(broker, "a").await?;

    other.write("team/a.yaml", document("default", "a", "1"))?;
    other.commit("Ask for it").await?;
    assert_eq!(sync_team(broker).await?, Some(1));
    // An outage replaces the refusal in the status.
    other_server.set_down(true);
    assert_eq!(sync_team(broker).await?, Some(1));

    followed.repository.remove("prod/a.yaml")?;
    synced_to(broker, &followed.repository.commit("Let it go").await?).await?;
    other_server.set_down(false);
    assert_eq!(sync_team(broker).await?, Some(0));
    assert_eq!(identity(broker, "a").await?, (uid, "source/team".into()));

    other.remove("team/a.yaml")?;
    other.commit("Retire it").await?;
    assert_eq!(sync_team(broker).await?, Some(0));
    assert_eq!(revisions(broker).await?, "b:1 c:1 z:1");
    Ok(())
}

#[tokio::test]
async fn a_pipeline_does_not_prune_a_work_that_a_source_has_asked_for() -> Result<()> {
    let Followed {
        broker, repository, ..
    } = &Followed::start().await?;
    let apply = async |names: &[&str]| {
        let documents = names.iter().map(|name| document("default", name, "1"));
        let input = documents.collect::<Vec<_>>().join("---\n");
        let apply = broker.cli(&["apply", "-f", "-", "--owner=ci", "--prune"])?;
        apply.stdin(input).ok().await
    };
    apply(&["x", "w"]).await?;
    let (uid, _) = identity(broker, "x").await?;

    write_work(repository, "x", "1")?;
    let commit = repository.commit("Take the pipeline's").await?;
    fails_at(broker, &commit, "NeedsConfirmation", &["ci"]).await?;
    apply(&["w"]).await?;
    synced_to(broker, &commit).await?;
    assert_eq!(identity(broker, "x").await?, (uid, "source/fleet".into()));
    Ok(())
}

#[tokio::test]
async fn a_move_keeps_the_objects_of_a_silent_member_and_an_undo() -> Result<()> {
    let fleet = Fleet::with(Broker::start_with(may_fetch()).await?, Options::new()).await?;
    let broker = &fleet.broker;
    let repository = GitRepository::new().await?;
    let server = GitHttpServer::http(&repository)?;
    let write = |path: &str, name: &str, value: &str| {
        repository.write(path, document(&fleet.namespace, name, value))
    };
    let shop = config_map(&fleet.namespace, "shop", "");
    let uid_once_it_has = async |value: &str| {
        let plane = fleet.plane();
        plane.wait_for_field(&shop, "/data/value", value).await?;
        fleet.client.wait_for_work("shop", "Healthy").await?;
        anyhow::Ok(uid(&plane.get(&shop).await?).to_owned())
    };
    write("prod/stays.yaml", "stays", "1")?;
    write("prod/shop.yaml", "shop", "1")?;
    repository.commit("Open the shop").await?;
    follow(broker, &["--git", &server.url(), "--prune"]).await?;
    let first_uid = uid_once_it_has("1").await?;
    add_team(broker, &repository, &server.url(), &fleet.namespace).await?;
    write("prod/shop.yaml", "shop", "2")?;
    repository.commit("Raise the prices").await?;
    uid_once_it_has("2").await?;
    fleet.cli(&["rollout", "undo", "shop"])?.ok().await?;
    uid_once_it_has("1").await?;

    fleet.agent().kill();
    repository.git(&["mv", "prod/shop.yaml", "team"]).await?;
    synced_to(broker, &repository.commit("Give it away").await?).await?;
    assert_eq!(sync_team(broker).await?, Some(0));
    fleet.agent().restart()?;
    assert_eq!(uid_once_it_has("1").await?, first_uid);
    assert_eq!(identity(broker, "shop").await?.1, "source/team");
    assert_eq!(revisions(broker).await?, "shop:3 stays:1 z:1");

    write("team/shop.yaml", "shop", "3")?;
    repository.commit("Mend the prices").await?;
    assert_eq!(sync_team(broker).await?, Some(0));
    assert_eq!(uid_once_it_has("3").await?, first_uid);
    Ok(())
}

#[tokio::test]
async fn a_source_that_is_made_again_keeps_an_undo_but_not_an_apply_by_hand() -> Result<()> {
    let Followed {
        broker,
        repository,
        server,
        ..
    } = &Followed::start().await?;
    for name in ["a", "b", "c"] {
        write_work(repository, name, "2")?;
    }
    let commit = repository.commit("Raise the prices").await?;
    synced_to(broker, &commit).await?;
    let undo = async |name: &str| {
        let undo = broker.cli(&["rollout", "undo", name, "--to-revision=1"])?;
        undo.ok().await
    };
    undo("a").await?;
    broker.cli(&["delete", "source", SOURCE])?.ok().await?;
    undo("b").await?;
    let by_hand = broker.cli(&["apply", "-f", "-"])?;
    by_hand.stdin(document("default", "c", "9")).ok().await?;

    follow(broker, &["--git", &server.url()]).await?;
    assert_eq!(synced_to(broker, &commit).await?.works, 3);
    assert_eq!(revisions(broker).await?, "a:3 b:3 c:4");
    Ok(())
}

#[tokio::test]
async fn a_restored_source_gives_up_a_work_that_has_moved_since_the_backup() -> Result<()> {
    let Followed {
        broker, repository, ..
    } = &two_sources().await?;
    let (uid, _) = identity(broker, "a").await?;
    let folder = Folder::new("backup")?;
    let backup = folder.file("backup");
    broker.cli(&["backup", &backup])?.ok().await?;
    broker.kill();

    repository.git(&["mv", "prod/a.yaml", "team"]).await?;
    let moved = repository.commit("Give it away").await?;
    let restored = restore(broker, &backup).await?;
    synced_to(&restored, &moved).await?;
    assert_eq!(sync_team(&restored).await?, Some(0));
    assert_eq!(identity(&restored, "a").await?, (uid, "source/team".into()));
    Ok(())
}
