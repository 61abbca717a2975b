//! An HTTP client that checks the address and chooses the credential anew at every redirect.
//!
//! Each request has a connection of its own, so none that one workspace's authority vouched for can
//! serve another, and nothing stays open between polls.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, StatusCode, Uri, header};
use http_body_util::Full;
use hyper::client::conn::http1;
use hyper_util::{client::proxy::matcher::Intercept, rt::TokioIo};
use tokio::{net::TcpStream, time::Instant};
use tokio_rustls::client::TlsStream;
use tokio_util::{either::Either, task::AbortOnDropHandle};
use towline_common::runtime::net::Proxies;
use tracing::Instrument;
use url::{Position, Url};

use super::{
    dial::{self, DialError},
    error::{HttpError, HttpProblem},
    guard::Guard,
    request::Request,
    response::{REQUEST_TIMEOUT, Response, in_time},
    tls::{Tls, TlsError},
};
use crate::{
    credentials::{Credential, Credentials},
    web_url::{join_web_url, shown},
};

const MAX_REDIRECTS: usize = 10;
const USER_AGENT: &str = concat!("towline/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub(crate) struct Client {
    guard: Arc<Guard>,
    proxies: Arc<Proxies>,
    tls: Arc<Tls>,
}

/// What one URL on a request's way is shown, and how its server is known.
struct Hop<'a> {
    url: &'a Url,
    authorization: Option<HeaderValue>,
    ca: &'a str,
    deadline: Instant,
}

impl Client {
    pub(crate) fn new(guard: Guard, proxies: Proxies) -> Self {
        Self {
            guard: Arc::new(guard),
            proxies: Arc::new(proxies),
            tls: Arc::default(),
        }
    }

    /// A guarded connection that takes no proxy.
    pub(crate) async fn dial(&self, host: &str, port: u16) -> Result<TcpStream, DialError> {
        dial::direct(&self.guard, host, port).await
    }

    /// Follows redirects with the same method and body, and gives the last answer whatever its
    /// status.
    pub(crate) async fn send(
        &self,
        request: Request,
        credentials: &Credentials,
    ) -> Result<Response, HttpError> {
        // It holds a TLS handshake's state, which would be copied into every caller's future.
        Box::pin(self.follow(request, credentials)).await
    }

    /// Gives the first answer, also if that is a redirect. An error does not hold the URL.
    pub(crate) async fn send_once(
        &self,
        request: Request,
        credentials: &Credentials,
    ) -> Result<Response, HttpProblem> {
        let credential = credentials.for_url(&request.url);
        let hop = Hop {
            url: &request.url,
            authorization: credential.and_then(|found| found.bearer().or_else(|| found.basic())),
            ca: credential.map_or("", |found| &found.ca),
            deadline: Instant::now() + REQUEST_TIMEOUT,
        };
        Box::pin(self.exchange(&request, &hop)).await
    }

    /// Asks the guard about the URL's host, and opens no connection.
    pub(crate) async fn check_address(&self, url: &Url) -> Result<(), DialError> {
        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or_default();
        dial::permitted(&self.guard, host, port).await.map(drop)
    }

    async fn follow(
        &self,
        request: Request,
        credentials: &Credentials,
    ) -> Result<Response, HttpError> {
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let mut url = request.url.clone();
        // A server's authority also vouches for where it redirects, unless that has a credential.
        let mut ca = "";
        for _ in 0..=MAX_REDIRECTS {
            let mut authorization = None;
            let mut credential = None;
            if let Some(access) = request.access.as_ref().filter(|it| it.scope.covers(&url)) {
                authorization = access.authorization.clone();
                ca = &access.ca;
            } else if let Some(found) = credentials.for_url(&url) {
                authorization = found.bearer().or_else(|| found.basic());
                ca = &found.ca;
                credential = Some(found);
            }
            let hop = Hop {
                url: &url,
                authorization,
                ca,
                deadline,
            };
            let failed = |problem| HttpError::new(&url, problem);
            let response = self.visit(&request, hop, credential).await;
            let response = response.map_err(failed)?;
            match redirect(&url, response.status, response.header(header::LOCATION)) {
                Ok(Some(next)) => url = next,
                Ok(None) => return Ok(response),
                Err(problem) => return Err(failed(problem)),
            }
        }
        let problem = HttpProblem::TooManyRedirects(MAX_REDIRECTS);
        Err(HttpError::new(&request.url, problem))
    }

    /// Git hosts take an access token only as a password, so it is offered as one if they ask.
    async fn visit(
        &self,
        request: &Request,
        mut hop: Hop<'_>,
        credential: Option<&Credential>,
    ) -> Result<Response, HttpProblem> {
        let response = self.exchange(request, &hop).await?;
        let basic = credential.and_then(Credential::basic);
        if basic.is_none() || basic == hop.authorization || !asks_for_password(&response) {
            return Ok(response);
        }
        hop.authorization = basic;
        self.exchange(request, &hop).await
    }

    async fn exchange(&self, request: &Request, hop: &Hop<'_>) -> Result<Response, HttpProblem> {
        let target: Uri = hop.url[..Position::AfterQuery]
            .parse()
            .map_err(http::Error::from)?;
        let proxy = self.proxies.before(&target).map_err(DialError::from)?;
        let message = compose(request, hop, proxy.as_ref())?;
        let stream = self.connect(hop, &target, proxy.as_ref()).await?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        // Its errors reach the request and the body too.
        let connection = AbortOnDropHandle::new(tokio::spawn(connection.in_current_span()));
        let answer = in_time(hop.deadline, sender.send_request(message)).await??;
        let (head, body) = answer.into_parts();
        Ok(Response {
            status: head.status,
            headers: head.headers,
            url: hop.url.clone(),
            had_credential: hop.authorization.is_some(),
            body,
            limit: request.limit,
            received: 0,
            deadline: hop.deadline,
            _connection: connection,
        })
    }

    async fn connect(
        &self,
        hop: &Hop<'_>,
        target: &Uri,
        proxy: Option<&Intercept>,
    ) -> Result<Either<TcpStream, TlsStream<TcpStream>>, HttpProblem> {
        let host = hop.url.host_str().unwrap_or_default();
        let port = hop.url.port_or_known_default().unwrap_or_default();
        let socket = match proxy {
            Some(proxy) => dial::through_proxy(&self.guard, proxy, target, port).await?,
            None => self.dial(host, port).await?,
        };
        if hop.url.scheme() == "http" {
            return Ok(Either::Left(socket));
        }
        let peer = socket.peer_addr();
        let is_local = proxy.is_none() && peer.is_ok_and(|peer| peer.ip().is_loopback());
        match self.tls.connect(socket, host, hop.ca).await {
            Ok(stream) => Ok(Either::Right(stream)),
            Err(TlsError::NotSpoken) if is_local => Err(HttpProblem::PlainOnLoopback),
            Err(error) => Err(error.into()),
        }
    }
}

fn compose(
    request: &Request,
    hop: &Hop,
    proxy: Option<&Intercept>,
) -> Result<http::Request<Full<Bytes>>, http::Error> {
    // Without TLS there is no tunnel, and the proxy reads the request itself.
    let reader = proxy.filter(|_| hop.url.scheme() == "http");
    let start = match reader {
        Some(_) => Position::BeforeScheme,
        None => Position::BeforePath,
    };
    let mut message = http::Request::builder()
        .method(request.method.clone())
        .uri(&hop.url[start..Position::AfterQuery])
        .header(header::HOST, hop.url.authority())
        .header(header::USER_AGENT, USER_AGENT)
        .body(Full::new(request.body.clone()))?;
    let headers = message.headers_mut();
    headers.extend(request.headers.clone());
    if let Some(authorization) = &hop.authorization {
        headers.insert(header::AUTHORIZATION, authorization.clone());
    }
    if let Some(password) = reader.and_then(Intercept::basic_auth) {
        headers.insert(header::PROXY_AUTHORIZATION, password.clone());
    }
    Ok(message)
}

fn asks_for_password(response: &Response) -> bool {
    let challenges = response.headers.get_all(header::WWW_AUTHENTICATE);
    let is_basic =
        |value: &HeaderValue| value.as_bytes().to_ascii_lowercase().starts_with(b"basic");
    response.status == StatusCode::UNAUTHORIZED && challenges.iter().any(is_basic)
}

/// Where an answer from `url` sends its reader, if anywhere.
fn redirect(
    url: &Url,
    status: StatusCode,
    location: Option<&str>,
) -> Result<Option<Url>, HttpProblem> {
    let is_redirect = matches!(status.as_u16(), 301..=303 | 307 | 308);
    let Some(location) = location.filter(|_| is_redirect) else {
        return Ok(None);
    };
    let next = join_web_url(url, location)?;
    if url.scheme() == "https" && next.scheme() == "http" {
        return Err(HttpProblem::Downgrade(shown(&next)));
    }
    Ok(Some(next))
}
