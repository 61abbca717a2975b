//! The backup file: what it holds, where it can go, and when it is refused.

use std::{fs, os::unix::fs::PermissionsExt};

use tonic::Code;
use towline_tests::{Applicant, refused};

use super::*;
use crate::support::store::holds_open_bundle;

const MARKER: &str = "marker-secret-value";

fn secret_work() -> v1::Work {
    let mut secret = object("v1", "Secret", "default", "credentials");
    secret["stringData"] = json!({"password": MARKER, "padding": noise(300_000)});
    work("app", &["absent"], &[secret])
}

fn with_key(key: &str) -> Options {
    Options::new().args(["--encryption-key-file", key])
}

#[tokio::test]
async fn a_backup_moves_a_store_from_sqlite_to_postgres_and_back() -> Result<()> {
    let first = Broker::start().await?;
    let postgres = Postgres::start().await?;
    let folder = Folder::new("backups")?;
    let client = first.client()?;
    let key = first.file("encryption.key");
    let file = folder.file("backup");
    client.apply(secret_work()).await?;
    let viewer = client.access_token("default", "viewer").await?;
    let join = client.join_token(Default::default()).await?;
    let shown = async |broker: &Broker| {
        broker
            .cli(&["get", "work", "app", "-o", "json"])?
            .json()
            .await
    };

    let said = first.cli(&["backup", &file])?.exits(0).await?;
    let content = fs::read(&file)?;
    said.complains_of(&[
        &hex::encode(towline_common::model::crypto::sha256(&content)),
        "encryption key",
    ])?;
    assert_eq!(fs::metadata(&file)?.permissions().mode() & 0o777, 0o600);
    for secret in [
        MARKER,
        "PRIVATE KEY",
        fs::read_to_string(&key)?.trim(),
        &first.admin_token()?,
    ] {
        assert!(
            !content
                .windows(secret.len())
                .any(|window| window == secret.as_bytes())
        );
    }
    assert!(
        !holds_open_bundle(&content),
        "a bundle in the backup is not encrypted"
    );
    assert!(
        first
            .cli(&["events"])?
            .ok()
            .await?
            .contains("BackupCreated")
    );

    let second = postgres.prepare_broker(with_key(&key))?;
    restore(&file, &key, &second, Some(&postgres))?
        .exits(0)
        .await?
        .complains_of(&["revocations", "join tokens"])?;
    assert_eq!(second.ca()?, first.ca()?);
    second.restart().await?;
    second.cli(&["backup", &file])?.ok().await?;
    let third = Broker::prepare(with_key(&key))?;
    restore(&file, &key, &third, None)?.ok().await?;
    third.restart().await?;

    for broker in [&second, &third] {
        assert!(
            shown(broker).await? == shown(&first).await?,
            "the Work differs"
        );
        assert_eq!(
            broker.client_as(Some(&viewer), None)?.work_names().await?,
            ["app"]
        );
        refused(
            Applicant::new()?.join(broker, &join, "eu-1").await,
            Code::Unauthenticated,
            &[],
        )?;
        let events = broker.cli(&["events"])?.ok().await?;
        assert!(
            events.contains("app") && events.contains("StoreRestored"),
            "{events}"
        );
    }
    second.kill();
    restore(&file, &key, &second, Some(&postgres))?
        .exits(1)
        .await?
        .complains_of(&["not empty"])
}

#[tokio::test]
async fn a_bad_file_a_wrong_key_and_a_store_in_use_are_refused_and_change_nothing() -> Result<()> {
    let broker = Broker::start().await?;
    let target = Broker::prepare(Options::new())?;
    let folder = Folder::new("backups")?;
    let key = broker.file("encryption.key");
    let file = folder.file("backup");
    broker.client()?.apply(secret_work()).await?;
    broker.cli(&["backup", &file])?.ok().await?;
    let good = fs::read(&file)?;
    let flipped =
        |index: usize| [&good[..index], &[good[index] ^ 0x40], &good[index + 1..]].concat();

    let other_key = folder.write("key", towline_tests::postgres::new_key())?;
    for (content, key, words) in [
        (good[..good.len() / 2].to_vec(), &key, "cut short"),
        (flipped(good.len() / 2), &key, "does not match its checksum"),
        (flipped(good.len() - 1), &key, "seal"),
        (
            flipped("towline-backup\n".len() + 3),
            &key,
            "run a newer towline-broker",
        ),
        (Vec::new(), &key, "not a Towline backup"),
        (
            fs::read(broker.file("towline.db"))?,
            &key,
            "not a Towline backup",
        ),
        (good.clone(), &other_key, "encryption key is not"),
        (good.clone(), &folder.file("absent"), "absent"),
    ] {
        restore(&folder.write("bad", content)?, key, &target, None)?
            .exits(1)
            .await?
            .complains_of(&[words])?;
        assert!(
            !fs::exists(target.data_dir())?,
            "{words}: the folder was made"
        );
    }

    broker
        .client()?
        .apply(work("later", &["absent"], &[namespace("later")]))
        .await?;
    restore(&file, &key, &broker, None)?
        .exits(1)
        .await?
        .complains_of(&["already running"])?;
    broker.kill();
    restore(&file, &key, &broker, None)?
        .exits(1)
        .await?
        .complains_of(&["not empty"])?;
    broker.restart().await?;
    assert_eq!(broker.client()?.work_names().await?, ["app", "later"]);
    Ok(())
}

#[tokio::test]
async fn a_backup_that_fails_leaves_the_last_one_in_place() -> Result<()> {
    let broker = Broker::start().await?;
    let folder = Folder::new("backups")?;
    let client = broker.client()?;
    let file = folder.write("backup", "the last one")?;
    let relay = Relay::start(broker.address())?;
    client.apply(secret_work()).await?;

    let admin_of_workspace = client.access_token("default", "admin").await?;
    broker
        .cli_as(&admin_of_workspace, &["backup", &file])?
        .exits(1)
        .await?
        .complains_of(&["the broker's admin"])?;
    relay.cut_after(Direction::Down, 100_000);
    let through_relay = broker.config_for(&broker.admin_token()?, relay.address())?;
    broker
        .cli(&["backup", &file])?
        .env("TOWLINE_CONFIG", through_relay)
        .exits(1)
        .await?;
    assert!(!relay.is_armed());
    broker
        .cli(&["backup", &folder.file("absent/backup")])?
        .exits(1)
        .await?
        .complains_of(&["cannot write"])?;
    assert_eq!(
        (
            fs::read_to_string(&file)?.as_str(),
            fs::read_dir(folder.path())?.count()
        ),
        ("the last one", 1)
    );
    assert!(
        broker
            .cli(&["backup", "-"])?
            .ok()
            .await?
            .starts_with("towline-backup\n")
    );
    Ok(())
}
