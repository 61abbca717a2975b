//! `towline dashboard`: a page on loopback, fed through the broker's public API with the caller's own credential.
//!
//! `mirror` follows the workspace once for all tabs. The page asks it what has changed, and then asks `pages` for
//! only the rows that are in sight, so the browser's work does not grow with the fleet.

mod actions;
mod assets;
mod assignments;
mod cache;
mod changes;
mod guard;
mod listing;
mod overview;
mod pages;
mod server;

use std::{
    cell::RefCell,
    io,
    net::{Ipv4Addr, SocketAddr},
};

use tokio::net::TcpListener;
use towline_proto::v1;

use self::{assignments::AssignmentCache, cache::Cache, guard::Guard};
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
    #[arg(long, value_name = "IP:PORT", value_parser = loopback)]
    listen: Option<SocketAddr>,
}

/// One workspace, as one caller may see and change it.
struct Backend {
    client: Client,
    caller: v1::GetInfoResponse,
    workspace: String,
    cache: RefCell<Cache>,
    assignments: AssignmentCache,
}

impl Dashboard {
    pub(crate) async fn run(self, client: Client) -> Result<()> {
        let backend = Backend::open(client).await?;
        let cannot_listen = |error| {
            Error::Failed(format!(
                "cannot listen: {error}; choose an address with --listen"
            ))
        };
        let listener = self.bind().await.map_err(cannot_listen)?;
        let (address, guard) = (listener.local_addr().map_err(cannot_listen)?, Guard::new());

        terminal::say(&guard.login_url(address))?;
        let v1::GetInfoResponse { user, role, .. } = &backend.caller;
        terminal::note(&format!(
            "Whoever opens this address acts as {user} ({role}) in workspace {}. Ctrl-C stops it.",
            backend.workspace
        ));
        tokio::select! {
            never = backend.follow() => match never {},
            never = server::serve(listener, &guard, &backend) => match never {},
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

impl Backend {
    /// Fails at once for a wrong credential or workspace, while the user still looks at the terminal.
    async fn open(client: Client) -> Result<Self> {
        let caller = client.info().await?;
        let request = v1::ListWorksRequest {
            workspace: client.workspace(),
            page_size: 1,
            ..Default::default()
        };
        client
            .call(async |api| api.works().list_works(request).await)
            .await?;
        let workspace = client.workspace_or(&caller.workspace);
        Ok(Self {
            client,
            caller,
            workspace,
            cache: RefCell::default(),
            assignments: AssignmentCache::default(),
        })
    }
}

fn loopback(text: &str) -> Result<SocketAddr, String> {
    let address: SocketAddr = text
        .parse()
        .map_err(|_| "write an address and a port, such as 127.0.0.1:7480")?;
    if !address.ip().is_loopback() {
        return Err("the page is plain HTTP and acts with your credential, so it is served on loopback only; \
                    reach it from another machine with `ssh -L`"
            .into());
    }
    Ok(address)
}
