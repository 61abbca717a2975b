//! Posts to a receiver whose URL is a secret, through the same guard as fetches.

use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode, Uri, header};
use tokio::time::timeout;
use url::{Position, Url};

use crate::{
    credentials::Credentials,
    fetcher::Fetcher,
    net::{DialError, HttpProblem, Request},
    web_url::{UrlError, parse_web_url},
};

const MAX_URL_BYTES: usize = 2048;
/// From resolving the name to the head of the answer.
const POST_TIMEOUT: Duration = Duration::from_secs(15);
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);

/// Its text holds no more of the URL than the host and the port.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct PostError(Box<Problem>);

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Url(UrlError),
    #[error("the URL is over the limit of {MAX_URL_BYTES} bytes")]
    LongUrl,
    #[error("the URL holds a space or a control character")]
    Space,
    #[error(transparent)]
    Http(HttpProblem),
    #[error("the receiver did not answer within {} s", POST_TIMEOUT.as_secs())]
    Silent,
}

impl PostError {
    fn new(problem: Problem) -> Self {
        Self(Box::new(problem))
    }

    fn http(problem: impl Into<HttpProblem>) -> Self {
        Self::new(Problem::Http(problem.into()))
    }

    fn unwritable(error: impl Into<http::Error>) -> Self {
        Self::http(error.into())
    }
}

/// The head of a receiver's answer. Its body is not read.
pub struct PostAnswer {
    pub status: StatusCode,
    pub retry_after: Option<String>,
}

fn parse_receiver(text: &str) -> Result<Url, PostError> {
    if text.len() > MAX_URL_BYTES {
        return Err(PostError::new(Problem::LongUrl));
    }
    let url = parse_web_url(text).map_err(|error| PostError::new(Problem::Url(error)))?;
    // The parser would drop or encode them, and hide a slip in pasting.
    if text.contains(|letter: char| letter.is_whitespace() || letter.is_control()) {
        return Err(PostError::new(Problem::Space));
    }
    let target = url[..Position::AfterQuery].parse::<Uri>();
    target.map_err(PostError::unwritable)?;
    Ok(url)
}

impl Fetcher {
    /// Returns the URL's host, with its port if it names one. A name that does not resolve now
    /// passes, as every post is guarded anew.
    pub async fn check_receiver(&self, url: &str) -> Result<String, PostError> {
        let url = parse_receiver(url)?;
        match timeout(CHECK_TIMEOUT, self.http.check_address(&url)).await {
            Ok(Err(refusal @ DialError::Refused(_))) => Err(PostError::http(refusal)),
            _ => Ok(url.authority().to_owned()),
        }
    }

    /// Follows no redirect, and gives the answer whatever its status.
    pub async fn post(
        &self,
        url: &str,
        headers: Vec<(&'static str, String)>,
        body: String,
        credentials: &Credentials,
    ) -> Result<PostAnswer, PostError> {
        let mut request = Request::post(parse_receiver(url)?, body.into(), 0);
        for (name, value) in headers {
            let name = HeaderName::try_from(name).map_err(PostError::unwritable)?;
            let value = HeaderValue::try_from(value).map_err(PostError::unwritable)?;
            request = request.header(name, value);
        }
        let answer = timeout(POST_TIMEOUT, self.http.send_once(request, credentials)).await;
        let answer = answer.map_err(|_| PostError::new(Problem::Silent))?;
        let response = answer.map_err(PostError::http)?;
        Ok(PostAnswer {
            status: response.status,
            retry_after: response.header(header::RETRY_AFTER).map(String::from),
        })
    }
}

#[cfg(test)]
mod tests {
    use towline_tests::{Authority, Reply, WebServer};

    use super::*;
    use crate::Credential;

    async fn post(
        fetcher: &Fetcher,
        url: &str,
        credentials: &Credentials,
    ) -> Result<PostAnswer, PostError> {
        fetcher.post(url, vec![], "{}".into(), credentials).await
    }

    #[tokio::test]
    async fn a_bad_url_is_refused_and_not_repeated() {
        let long = format!("https://a.invalid/{}", "hunter2".repeat(300));
        for url in [
            "",
            "hunter2",
            "ftp://a.invalid/hunter2",
            "https://me:hunter2@a.invalid/",
            "https://a.invalid:hunter2/",
            "https://a.invalid/hunter2 x",
            &long,
        ] {
            let error = Fetcher::allowing(&[]).check_receiver(url).await;
            assert!(!error.unwrap_err().to_string().contains("hunter2"));
        }
    }

    #[tokio::test]
    async fn the_guard_holds_at_the_check_and_at_each_post() {
        let server = WebServer::start().await.unwrap();
        let url = server.url("/hunter2");
        let guarded = Fetcher::allowing(&[]);
        let checked = guarded.check_receiver(&url).await.err();
        let posted = post(&guarded, &url, &Credentials::default()).await.err();
        for error in [checked, posted] {
            let error = error.unwrap().to_string();
            assert!(error.contains("--fetch-allow") && !error.contains("hunter2"));
        }
        assert!(server.take_visits().is_empty());
        let host = Fetcher::on_loopback().check_receiver(&url).await.unwrap();
        assert_eq!(host, server.address().to_string());
    }

    #[tokio::test]
    async fn a_redirect_is_the_answer() {
        let server = WebServer::start().await.unwrap();
        server.answer("/a", Reply::redirect("/b").header("retry-after", "7"));
        let url = server.url("/a");
        let answer = post(&Fetcher::on_loopback(), &url, &Credentials::default()).await;
        let answer = answer.unwrap();
        assert_eq!(answer.status, StatusCode::FOUND);
        assert_eq!(answer.retry_after.as_deref(), Some("7"));
        assert_eq!(server.take_visits().len(), 1);
    }

    #[tokio::test]
    async fn a_credential_for_the_url_gives_its_authority_and_its_token() {
        let authority = Authority::new("ours").unwrap();
        let server = WebServer::with_tls(&authority).await.unwrap();
        server.answer("/hook", Reply::status(204));
        let url = server.url("/hook");
        let fetcher = Fetcher::on_loopback();
        assert!(post(&fetcher, &url, &Credentials::default()).await.is_err());

        let credential = Credential {
            url: server.url(""),
            token: "token".into(),
            ca: authority.pem(),
            ..Credential::default()
        };
        let answer = post(&fetcher, &url, &[credential].into_iter().collect()).await;
        assert_eq!(answer.unwrap().status, StatusCode::NO_CONTENT);
        let authorization = server.take_visits().remove(0).authorization;
        assert_eq!(authorization.as_deref(), Some("Bearer token"));
    }
}
