//! A key file is base64. One in another form is refused, with the command that converts it.

use std::{fs, os::unix::fs::PermissionsExt};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;

const PASSWORD: &[u8; 32] = b"correct horse battery staple 31\n";

#[tokio::test]
async fn the_command_in_a_refusal_converts_the_key_and_the_same_store_opens() -> Result<()> {
    let folder = Folder::new("key")?;
    let key = folder.write("the key", BASE64_STANDARD.encode(PASSWORD))?;
    fs::set_permissions(&key, fs::Permissions::from_mode(0o640))?;
    let broker = Broker::start_with(Options::new().args(["--encryption-key-file", &key])).await?;
    broker.client()?.apply(unplaced("app", "1")).await?;

    for content in [
        PASSWORD.to_vec(),
        format!("{}\n", hex::encode(PASSWORD)).into_bytes(),
    ] {
        broker.kill();
        fs::write(&key, &content)?;
        refuses(&broker, "towline-broker convert-key").await?;
        let logs = broker.logs();
        let (_, advice) = logs
            .rsplit_once("`towline-broker ")
            .context("no command is named")?;
        let (arguments, _) = advice.split_once('`').context("the command has no end")?;
        let line = format!("'{}' {arguments}", executable("towline-broker")?.display());
        Command::new("sh").args(["-c", &line]).ok().await?;
        broker.restart().await?;
        assert!(
            broker
                .cli(&["get", "work", "app", "-o", "json"])?
                .ok()
                .await?
                .contains("ConfigMap")
        );
        assert_eq!(fs::metadata(&key)?.permissions().mode() & 0o777, 0o640);

        let piped = Command::new(executable("towline-broker")?)
            .args(["convert-key", "-"])
            .stdin(content);
        assert_eq!(piped.ok().await?, BASE64_STANDARD.encode(PASSWORD));
    }
    assert!(!broker.logs().contains("horse") && !broker.logs().contains(&hex::encode(PASSWORD)));
    Ok(())
}

#[tokio::test]
async fn a_password_starts_no_store_and_what_holds_no_key_is_not_rewritten() -> Result<()> {
    let folder = Folder::new("key")?;
    let key = folder.write("key", PASSWORD)?;
    let broker = Broker::prepare(Options::new().args(["--encryption-key-file", &key]))?;
    refuses(&broker, "head -c 32 /dev/urandom | base64").await?;
    assert!(!fs::exists(broker.file("admin.token"))?);

    fs::write(&key, "hunter2\n")?;
    let convert = Command::new(executable("towline-broker")?).args(["convert-key", &key]);
    convert.exits(1).await?.complains_of(&["32 random bytes"])?;
    assert_eq!(fs::read_to_string(&key)?, "hunter2\n");
    Ok(())
}
