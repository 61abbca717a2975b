//! Who gets in.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use towline_tests::prelude::*;

use super::Dashboard;

impl Dashboard {
    /// The status, and the whole answer. `headers` are all that is sent, so that a test can choose
    /// the Host.
    async fn send(&self, line: &str, headers: &[&str], body: &str) -> Result<(u16, String)> {
        let headers = headers.join("\r\n");
        let length = body.len();
        let request = format!(
            "{line} HTTP/1.1\r\n{headers}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        let mut stream = TcpStream::connect(&self.address).await?;
        let mut answer = String::new();
        stream.write_all(request.as_bytes()).await?;
        tokio::time::timeout(WAIT_TIMEOUT, stream.read_to_string(&mut answer)).await??;
        Ok((
            answer.split(' ').nth(1).context("no status")?.parse()?,
            answer,
        ))
    }

    /// A call as the page makes it.
    pub(super) async fn post(&self, call: &str, body: &Value) -> Result<(u16, String)> {
        let headers = [
            &*format!("host: {}", self.address),
            &format!("authorization: Bearer {}", self.key),
        ];
        self.send(&format!("POST /api/{call}"), &headers, &body.to_string())
            .await
    }
}

#[tokio::test]
async fn data_needs_the_key_and_a_loopback_name() -> Result<()> {
    let broker = Broker::start().await?;
    let mut dashboard = Dashboard::start(&broker).await?;
    let other = Dashboard::start(&broker).await?;
    let host = &*format!("host: {}", dashboard.address);
    let key = &*format!("authorization: Bearer {}", dashboard.key);
    let cases: [(&[&str], u16); 9] = [
        (&[host, key], 200),
        (
            &["host: localhost:9000", "origin: http://localhost:9000", key],
            200,
        ),
        (&["host: [::1]:9000", key], 200),
        (&[host], 401),
        (
            &[host, &format!("authorization: Bearer {}", other.key)],
            401,
        ),
        (&["host: shop.example", key], 403),
        (&["host: 127.0.0.1.example", key], 403),
        (&[host, "origin: http://shop.example", key], 403),
        (
            &[host, &format!("origin: http://{}", other.address), key],
            403,
        ),
    ];
    for (headers, expected) in cases {
        let (status, answer) = dashboard.send("POST /api/pulse", headers, "{}").await?;
        assert_eq!(
            (status, answer.contains("workspace")),
            (expected, expected == 200),
            "{headers:?}: {answer}"
        );
    }

    let (status, page) = dashboard.send("GET /", &[host], "").await?;
    assert!(
        status == 200 && page.contains("content-security-policy: default-src 'none'"),
        "{page}"
    );
    assert!(!page.contains(&dashboard.key) && !page.contains("unsafe-"));
    assert_eq!(
        dashboard
            .send("GET /", &["host: shop.example"], "")
            .await?
            .0,
        403
    );
    assert_eq!(dashboard.send("GET /../mod.rs", &[host], "").await?.0, 404);
    assert_eq!(
        dashboard.send("GET /api/act", &[host, key], "").await?.0,
        405
    );
    assert_eq!(dashboard.post("tokens", &json!({})).await?.0, 400);
    assert_eq!(
        dashboard.post("clusters", &json!({"limit": -1})).await?.0,
        400
    );
    assert!(
        !dashboard
            .process
            .output()?
            .to_string()
            .contains(&broker.admin_token()?)
    );
    Ok(())
}

#[tokio::test]
async fn it_does_not_start_where_it_could_not_work() -> Result<()> {
    let broker = Broker::start().await?;
    let start = |flags: &[&str]| Ok::<_, anyhow::Error>(broker.cli(&["dashboard"])?.args(flags));
    start(&["--listen", "0.0.0.0:0"])?
        .exits(2)
        .await?
        .complains_of(&["loopback", "ssh -L"])?;
    start(&["--listen", &broker.address().to_string()])?
        .exits(1)
        .await?
        .complains_of(&["in use", "--listen"])?;
    start(&["--listen", "127.0.0.1:0", "-w", "nowhere"])?
        .exits(1)
        .await?
        .complains_of(&["nowhere", "not found"])
}
