//! Passes one request to the API server, in its caller's name.

use std::path::PathBuf;

use http::{
    HeaderValue, Request, Response, StatusCode, Version,
    header::{self, CONNECTION},
    request::Parts,
};
use hyper::body::Incoming;
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use towline_common::runtime::net::tunnel::{
    Failure, Splice, Subject, UPGRADE, check_request, holding, remove_hop_headers,
};

use super::{api_server::ApiServer, quota::Quota};

pub(super) struct Relay {
    kubeconfig: Option<PathBuf>,
    /// Made at the first request, so that an agent whose tunnel is never used pays nothing for it.
    api_server: OnceCell<ApiServer>,
    quota: Quota,
}

/// What the broker's own headers said of a request.
struct Caller {
    subject: Subject,
    wants_upgrade: bool,
}

/// Turns the broker's request into the API server's.
fn impersonate(request: &mut Parts) -> Result<Caller, Failure> {
    let subject = Subject::take(&mut request.headers)?;
    let upgrade = request.headers.remove(UPGRADE);
    check_request(request)?;
    remove_hop_headers(&mut request.headers);
    let header_value = |text: String| {
        HeaderValue::try_from(text).map_err(|_| Failure::forbidden("the caller is malformed"))
    };
    let user = header_value(subject.user_name())?;
    let group = header_value(subject.group())?;
    request.headers.insert("impersonate-user", user);
    request.headers.insert("impersonate-group", group);
    if let Some(protocol) = &upgrade {
        request.headers.extend([
            (CONNECTION, HeaderValue::from_static("Upgrade")),
            (header::UPGRADE, protocol.clone()),
        ]);
    }
    request.version = Version::HTTP_11;
    Ok(Caller {
        subject,
        wants_upgrade: upgrade.is_some(),
    })
}

impl Relay {
    pub(super) fn new(kubeconfig: Option<PathBuf>, quota: Quota) -> Self {
        Self {
            kubeconfig,
            api_server: OnceCell::new(),
            quota,
        }
    }

    pub(super) async fn forward(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Failure> {
        let (mut head, body) = request.into_parts();
        let caller = impersonate(&mut head)?;
        let permit = self.quota.take(&caller.subject)?;
        let (body, from_caller) = if caller.wants_upgrade {
            (Body::empty(), Some(body))
        } else {
            (Body::new(body), None)
        };
        let mut response = self.send(Request::from_parts(head, body)).await?;
        let protocol = remove_hop_headers(response.headers_mut());
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response.map(|body| holding(Body::new(body), permit)));
        }

        let upgraded = hyper::upgrade::on(&mut response).await;
        let (Ok(connection), Some(protocol), Some(from_caller)) = (upgraded, protocol, from_caller)
        else {
            return Err(Failure::unavailable(
                "the API server's upgrade of the connection failed",
            ));
        };
        *response.status_mut() = StatusCode::OK;
        response.headers_mut().insert(UPGRADE, protocol);
        let (splice, body) = Splice::with_body();
        let splicing = AbortOnDropHandle::new(tokio::spawn(splice.run(connection, from_caller)));
        Ok(response.map(|_| holding(body, (permit, splicing))))
    }

    async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        let unreachable =
            |why| Failure::unavailable(format!("the agent cannot reach its API server: {why}"));
        let connect = || ApiServer::new(self.kubeconfig.as_deref());
        let api_server = self
            .api_server
            .get_or_try_init(connect)
            .await
            .map_err(unreachable)?;
        api_server.send(request).await.map_err(unreachable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALLER: [(&str, &str); 3] = [
        ("towline-workspace", "web"),
        ("towline-user", "ann"),
        ("towline-role", "viewer"),
    ];

    fn passed(headers: &[(&str, &str)]) -> Result<Vec<String>, StatusCode> {
        let request = headers
            .iter()
            .fold(Request::get("/api"), |request, (name, value)| {
                request.header(*name, *value)
            });
        let mut head = request.body(()).unwrap().into_parts().0;
        impersonate(&mut head).map_err(|failure| failure.code)?;
        Ok(head
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()))
            .collect())
    }

    #[test]
    fn a_request_with_no_caller_is_refused() {
        assert_eq!(passed(&[]), Err(StatusCode::FORBIDDEN));
    }

    #[test]
    fn the_broker_can_name_no_identity_but_its_caller() {
        let with = |header| passed(&[&CALLER[..], &[header]].concat());
        let wanted = [
            "impersonate-user: towline:web:ann",
            "impersonate-group: towline:web:viewer",
        ];
        assert_eq!(with(("authorization", "Bearer other")).unwrap(), wanted);
        assert_eq!(
            with(("impersonate-group", "system:masters")),
            Err(StatusCode::FORBIDDEN)
        );
    }
}
