//! Accepts connections for the router. `axum::serve` would neither limit their number nor close
//! those that stay idle.

use std::{convert::Infallible, time::Duration};

use axum::Router;
use futures::{StreamExt, stream::FuturesUnordered};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::net::TcpListener;

const MAX_CONNECTIONS: usize = 256;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub(super) async fn serve(listener: TcpListener, router: Router) -> Infallible {
    let service = TowerToHyperService::new(router);
    let mut http = http1::Builder::new();
    // The timer lets hyper close connections that stay idle.
    http.timer(TokioTimer::new());
    let mut connections = FuturesUnordered::new();
    loop {
        let accepted = tokio::select! {
            // A connection that fails is the browser's to open again.
            Some(_) = connections.next() => continue,
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => accepted,
        };
        let Ok((socket, _)) = accepted else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        // Without it the page is only slower.
        let _ = socket.set_nodelay(true);
        connections.push(http.serve_connection(TokioIo::new(socket), service.clone()));
    }
}
