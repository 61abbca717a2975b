//! The `oidc` auth-provider, with an issuer whose refresh tokens are good for one use.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use towline_tests::{Authority, prelude::*};

use super::{Caller, Desk, read_json};

struct Issuer {
    url: String,
    id_token: String,
    grants: Mutex<u32>,
}

impl Issuer {
    /// Its CA goes into the file `issuer.crt`.
    async fn start(desk: &Desk) -> Result<Arc<Self>> {
        let authority = Authority::new("issuer")?;
        desk.folder.write("issuer.crt", authority.pem())?;
        let tls = authority.server()?.acceptor(&[])?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("https://{}", listener.local_addr()?);
        let issuer = Arc::new(Self {
            url,
            id_token: desk.token("robot").await?,
            grants: Mutex::new(0),
        });
        let serving = issuer.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let Ok(socket) = tls.accept(socket).await else {
                    continue;
                };
                let issuer = serving.clone();
                let service = service_fn(move |request| issuer.clone().answer(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            }
        });
        Ok(issuer)
    }

    /// It wants the client named in the form, and its refusals quote the request.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<String>> {
        if request.uri().path() == "/.well-known/openid-configuration" {
            return Ok(Response::new(
                json!({"token_endpoint": format!("{}/token", self.url)}).to_string(),
            ));
        }
        let form = String::from_utf8(request.into_body().collect().await?.to_bytes().into())?;
        let mut grants = self.grants.lock();
        if !form.contains(&format!("refresh_token=sesame-{grants}&client_id=towline")) {
            let refusal = json!({"error": "invalid_grant", "error_description": form});
            return Ok(Response::builder().status(400).body(refusal.to_string())?);
        }
        *grants += 1;
        Ok(Response::new(
            json!({"id_token": self.id_token, "refresh_token": format!("sesame-{grants}")})
                .to_string(),
        ))
    }

    /// A user whose id-token has expired.
    fn user(&self, desk: &Desk, refresh_token: &str) -> Value {
        json!({"auth-provider": {"name": "oidc", "config": {
            "idp-issuer-url": self.url,
            "idp-certificate-authority": desk.folder.file("issuer.crt"),
            "client-id": "towline",
            "id-token": format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#)),
            "refresh-token": refresh_token,
        }}})
    }
}

#[tokio::test]
async fn an_expired_id_token_is_refreshed_once_and_the_new_tokens_are_saved_for_kubectl()
-> Result<()> {
    let desk = Desk::new().await?;
    let issuer = Issuer::start(&desk).await?;
    let kubeconfig = desk.kubeconfig(&issuer.user(&desk, "sesame-0"))?;
    let callers =
        futures::future::try_join_all([Caller::of(&kubeconfig), Caller::of(&kubeconfig)]).await?;
    for caller in callers {
        caller.becomes("robot").await?;
    }
    desk.as_with_kubectl(&kubeconfig).await?;
    assert_eq!(*issuer.grants.lock(), 1);
    assert_eq!(
        read_json(&kubeconfig)?["users"][0]["user"]["auth-provider"]["config"]["refresh-token"],
        "sesame-1"
    );
    Ok(())
}

#[tokio::test]
async fn a_spent_refresh_token_is_reported_unquoted_until_somebody_signs_in_again() -> Result<()> {
    let desk = Desk::new().await?;
    let issuer = Issuer::start(&desk).await?;
    let caller = Caller::of(&desk.kubeconfig(&issuer.user(&desk, "sesame-spent"))?).await?;
    let refusal = format!(
        "{:#}",
        caller.is_let_in().await.err().context("it was let in")?
    );
    assert!(
        refusal.contains("invalid_grant") && !refusal.contains("sesame"),
        "{refusal}"
    );

    desk.kubeconfig(&issuer.user(&desk, "sesame-0"))?;
    caller.becomes("robot").await
}
