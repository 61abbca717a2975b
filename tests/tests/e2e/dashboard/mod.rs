//! `towline dashboard`, in real Chromium. Set `SCREENSHOTS` to a folder to keep pictures of its
//! pages.

mod acting;
mod attention;
mod checks;
mod dialogs;
mod guards;
mod holds;
mod large;
mod layout;
mod looking;
mod member;
mod navigation;
mod shares;
mod sources;
mod text;

use towline_tests::{Running, browser::Browser, prelude::*};

const PHONE: (u32, u32) = (390, 844);
const BUTTONS: &str = "main button";
const DIALOG: &str = "dialog[open]";
/// The dialog's button that goes ahead.
const GO: &str = "dialog[open] .primary";

struct Dashboard {
    process: Running,
    /// `IP:PORT`.
    address: String,
    key: String,
}

impl Dashboard {
    async fn start(broker: &Broker) -> Result<Self> {
        Self::start_as(broker, &broker.admin_token()?).await
    }

    async fn start_as(broker: &Broker, token: &str) -> Result<Self> {
        let mut process = broker
            .cli_as(token, &["dashboard", "--listen", "127.0.0.1:0"])?
            .spawn()?;
        let printed = process.wait_for("Ctrl-C").await?.stdout;
        let parts = printed
            .trim()
            .strip_prefix("http://")
            .and_then(|rest| rest.split_once("/#key="));
        let (address, key) =
            parts.with_context(|| format!("this is not one address: {printed}"))?;
        Ok(Self {
            address: address.into(),
            key: key.into(),
            process,
        })
    }

    fn entrance(&self) -> String {
        format!("http://{}/#key={}", self.address, self.key)
    }

    /// The address of a page of the default workspace, as it would be shared.
    fn link(&self, path: &str) -> String {
        format!("http://{}/#/default/{path}", self.address)
    }

    async fn enter(&self, browser: &Browser) -> Result<()> {
        browser.open(&self.entrance()).await?;
        browser.sees("#link", &["Live"]).await?;
        browser.sees("main", &["Needs attention"]).await.map(drop)
    }

    async fn visit(&self) -> Result<Browser> {
        let browser = Browser::start().await?;
        self.enter(&browser).await.map(|()| browser)
    }
}

async fn confirm(browser: &Browser, label: &str) -> Result<()> {
    browser.click(BUTTONS, label).await?;
    browser.click(GO, label).await?;
    browser.lists(DIALOG, &[]).await
}

/// `towline LINE`, and then arguments that may have spaces.
async fn run(broker: &Broker, line: &str, last: &[&str]) -> Result<()> {
    let args: Vec<_> = line.split(' ').collect();
    broker.cli(&args)?.args(last).ok().await.map(drop)
}

fn web(work: &str, version: u32) -> Value {
    deployment(work, "web", &format!("{work}:{version}"))
}

/// A spec that rolls out to `env=test`, and then to `env=prod`.
fn staged(needs_approval: bool) -> Value {
    let stage = |env| json!({"name": env, "selector": {"matchLabels": {"env": env}}});
    let mut prod = stage("prod");
    prod["manualApproval"] = needs_approval.into();
    json!({"rollout": {"stages": [stage("test"), prod]}})
}

/// Gives it a window of one minute in four years.
async fn close_window(broker: &Broker, cluster: &str) -> Result<()> {
    let windows = vec![v1::Window {
        cron: "0 2 29 2 *".into(),
        duration: "1m".into(),
        time_zone: "Europe/London".into(),
    }];
    let request = v1::ConfigureClusterRequest {
        name: cluster.into(),
        windows: Some(v1::WindowList { windows }),
        ..Default::default()
    };
    broker
        .client()?
        .clusters()
        .configure_cluster(request)
        .await?;
    Ok(())
}

async fn keep_picture(browser: &Browser, name: &str) -> Result<()> {
    if let Some(folder) = std::env::var_os("SCREENSHOTS") {
        std::fs::write(
            std::path::Path::new(&folder).join(format!("{name}.png")),
            browser.screenshot().await?,
        )?;
    }
    Ok(())
}
