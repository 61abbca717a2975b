//! Reads a server's `--metrics-addr`: its probes and its metrics.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, time::timeout};

use crate::{Port, WAIT_TIMEOUT};

/// The status code and body of a GET in plain HTTP.
pub(crate) async fn get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    let exchange = async {
        let stream = TcpStream::connect(address).await?;
        let (mut connection, driver) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        let request = http::Request::get(path)
            .header("host", address.to_string())
            .body(Empty::<Bytes>::new())?;
        let response = connection.send_request(request).await?;
        let status = response.status().as_u16();
        Ok((
            status,
            String::from_utf8(response.into_body().collect().await?.to_bytes().into())?,
        ))
    };
    timeout(WAIT_TIMEOUT, exchange).await?
}

pub struct Telemetry(pub Port);

impl Telemetry {
    /// The status code and body of a path, such as `/readyz`.
    pub async fn get(&self, path: &str) -> Result<(u16, String)> {
        get(self.0.address(), path).await
    }

    /// The body of a path that must answer with `status`.
    pub async fn expect(&self, path: &str, status: u16) -> Result<String> {
        let (actual, body) = self.get(path).await?;
        ensure!(
            actual == status,
            "{path} answered {actual}, not {status}: {body}"
        );
        Ok(body)
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        Ok(Metrics(self.expect("/metrics", 200).await?))
    }
}

/// A page in Prometheus' text format.
pub struct Metrics(pub String);

impl Metrics {
    /// Each series, with its labels, and its value.
    pub fn samples(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0
            .lines()
            .filter(|line| !line.starts_with('#'))
            .filter_map(|line| {
                let (series, value) = line.rsplit_once(' ')?;
                Some((series, value.parse().ok()?))
            })
    }

    /// The sum of the series called `name` that have all of `labels`, or `None` if there is no such
    /// series.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let fits = |series: &str| {
            let mut parts = series.split(['{', ',', '}']);
            parts.next() == Some(name)
                && labels.iter().all(|(key, value)| {
                    parts
                        .clone()
                        .any(|part| part == format!("{key}=\"{value}\""))
                })
        };
        self.samples()
            .filter(|(series, _)| fits(series))
            .map(|(_, value)| value)
            .reduce(|sum, value| sum + value)
    }
}
