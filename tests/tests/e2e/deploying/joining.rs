//! `towline join`.

use towline_tests::prelude::*;

async fn tokens(broker: &Broker) -> Result<usize> {
    Ok(broker
        .client()?
        .tokens()
        .list_tokens(v1::ListTokensRequest::default())
        .await?
        .into_inner()
        .tokens
        .len())
}

#[tokio::test]
async fn a_join_that_cannot_work_makes_no_token_and_shows_no_password() -> Result<()> {
    let broker = Broker::start().await?;
    let plane = ControlPlane::shared(0).await?;
    let folder = Folder::new("join")?;
    let output = broker
        .cli(&[
            "join",
            "eu-1",
            "--print",
            "--proxy",
            "socks5://me:hunter2@127.0.0.1:1",
        ])?
        .exits(2)
        .await?;
    assert!(
        output.stderr.contains("--proxy") && !output.stderr.contains("hunter2"),
        "{output}"
    );
    let wrong = folder.write("config.json", "hunter2")?;
    broker
        .cli(&["join", "eu-1", "--print", "--pull-secret-file", &wrong])?
        .exits(1)
        .await?
        .complains_of(&["auths"])?;
    let misspelt = ["join", "eu-1", "--print", "--controllers", "*,-tunel"];
    broker
        .cli(&misspelt)?
        .exits(2)
        .await?
        .complains_of(&["--controllers[1]", "tunel"])?;
    let powerless = plane.user_kubeconfig(&unique("nobody"))?;
    broker
        .cli(&["join", "eu-1", "--kubeconfig", &powerless])?
        .exits(1)
        .await?
        .complains_of(&["forbidden"])?;
    assert_eq!(tokens(&broker).await?, 0);
    Ok(())
}
