//! Root runs the broker's commands on a folder that belongs to the service's user.
//!
//! Only root can set that up. For anybody else the folder stays their own, and links cannot be
//! tried.

use std::{
    fs,
    os::unix::fs::{MetadataExt, lchown, symlink},
    path::Path,
};

use nix::unistd::{getegid, geteuid};

use super::*;

/// One of systemd's dynamic users.
const SERVICE: u32 = 61_234;

fn owner() -> (u32, u32) {
    if geteuid().is_root() {
        (SERVICE, SERVICE)
    } else {
        (geteuid().as_raw(), getegid().as_raw())
    }
}

fn give_away(path: impl AsRef<Path>) -> Result<()> {
    let (user, group) = owner();
    Ok(lchown(path, Some(user), Some(group))?)
}

fn all_are_the_owners(folder: &str) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let found = path.symlink_metadata()?;
        ensure!(
            (found.uid(), found.gid()) == owner(),
            "{} belongs to {}",
            path.display(),
            found.uid()
        );
    }
    Ok(())
}

fn offline(args: &[&str]) -> Result<Command> {
    Ok(Command::new(executable("towline-broker")?).args(args))
}

/// Its files are still the test's own, as an earlier command of root's would have left them.
async fn stopped_broker() -> Result<Broker> {
    let broker = Broker::start().await?;
    broker.kill();
    give_away(broker.data_dir())?;
    Ok(broker)
}

#[tokio::test]
async fn reset_admin_leaves_every_file_to_the_folders_owner() -> Result<()> {
    let broker = stopped_broker().await?;
    let earlier = broker.admin_token()?;
    // As systemd's /var/lib/towline leads to /var/lib/private/towline.
    let outside = Folder::new("lib")?;
    let link = outside.file("towline");
    symlink(broker.data_dir(), &link)?;
    fs::remove_file(broker.file("ca.crt"))?;
    fs::remove_file(broker.file("lock"))?;
    offline(&["reset-admin", "--data-dir", &link])?.ok().await?;
    all_are_the_owners(&broker.data_dir())?;
    assert_eq!(
        fs::metadata(broker.file("admin.token"))?.mode() & 0o777,
        0o600
    );
    assert_ne!(broker.admin_token()?, earlier);
    assert!(
        offline(&["show-admin", "--data-dir", &link])?
            .ok()
            .await?
            .contains(broker.admin_token()?.trim())
    );
    broker.restart().await
}

#[tokio::test]
async fn restore_and_convert_key_leave_every_file_to_its_owner() -> Result<()> {
    let broker = Broker::start().await?;
    let outside = Folder::new("backup")?;
    let backup = outside.file("backup");
    broker.cli(&["backup", &backup])?.ok().await?;
    let restored = Broker::prepare(Options::new())?;
    fs::create_dir(restored.data_dir())?;
    give_away(restored.data_dir())?;
    restored
        .restore(&backup, &broker.file("encryption.key"))?
        .ok()
        .await?;
    all_are_the_owners(&restored.data_dir())?;

    let key = restored.file("other.key");
    fs::write(&key, "ab".repeat(32))?;
    give_away(&key)?;
    offline(&["convert-key", &key])?.ok().await?;
    all_are_the_owners(&restored.data_dir())
}

#[tokio::test]
async fn root_follows_no_link_that_the_folders_owner_could_have_made() -> Result<()> {
    if !geteuid().is_root() {
        eprintln!("not tried: only root can have a folder that belongs to another user");
        return Ok(());
    }
    let broker = stopped_broker().await?;
    let folder = broker.data_dir();
    let outside = Folder::new("private")?;
    let content = "ab".repeat(32);
    let private = outside.write("private", &content)?;
    let aside = outside.file("aside");
    let names = [
        "lock",
        "towline.db",
        "towline.db-wal",
        "encryption.key",
        "admin.token",
        "admin.yaml",
        "ca.crt",
    ];
    for path in names.map(|name| broker.file(name)) {
        fs::rename(&path, &aside)?;
        fs::hard_link(&private, &path)?;
        offline(&["reset-admin", "--data-dir", &folder])?
            .exits(1)
            .await?
            .complains_of(&[&path, "a link"])?;
        fs::remove_file(&path)?;
        symlink(&private, &path)?;
        give_away(&path)?;
        offline(&["reset-admin", "--data-dir", &folder])?
            .exits(1)
            .await?
            .complains_of(&[&path, "a link"])?;
        offline(&["convert-key", &path])?
            .exits(1)
            .await?
            .complains_of(&["another user's link"])?;
        assert!(
            !offline(&["show-admin", "--data-dir", &folder])?
                .output()
                .await?
                .stdout
                .contains(&content)
        );
        fs::rename(&aside, &path)?;
    }
    assert_eq!(fs::read_to_string(&private)?, content);
    assert_eq!(fs::metadata(&private)?.uid(), 0);
    Ok(())
}
