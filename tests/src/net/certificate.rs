//! Reads what a certificate says.

use std::{
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use x509_parser::{parse_x509_certificate, pem::parse_x509_pem};

use crate::{eventually, net::pki::Dialer};

#[derive(Clone, Debug, PartialEq)]
pub struct Certificate {
    pub subject: String,
    pub issuer: String,
    /// The alternative names, as in `DNSName(localhost)`.
    pub names: Vec<String>,
    /// In hex.
    pub public_key: String,
    pub is_ca: bool,
    pub expires: SystemTime,
}

impl Certificate {
    /// The first one in `pem`.
    pub fn parse(pem: &str) -> Result<Self> {
        Self::from_der(&parse_x509_pem(pem.as_bytes())?.1.contents)
    }

    /// The one that a server shows in a new handshake. It must be valid under `ca`.
    pub async fn served_at(address: SocketAddr, ca: &str) -> Result<Self> {
        let stream = Dialer::new(address, ca, None, "h2")?.dial().await?;
        Self::from_der(
            stream
                .get_ref()
                .1
                .peer_certificates()
                .and_then(<[_]>::first)
                .context("no certificate")?,
        )
    }

    /// Waits until it has been expired for longer than `margin`.
    pub async fn outlive_by(&self, margin: Duration) -> Result<()> {
        let end = self.expires + margin;
        eventually("the certificate to expire", async || {
            anyhow::ensure!(SystemTime::now() > end, "not yet");
            Ok(())
        })
        .await
    }

    fn from_der(der: &[u8]) -> Result<Self> {
        let (_, certificate) = parse_x509_certificate(der)?;
        let names = certificate.subject_alternative_name()?;
        Ok(Self {
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            names: names
                .iter()
                .flat_map(|names| &names.value.general_names)
                .map(ToString::to_string)
                .collect(),
            public_key: hex::encode(certificate.public_key().raw),
            is_ca: certificate.is_ca(),
            expires: certificate.validity().not_after.to_datetime().into(),
        })
    }
}
