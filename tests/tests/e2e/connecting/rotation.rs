//! Credentials that are replaced on disk.

use towline_tests::prelude::*;

use super::{Caller, Desk};

#[tokio::test]
async fn a_refused_token_is_read_again_from_its_file_or_from_the_kubeconfig() -> Result<()> {
    let desk = Desk::new().await?;
    let token = desk.token("robot").await?;
    desk.folder.write("token", "revoked")?;
    let caller = Caller::of(&desk.kubeconfig(&json!({"tokenFile": "token"}))?).await?;
    desk.folder.write("token", &token)?;
    caller.is_let_in().await?;

    let caller = Caller::of(&desk.kubeconfig(&json!({"token": "revoked"}))?).await?;
    desk.kubeconfig(&json!({"token": token}))?;
    caller.is_let_in().await
}

#[tokio::test]
async fn a_token_for_another_server_is_not_taken_up() -> Result<()> {
    let mut desk = Desk::new().await?;
    let caller = Caller::of(&desk.kubeconfig(&json!({"token": "revoked"}))?).await?;
    desk.cluster["server"] = json!("https://other.test");
    desk.kubeconfig(&json!({"token": desk.token("robot").await?}))?;
    assert!(caller.is_let_in().await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_certificate_that_is_replaced_is_taken_up_while_the_old_one_is_still_good() -> Result<()>
{
    let desk = Desk::new().await?;
    let put = |name| {
        let pair = desk.identity(name)?;
        desk.folder.write("tls.crt", pair.certificate)?;
        desk.folder.write("tls.key", pair.key)
    };
    put("ann")?;
    let user = json!({"client-certificate": "tls.crt", "client-key": "tls.key"});
    let caller = Caller::of(&desk.kubeconfig(&user)?).await?;
    caller.becomes("ann").await?;
    put("bob")?;
    caller.becomes("bob").await
}
