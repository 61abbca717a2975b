//! Asks a cluster's Prometheus, through its API server's proxy.

use std::time::Duration;

use towline_common::model::names::Name;
use towline_proto::v1::PrometheusQuery;

use super::answer::{CheckError, values_in};
use crate::member::{Call, Member, escape};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: usize = 2 << 20;

/// None unless each part of the Service is a DNS label, so that no other path can be reached.
fn path_of(PrometheusQuery { service, query }: &PrometheusQuery) -> Option<String> {
    let (namespace, name_and_port) = service.split_once('/')?;
    let (name, port) = name_and_port.split_once(':')?;
    let namespace = Name::label(namespace).ok()?;
    let name = Name::label(name).ok()?;
    let port = Name::label(port).ok()?;
    Some(format!(
        "/api/v1/namespaces/{namespace}/services/{name}:{port}/proxy/api/v1/query?query={}",
        escape(query)
    ))
}

/// The value of each series that an instant query gives.
pub(super) async fn ask(member: &Member, query: &PrometheusQuery) -> Result<Vec<f64>, CheckError> {
    let path = path_of(query).ok_or_else(|| CheckError::Service(query.service.clone()))?;
    // Behind a large Work's writes, its time would run out before it was sent.
    let call = Call::get(path).urgent(TIMEOUT);
    let answered = tokio::time::timeout(TIMEOUT, member.relay(call, MAX_BODY_BYTES)).await;
    let response = answered
        .map_err(|_| CheckError::Timeout(TIMEOUT.as_secs()))?
        .map_err(|error| CheckError::Unreachable(error.message))?
        .ok_or(CheckError::TooLarge(MAX_BODY_BYTES >> 20))?;
    values_in(response.status().as_u16(), response.body())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(service: &str) -> Option<String> {
        path_of(&PrometheusQuery {
            service: service.into(),
            query: "a + b{c=\"&\"}".into(),
        })
    }

    #[test]
    fn the_query_is_encoded_and_the_service_is_only_names() {
        assert_eq!(
            path("watch/prom:9090").unwrap(),
            "/api/v1/namespaces/watch/services/prom:9090/proxy/api/v1/query\
             ?query=a%20%2B%20b%7Bc%3D%22%26%22%7D"
        );
        assert!(path("watch/prom:http-web").is_some());
        for service in ["prom:9090", "watch/prom", "watch/a/b:1", "watch/prom:1?x"] {
            assert_eq!(path(service), None, "{service}");
        }
    }
}
