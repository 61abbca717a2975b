//! `towline dashboard`: a page on loopback, fed through the broker's public API with the caller's
//! own credential.
//!
//! `cache` watches the workspace once for all tabs. The page asks it what has changed, and then
//! asks `pages` for only the rows that are in sight, so the browser's work does not grow with the
//! fleet.

mod actions;
mod assets;
mod assignments;
mod backend;
mod cache;
mod causes;
mod changes;
mod checks;
mod grid;
mod guard;
mod holds;
mod listing;
mod overview;
mod pages;
mod polled;
mod response;
mod routes;
mod server;
#[cfg(test)]
mod tests;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use tokio::net::TcpListener;

use self::{backend::Backend, guard::Guard};
use crate::{
    client::Client,
    error::{Error, Result},
    terminal,
};

/// The same for everyone, so that a link works in a colleague's dashboard too.
const DEFAULT_PORT: u16 = 7480;

#[derive(clap::Args)]
pub(crate) struct Dashboard {
    /// A loopback address to serve on [default: 127.0.0.1:7480, or a free port if that is taken]
    #[arg(long, value_name = "IP:PORT", value_parser = parse_loopback)]
    listen: Option<SocketAddr>,
}

impl Dashboard {
    pub(crate) async fn run(self, client: Client) -> Result<()> {
        let backend = Arc::new(Backend::open(client).await?);
        let cannot_listen = |error| {
            Error::Failed(format!(
                "cannot listen: {error}; choose an address with --listen"
            ))
        };
        let listener = self.bind().await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let guard = Guard::new();

        terminal::say(&guard.login_url(address))?;
        let user = &backend.caller.user;
        let role = &backend.caller.role;
        terminal::note(&format!(
            "Whoever opens this address acts as {user} ({role}) in workspace {}. Ctrl-C stops it.",
            backend.workspace
        ));
        let router = routes::router(backend.clone(), guard);
        tokio::select! {
            never = backend.cache.keep_current(&backend.client, role) => match never {},
            never = server::serve(listener, router) => match never {},
        }
    }

    async fn bind(&self) -> io::Result<TcpListener> {
        match self.listen {
            Some(address) => TcpListener::bind(address).await,
            None => match TcpListener::bind((Ipv4Addr::LOCALHOST, DEFAULT_PORT)).await {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await
                }
                bound => bound,
            },
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum ListenError {
    #[error("write an address and a port, such as 127.0.0.1:7480")]
    Malformed,
    #[error(
        "the page is plain HTTP and acts with your credential, so it is served on loopback only; \
         reach it from another machine with `ssh -L`"
    )]
    NotLoopback,
}

fn parse_loopback(text: &str) -> Result<SocketAddr, ListenError> {
    let address: SocketAddr = text.parse().map_err(|_| ListenError::Malformed)?;
    if !address.ip().is_loopback() {
        return Err(ListenError::NotLoopback);
    }
    Ok(address)
}
