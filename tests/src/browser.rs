//! Real headless Chromium with one tab, driven over the DevTools protocol.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::{net::TcpStream, sync::Mutex, time::timeout};
use tokio_tungstenite::{WebSocketStream, client_async, tungstenite::Message};

use crate::{
    Options, Process, WAIT_TIMEOUT, component, eventually, objects::text, sandbox::Folder,
};

const FLAGS: &[&str] = &[
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-port=0",
];

/// The width and the height of the tab at its start.
pub const SCREEN: (u32, u32) = (1280, 760);

/// It is killed when dropped. Elements are named by CSS selectors.
pub struct Browser {
    devtools: Mutex<DevTools>,
    session: Value,
    _process: Process,
    _profile: Folder,
}

struct DevTools {
    socket: WebSocketStream<TcpStream>,
    last_id: u64,
    page_errors: Vec<String>,
}

impl DevTools {
    async fn call(
        &mut self,
        session: Option<&Value>,
        method: &str,
        params: Value,
    ) -> Result<Value> {
        self.last_id += 1;
        let mut request = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = session {
            request["sessionId"] = session.clone();
        }
        self.socket.send(Message::text(request.to_string())).await?;
        loop {
            let message = timeout(WAIT_TIMEOUT, self.socket.next())
                .await?
                .context("Chromium has gone")??;
            let mut message: Value = serde_json::from_slice(&message.into_data())?;
            if message["id"] == self.last_id {
                ensure!(message["error"].is_null(), "{method}: {}", message["error"]);
                return Ok(message["result"].take());
            }
            if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security"
            {
                self.page_errors.push(message["params"].to_string());
            }
        }
    }
}

impl Browser {
    pub async fn start() -> Result<Self> {
        let profile = Folder::new("chromium")?;
        let folder = profile.path().display();
        // Chromium refuses to run as root inside its sandbox.
        let as_root = nix::unistd::geteuid().is_root().then_some("--no-sandbox");
        let options = Options::new()
            .args(FLAGS)
            .args(as_root)
            .args([format!("--user-data-dir={folder}")]);
        let options = options.env("HOME", &folder).env("TMPDIR", &folder);
        let process = Process::spawn("Chromium", component("chromium")?, options)?;

        let endpoint = || {
            let written = fs::read_to_string(profile.file("DevToolsActivePort"))?;
            let (port, path) = written
                .split_once('\n')
                .context("the file is half written")?;
            anyhow::Ok((format!("127.0.0.1:{port}"), path.to_owned()))
        };
        process
            .wait_until_serving(async || endpoint().map(drop))
            .await?;
        let (address, path) = endpoint()?;
        let stream = TcpStream::connect(&address).await?;
        stream.set_nodelay(true)?;
        let (socket, _) = client_async(format!("ws://{address}{path}"), stream).await?;

        let mut devtools = DevTools {
            socket,
            last_id: 0,
            page_errors: Vec::new(),
        };
        let tab = devtools
            .call(None, "Target.createTarget", json!({"url": "about:blank"}))
            .await?;
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        let session =
            devtools.call(None, "Target.attachToTarget", attach).await?["sessionId"].take();
        let browser = Self {
            devtools: Mutex::new(devtools),
            session,
            _process: process.quiet(),
            _profile: profile,
        };
        browser.call("Runtime.enable", json!({})).await?;
        browser.call("Log.enable", json!({})).await?;
        browser.resize(SCREEN).await?;
        Ok(browser)
    }

    async fn call(&self, method: &str, params: Value) -> Result<Value> {
        self.devtools
            .lock()
            .await
            .call(Some(&self.session), method, params)
            .await
    }

    pub async fn resize(&self, (width, height): (u32, u32)) -> Result<()> {
        let screen =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen)
            .await
            .map(drop)
    }

    pub async fn open(&self, url: &str) -> Result<()> {
        let outcome = self.call("Page.navigate", json!({"url": url})).await?;
        ensure!(
            outcome["errorText"].is_null(),
            "cannot open the page: {}",
            outcome["errorText"]
        );
        Ok(())
    }

    /// The value of a JavaScript expression, awaited.
    pub async fn eval(&self, expression: &str) -> Result<Value> {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut outcome = self.call("Runtime.evaluate", params).await?;
        if let Some(details) = outcome.get("exceptionDetails") {
            bail!("{expression}: {}", details["exception"]["description"]);
        }
        Ok(outcome["result"]["value"].take())
    }

    /// What each such element shows, with its white space squeezed.
    pub async fn texts(&self, selector: &str) -> Result<Vec<String>> {
        let texts = format!(
            "[...document.querySelectorAll({})].map((found) => found.innerText)",
            json!(selector)
        );
        let texts: Vec<String> = serde_json::from_value(self.eval(&texts).await?)?;
        Ok(texts
            .iter()
            .map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect())
    }

    /// Waits until such an element shows all of `wanted`, and returns its text.
    pub async fn sees(&self, selector: &str, wanted: &[&str]) -> Result<String> {
        eventually(&format!("{selector} to show {wanted:?}"), async || {
            let texts = self.texts(selector).await?;
            match texts
                .into_iter()
                .find(|text| wanted.iter().all(|word| text.contains(word)))
            {
                Some(text) => Ok(text),
                None => bail!(
                    "the page shows {:?}; {:?}",
                    self.texts("body").await?,
                    self.expect_no_errors().await
                ),
            }
        })
        .await
    }

    /// Waits until such elements show exactly `wanted`.
    pub async fn lists(&self, selector: &str, wanted: &[&str]) -> Result<()> {
        eventually(&format!("{selector} to be {wanted:?}"), async || {
            let texts = self.texts(selector).await?;
            ensure!(texts == wanted, "it is {texts:?}");
            Ok(())
        })
        .await
    }

    /// Waits for such an element whose text starts with `label`, and clicks it with the mouse.
    pub async fn click(&self, selector: &str, label: &str) -> Result<()> {
        let locate = format!(
            "{{ const found = [...document.querySelectorAll({})].find((it) => it.innerText.startsWith({}) && !it.disabled);
               found.scrollIntoView({{ block: 'nearest' }});
               const box = found.getBoundingClientRect();
               [box.x + box.width / 2, box.y + box.height / 2] }}",
            json!(selector),
            json!(label)
        );
        let at = eventually(&format!("{selector} {label:?} to click"), async || {
            self.eval(&locate).await
        })
        .await?;
        for kind in ["mousePressed", "mouseReleased"] {
            let event =
                json!({"type": kind, "x": at[0], "y": at[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event).await?;
        }
        Ok(())
    }

    /// A character, or a name such as `Enter`, `Escape` or `ArrowDown`.
    pub async fn press(&self, key: &str) -> Result<()> {
        let (typed, code) = match key {
            "Enter" => ("\r", 13),
            "Escape" => ("", 27),
            "Tab" => ("", 9),
            _ if key.chars().count() == 1 => (key, 0),
            _ => ("", 0),
        };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({"type": kind, "key": key, "text": typed, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event).await?;
        }
        Ok(())
    }

    pub async fn type_text(&self, text: &str) -> Result<()> {
        for character in text.chars() {
            self.press(&character.to_string()).await?;
        }
        Ok(())
    }

    /// Sets what the system prefers: `light` or `dark`.
    pub async fn prefer(&self, scheme: &str) -> Result<()> {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.call("Emulation.setEmulatedMedia", features)
            .await
            .map(drop)
    }

    /// A PNG.
    pub async fn screenshot(&self) -> Result<Vec<u8>> {
        Ok(BASE64_STANDARD.decode(text(
            &self.call("Page.captureScreenshot", json!({})).await?["data"],
        ))?)
    }

    /// Fails if a script has thrown, or a page has broken its content security policy.
    pub async fn expect_no_errors(&self) -> Result<()> {
        self.eval("0").await?;
        let page_errors = &self.devtools.lock().await.page_errors;
        ensure!(
            page_errors.is_empty(),
            "the page had errors: {page_errors:#?}"
        );
        Ok(())
    }
}
