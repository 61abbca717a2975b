//! Picks the certificate for each handshake, renewing or reloading it when that is due.

use std::{
    fmt,
    ops::Range,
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
    runtime::{
        files,
        net::{BROKER_NAME, FALLBACK_CA_ALPN, OWN_CA_ALPN, parse_certificates, provider},
    },
};

use super::{
    authority::PemKeyPair,
    error::{KeyPairError, PkiError},
    fallback::FallbackCa,
    possession::PossessionOnly,
};
use crate::state::State;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// All that the server's TLS configuration is made from.
pub(crate) struct Serving {
    pub(crate) state: State,
    pub(crate) fallback_ca: Arc<FallbackCa>,
    /// The names that the broker's own certificate has beside the built-in ones.
    pub(crate) hosts: Vec<String>,
    pub(crate) lifetime: Duration,
    pub(crate) files: Option<CertificateFiles>,
}

/// A certificate that the user supplies, for clients that do not ask for the broker's own.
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
    /// The first half of its life. A clock that jumps back leaves this range too.
    fresh: Range<Time>,
}

struct LoadedCertificate {
    key: Arc<CertifiedKey>,
    read_at: Instant,
    /// The last warning, so that it is logged once.
    logged_problem: Option<String>,
}

fn certified_key(pair: &PemKeyPair) -> Result<Arc<CertifiedKey>, KeyPairError> {
    let chain = parse_certificates(&pair.chain)?;
    let key =
        PrivateKeyDer::from_pem_slice(pair.key.as_bytes()).map_err(|_| KeyPairError::NoKey)?;
    let certified =
        CertifiedKey::from_der(chain, key, &provider()).map_err(KeyPairError::Mismatch)?;
    Ok(Arc::new(certified))
}

impl CertificateFiles {
    fn read(&self) -> Result<Arc<CertifiedKey>, PkiError> {
        let read = |path: &Path| {
            files::read_text(path).map_err(|cause| PkiError::File {
                path: path.into(),
                cause,
            })
        };
        let pair = PemKeyPair {
            chain: read(&self.certificate)?,
            key: read(&self.key)?,
        };
        certified_key(&pair).map_err(|cause| PkiError::SuppliedPair {
            certificate: self.certificate.clone(),
            key: self.key.clone(),
            cause,
        })
    }
}

impl LoadedCertificate {
    /// Files that are half written or do not match leave the last good pair in use.
    fn reload(&mut self, files: &CertificateFiles) {
        self.read_at = Instant::now();
        match files.read() {
            Ok(key) => {
                self.key = key;
                self.logged_problem = None;
            }
            Err(error) => {
                let problem = error.to_string();
                if self.logged_problem.as_ref() != Some(&problem) {
                    tracing::warn!("still serving the previous certificate: {problem}");
                }
                self.logged_problem = Some(problem);
            }
        }
    }
}

impl Serving {
    pub(crate) fn into_config(self) -> Result<ServerConfig, PkiError> {
        let loaded = match &self.files {
            Some(files) => Some(Mutex::new(LoadedCertificate {
                key: files.read()?,
                read_at: Instant::now(),
                logged_problem: None,
            })),
            None => None,
        };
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
            .map_err(PkiError::Tls)?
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
        let authority = self.state.fleet().authority.clone();
        let pair = authority.issue_serving(&self.hosts, now, self.lifetime)?;
        let key = certified_key(&pair).map_err(PkiError::IssuedPair)?;
        Ok(IssuedCertificate {
            key,
            root: authority.root().into(),
            fresh: now..now + self.lifetime / 2,
        })
    }

    fn issue_fallback(&self) -> Result<IssuedCertificate, PkiError> {
        let now = Time::now();
        let pair = self.fallback_ca.issue_serving(now, self.lifetime)?;
        let key = certified_key(&pair).map_err(PkiError::IssuedPair)?;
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
            .current(self.serving.state.fleet().authority.root(), || {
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

    fn supplied(&self) -> Option<Arc<CertifiedKey>> {
        let files = self.serving.files.as_ref()?;
        let mut loaded = self.loaded.as_ref()?.lock();
        if loaded.read_at.elapsed() >= RELOAD_INTERVAL {
            loaded.reload(files);
        }
        Some(loaded.key.clone())
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let offers = |wanted: &[u8]| {
            hello
                .alpn()
                .is_some_and(|mut protocols| protocols.any(|protocol| protocol == wanted))
        };
        if offers(FALLBACK_CA_ALPN) {
            return Some(self.fallback());
        }
        // kubectl cannot add a protocol, but a kubeconfig can set the server's name.
        let wants_own = hello.server_name() == Some(BROKER_NAME) || offers(OWN_CA_ALPN);
        if !wants_own && let Some(supplied) = self.supplied() {
            return Some(supplied);
        }
        Some(self.own())
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Resolver")
    }
}
