//! A real haproxy and a real tinyproxy, on loopback.

use std::{net::SocketAddr, ops::Deref, time::Duration};

use anyhow::Result;
use tokio::net::TcpStream;

use crate::{Broker, Options, Port, Process, component, sandbox::Folder};

/// It dereferences to its [`Process`].
pub struct Proxy {
    process: Process,
    port: Port,
    _folder: Folder,
}

impl Proxy {
    /// A balancer that passes TLS through to `target`, and cuts a connection that is silent for
    /// `idle`.
    pub async fn haproxy(target: SocketAddr, idle: Duration) -> Result<Self> {
        let port = Port::reserve()?;
        let idle = idle.as_secs();
        let config = format!(
            "global\n maxconn 64\n nbthread 1\n\
             listen broker\n mode tcp\n bind {port}\n server only {target}\n\
             \x20timeout connect 5s\n timeout client {idle}s\n timeout server {idle}s\n"
        );
        Self::launch("haproxy", ["-db", "-f"], port, &config).await
    }

    /// A balancer that passes each connection to the next of those `brokers` that say that they are
    /// ready.
    pub async fn balancer(brokers: &[Broker]) -> Result<Self> {
        let port = Port::reserve()?;
        let mut config = format!(
            "global\n maxconn 400\n nbthread 1\n\
             listen brokers\n mode tcp\n bind {port}\n balance roundrobin\n option redispatch 1\n retries 3\n\
             \x20timeout connect 5s\n timeout client 60s\n timeout server 60s\n timeout check 2s\n\
             \x20option httpchk GET /readyz\n default-server check inter 500ms fall 1 rise 1\n"
        );
        for (index, broker) in brokers.iter().enumerate() {
            config += &format!(
                " server broker-{index} {} port {}\n",
                broker.address(),
                broker.telemetry.0.number()
            );
        }
        Self::launch("haproxy", ["-db", "-f"], port, &config).await
    }

    /// A proxy that wants a password, and allows CONNECT to `target_port` only.
    pub async fn tinyproxy(target_port: u16, user: &str, password: &str) -> Result<Self> {
        let port = Port::reserve()?;
        let config = format!(
            "Listen 127.0.0.1\nPort {}\nTimeout 600\nMaxClients 64\nLogLevel Connect\n\
             ConnectPort {target_port}\nBasicAuth {user} {password}\n",
            port.number()
        );
        Self::launch("tinyproxy", ["-d", "-c"], port, &config).await
    }

    async fn launch(name: &str, flags: [&str; 2], port: Port, config: &str) -> Result<Self> {
        let folder = Folder::new(name)?;
        let options = Options::new()
            .args(flags)
            .args([folder.write("config", config)?]);
        let proxy = Self {
            process: Process::new(name, component(name)?, Vec::new(), options)?,
            port,
            _folder: folder,
        };
        proxy.restart().await?;
        Ok(proxy)
    }

    /// Kills it if it runs, starts it, and waits until it listens.
    pub async fn restart(&self) -> Result<()> {
        self.process.kill();
        self.process.start()?;
        self.process
            .wait_until_serving(async || Ok(TcpStream::connect(self.address()).await.map(drop)?))
            .await
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }
}

impl Deref for Proxy {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
