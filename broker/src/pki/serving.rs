//! Picks the certificate for each handshake, renewing or reloading it when that is due.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    pki_types::{PrivateKeyDer, pem::PemObject},
    server::{ClientHello, NoServerSessionStorage, ResolvesServerCert},
    sign::CertifiedKey,
};
use towline_common::{
    model::clock::Time,
    runtime::files,
    runtime::net::{BROKER_NAME, FALLBACK_CA_ALPN, OWN_CA_ALPN, parse_certificates, provider},
};

use super::{FallbackCa, PkiError, possession::PossessionOnly};
use crate::state::Ledger;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Serving {
    pub(crate) ledger: Ledger,
    pub(crate) fallback_ca: Arc<FallbackCa>,
    pub(crate) hosts: Vec<String>,
    pub(crate) lifetime: Duration,
    pub(crate) files: Option<CertificateFiles>,
}

pub(crate) struct CertificateFiles {
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

struct Resolver {
    serving: Serving,
    own: Mutex<IssuedCertificate>,
    fallback: Mutex<IssuedCertificate>,
    loaded: Option<Mutex<LoadedCertificate>>,
}

struct IssuedCertificate {
    key: Arc<CertifiedKey>,
    /// The certificate of its CA. A store that has gone back may use a generation's number again.
    root: String,
    fresh: std::ops::Range<Time>,
}

struct LoadedCertificate {
    key: Arc<CertifiedKey>,
    at: Instant,
    problem: Option<String>,
}

fn certified(chain: &str, key: &str) -> Result<Arc<CertifiedKey>, String> {
    let chain = parse_certificates(chain).map_err(|error| error.to_string())?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| "there is no private key in PEM form")?;
    CertifiedKey::from_der(chain, key, &provider())
        .map(Arc::new)
        .map_err(|error| format!("the key does not fit the certificate ({error})"))
}

impl CertificateFiles {
    fn read(&self) -> Result<Arc<CertifiedKey>, String> {
        let text = |path: &Path| {
            files::read_text(path).map_err(|error| format!("{}: {error}", path.display()))
        };
        let both = |problem| {
            format!(
                "{} and {}: {problem}",
                self.certificate.display(),
                self.key.display()
            )
        };
        certified(&text(&self.certificate)?, &text(&self.key)?).map_err(both)
    }
}

impl Serving {
    pub(crate) fn into_config(self) -> Result<ServerConfig, PkiError> {
        let loaded = self
            .files
            .as_ref()
            .map(CertificateFiles::read)
            .transpose()
            .map_err(PkiError::Unusable)?;
        let loaded = loaded.map(|key| {
            Mutex::new(LoadedCertificate {
                key,
                at: Instant::now(),
                problem: None,
            })
        });
        let own = Mutex::new(self.issue_own()?);
        let fallback = Mutex::new(self.issue_fallback()?);
        let resolver = Resolver {
            serving: self,
            own,
            fallback,
            loaded,
        };
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| PkiError::Unusable(error.to_string()))?
            .with_client_cert_verifier(Arc::new(PossessionOnly))
            .with_cert_resolver(Arc::new(resolver));
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        // Connections are long, so resumption would only cost memory.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    fn issue_own(&self) -> Result<IssuedCertificate, PkiError> {
        let now = Time::now();
        let authority = self.ledger.fleet().authority.clone();
        let (chain, key) = authority.issue_serving(&self.hosts, now, self.lifetime)?;
        let key = certified(&chain, &key).map_err(PkiError::Unusable)?;
        Ok(IssuedCertificate {
            key,
            root: authority.root().into(),
            fresh: now..now + self.lifetime / 2,
        })
    }

    fn issue_fallback(&self) -> Result<IssuedCertificate, PkiError> {
        let now = Time::now();
        let (chain, key) = self.fallback_ca.issue_serving(now, self.lifetime)?;
        let key = certified(&chain, &key).map_err(PkiError::Unusable)?;
        Ok(IssuedCertificate {
            key,
            root: self.fallback_ca.root().into(),
            fresh: now..now + self.lifetime / 2,
        })
    }
}

impl IssuedCertificate {
    /// Renews it first if it is old, or from another CA than `root`.
    fn current(
        &mut self,
        root: &str,
        issue: impl FnOnce() -> Result<Self, PkiError>,
    ) -> Arc<CertifiedKey> {
        if !self.fresh.contains(&Time::now()) || self.root != root {
            match issue() {
                Ok(renewed) => *self = renewed,
                Err(error) => tracing::error!("cannot renew the serving certificate: {error}"),
            }
        }
        self.key.clone()
    }
}

impl Resolver {
    fn own(&self) -> Arc<CertifiedKey> {
        self.own
            .lock()
            .current(self.serving.ledger.fleet().authority.root(), || {
                self.serving.issue_own()
            })
    }

    fn fallback(&self) -> Arc<CertifiedKey> {
        self.fallback
            .lock()
            .current(self.serving.fallback_ca.root(), || {
                self.serving.issue_fallback()
            })
    }

    /// Files that are half written or do not match leave the last good pair in use.
    fn supplied(&self) -> Option<Arc<CertifiedKey>> {
        let (files, mut loaded) = (self.serving.files.as_ref()?, self.loaded.as_ref()?.lock());
        if loaded.at.elapsed() >= RELOAD_INTERVAL {
            loaded.at = Instant::now();
            let problem = files.read().map(|key| loaded.key = key).err();
            if let Some(problem) = problem.as_ref().filter(|_| problem != loaded.problem) {
                tracing::warn!("still serving the previous certificate: {problem}");
            }
            loaded.problem = problem;
        }
        Some(loaded.key.clone())
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let offers = |wanted: &[u8]| {
            hello
                .alpn()
                .is_some_and(|mut protocols| protocols.any(|it| it == wanted))
        };
        if offers(FALLBACK_CA_ALPN) {
            return Some(self.fallback());
        }
        // kubectl cannot add a protocol, but a kubeconfig can set the server's name.
        let wants_own = hello.server_name() == Some(BROKER_NAME) || offers(OWN_CA_ALPN);
        (!wants_own)
            .then(|| self.supplied())
            .flatten()
            .or_else(|| Some(self.own()))
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Resolver")
    }
}
