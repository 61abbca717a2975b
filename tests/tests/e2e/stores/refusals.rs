//! A store that cannot be trusted stops the start, and stays as it was.

use std::fs;

use towline_tests::postgres::{Postgres, new_key};

use super::*;

#[tokio::test]
async fn a_file_that_is_damaged_newer_foreign_or_under_another_key_is_left_alone() -> Result<()> {
    let broker = Broker::start().await?;
    let folder = Folder::new("store")?;
    broker
        .client()?
        .apply(unplaced("app", &noise(50_000)))
        .await?;
    broker.terminate().await?;
    let path = broker.file("towline.db");
    let key = broker.file("encryption.key");
    rusqlite::Connection::open(&path)?.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
    let good = fs::read(&path)?;
    let ca = broker.ca()?;
    let edited = |name: &str, start: &[u8], sql: &str| {
        let copy = folder.write(name, start)?;
        rusqlite::Connection::open(&copy)?.execute_batch(sql)?;
        anyhow::Ok(fs::read(copy)?)
    };
    let refuses_untouched = async |content: &[u8], words: &str| {
        fs::write(&path, content)?;
        refuses(&broker, words).await?;
        ensure!(
            fs::read(&path)? == content && broker.ca()? == ca,
            "the store was changed, for {words:?}"
        );
        Ok(())
    };

    let mut overwritten = good.clone();
    overwritten[4096..5 * 4096].fill(0x5a);
    refuses_untouched(&overwritten, "corrupt").await?;
    refuses_untouched(&good[..good.len() / 2], "corrupt").await?;
    refuses_untouched(noise(9000).as_bytes(), "corrupt").await?;
    refuses_untouched(
        &edited("foreign", b"", "CREATE TABLE theirs (a)")?,
        "another program's",
    )
    .await?;
    refuses_untouched(
        &edited("newer", &good, "PRAGMA user_version = 99")?,
        "run a newer towline-broker",
    )
    .await?;

    fs::rename(&key, folder.file("key"))?;
    refuses_untouched(&good, "is missing").await?;
    assert!(!fs::exists(&key)?, "a new key was made");
    fs::write(&key, new_key())?;
    refuses_untouched(&good, "encryption key is not the one").await?;

    fs::rename(folder.file("key"), &key)?;
    broker.restart().await?;
    assert_eq!(broker.client()?.work_names().await?, ["app"]);
    Ok(())
}

#[tokio::test]
async fn a_database_that_is_damaged_newer_or_under_another_key_is_left_alone() -> Result<()> {
    let postgres = Postgres::start().await?;
    let folder = Folder::new("key")?;
    let broker = postgres.broker(Options::new()).await?;
    broker.client()?.apply(unplaced("app", "1")).await?;
    broker.terminate().await?;
    let refuses_untouched = async |options, words| {
        let content = "SELECT h::text FROM towline_head h; SELECT md5(r::text) FROM towline_records r ORDER BY 1";
        let before = postgres.sql(content).await?;
        broker.set_options(options);
        refuses(&broker, words).await?;
        ensure!(
            postgres.sql(content).await? == before,
            "the store was changed, for {words:?}"
        );
        Ok(())
    };

    let other_key =
        Options::new().args(["--encryption-key-file", &folder.write("key", new_key())?]);
    refuses_untouched(other_key, "encryption key is not the one").await?;
    refuses_untouched(
        Options::new().without("--encryption-key-file"),
        "is missing",
    )
    .await?;
    postgres
        .sql("UPDATE towline_records SET value = '{' WHERE kind = 'work'")
        .await?;
    refuses_untouched(Options::new(), "corrupt").await?;
    postgres.sql("UPDATE towline_head SET format = 99").await?;
    refuses_untouched(Options::new(), "run a newer towline-broker").await
}

#[tokio::test]
async fn naming_an_empty_database_does_not_start_a_new_fleet_over_the_old_one() -> Result<()> {
    let (broker, postgres) = tokio::try_join!(Broker::start(), Postgres::start())?;
    let token = broker.admin_token()?;
    let backup = broker.file("backup");
    let url = format!("--database-url={}", postgres.url());
    broker.client()?.apply(unplaced("app", "1")).await?;
    broker.cli(&["backup", &backup])?.ok().await?;
    broker.terminate().await?;
    broker.set_options(Options::new().args([&url]));
    refuses(&broker, "restore it into the database").await?;

    let restore = ["restore", &backup, "--data-dir", &broker.data_dir(), &url];
    Command::new(executable("towline-broker")?)
        .args(restore)
        .ok()
        .await?;
    broker.restart().await?;
    assert_eq!(
        (broker.client()?.work_names().await?, broker.admin_token()?),
        (vec!["app".into()], token)
    );
    Ok(())
}

#[tokio::test]
async fn a_running_broker_leaves_a_database_that_a_newer_release_has_migrated() -> Result<()> {
    let postgres = Postgres::start().await?;
    let broker = postgres.broker(Options::new()).await?;
    postgres.sql("UPDATE towline_head SET format = 99").await?;
    assert_eq!(broker.exited().await?.code(), Some(1));
    broker
        .wait_for_log("run a newer towline-broker")
        .await
        .map(drop)
}

#[tokio::test]
async fn resetting_the_admin_does_not_start_a_fleet_in_the_wrong_place() -> Result<()> {
    let postgres = Postgres::start().await?;
    let folder = Folder::new("data")?;
    for store in [vec![], vec![format!("--database-url={}", postgres.url())]] {
        let reset = Command::new(executable("towline-broker")?).args([
            "reset-admin",
            "--data-dir",
            &folder.file(""),
        ]);
        reset
            .args(store)
            .exits(1)
            .await?
            .complains_of(&["there is no store"])?;
        assert!(
            !fs::exists(folder.file("admin.token"))? && !fs::exists(folder.file("encryption.key"))?
        );
    }
    Ok(())
}
