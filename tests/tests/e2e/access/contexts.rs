//! Named contexts in the command line's configuration.

use std::{fs, os::unix::fs::PermissionsExt};

use towline_tests::prelude::*;

use super::{column, some_work};

#[tokio::test]
async fn contexts_choose_the_broker_and_the_workspace_and_are_kept_private() -> Result<()> {
    let first = Broker::start().await?;
    let second = Broker::start().await?;
    let folder = Folder::new("home")?;
    first.client()?.apply(some_work("on-first")).await?;
    second.client()?.create_workspace("team").await?;
    let mut theirs = some_work("on-second");
    theirs.metadata.get_or_insert_default().workspace = "team".into();
    second.client()?.apply(theirs).await?;

    let program = executable("towline")?;
    let file = folder.file("new/config.yaml");
    let towline = |args: &[&str]| Command::new(&program).args(["--config", &file]).args(args);
    let set = |name, broker: &Broker| {
        let address = broker.address().to_string();
        towline(&[
            "config",
            "set-context",
            name,
            "--broker",
            &address,
            "--ca-file",
            &broker.file("ca.crt"),
        ])
    };
    let works = async |flags: &[&str]| {
        let list = towline(flags)
            .args(["get", "works", "-o", "json"])
            .json()
            .await?;
        anyhow::Ok(column(&list, "/metadata/name")?.join(" "))
    };
    let mode = || anyhow::Ok(fs::metadata(&file)?.permissions().mode() & 0o777);

    set("one", &first)
        .args(["--token-file", &first.file("admin.token")])
        .ok()
        .await?;
    assert_eq!(mode()?, 0o600);
    set("two", &second)
        .args(["--token-file", "-", "-w", "team"])
        .stdin(second.admin_token()?)
        .ok()
        .await?;
    towline(&["config", "use-context", "one"]).ok().await?;
    assert_eq!(works(&[]).await?, "on-first");
    assert_eq!(works(&["--context", "two"]).await?, "on-second");
    assert_eq!(works(&["--context", "two", "-w", "default"]).await?, "");

    fs::set_permissions(&file, fs::Permissions::from_mode(0o644))?;
    towline(&["config", "use-context", "two"]).ok().await?;
    assert_eq!((works(&[]).await?, mode()?), ("on-second".into(), 0o600));
    let listed = towline(&["config", "get-contexts"]).ok().await?;
    assert!(
        listed.contains("one") && listed.contains("two") && !listed.contains(&first.admin_token()?),
        "{listed}"
    );

    towline(&["config", "delete-context", "one"]).ok().await?;
    assert!(
        !fs::read_to_string(&file)?.contains(&first.admin_token()?),
        "the token is still in the file"
    );
    towline(&["config", "use-context", "one"])
        .exits(1)
        .await?
        .complains_of(&["one"])
}
