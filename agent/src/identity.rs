//! Who the agent is to its broker, kept in a Secret on the member.

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_common::{kubernetes::install::IDENTITY_SECRET, runtime::net::parse_certificates};

use crate::member::{
    ApiError,
    secrets::{Data, Secrets},
};

/// The agent's certificate and key, and the CAs that it trusts, in PEM. No `Debug`: it holds a key.
#[derive(Clone)]
pub(crate) struct Credential {
    pub(crate) certificate: String,
    pub(crate) key: String,
    pub(crate) ca_bundle: String,
    /// None if it was saved by a release that had none.
    pub(crate) fallback: Option<Fallback>,
    pub(crate) membership: Membership,
}

/// How the agent and its broker know each other if the store goes back to before a rotation of the
/// CA. In PEM.
#[derive(Clone)]
pub(crate) struct Fallback {
    /// For the credential's key.
    pub(crate) certificate: String,
    pub(crate) ca: String,
}

/// Which cluster of which broker the agent is. It is stored as `identity.json`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Membership {
    pub(crate) broker_id: String,
    pub(crate) workspace: String,
    pub(crate) cluster: String,
    /// The broker's id for this joining. It stays the same when the certificate is renewed.
    pub(crate) identity: String,
    pub(crate) member_uid: String,
    /// The address in the join token.
    pub(crate) broker: String,
    /// The id of the token that it joined with. Any other is new, and worth trying after a refusal.
    pub(crate) token: String,
}

/// The key of a request to join. It is saved first, so that a retry after a crash is known for the
/// same request.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct JoinRequest {
    pub(crate) token: String,
    pub(crate) key: String,
}

/// All that the identity Secret holds. It is empty before the first attempt to join.
#[derive(Clone, Default)]
pub(crate) struct Identity {
    pub(crate) credential: Option<Credential>,
    pub(crate) request: Option<JoinRequest>,
}

impl Credential {
    /// In seconds since the epoch, by the broker's clock.
    fn valid_from(&self) -> Option<i64> {
        let chain = parse_certificates(&self.certificate).ok()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(chain.first()?).ok()?;
        Some(certificate.validity().not_before.timestamp())
    }
}

impl Identity {
    /// Whether it is the same identity as `other`, with a later certificate.
    pub(crate) fn is_renewal_of(&self, other: &Self) -> bool {
        let (Some(this), Some(other)) = (&self.credential, &other.credential) else {
            return false;
        };
        this.membership.identity == other.membership.identity
            && this.valid_from() > other.valid_from()
    }

    /// None if there is no such Secret.
    pub(crate) async fn load(secrets: &Secrets) -> Result<Option<Self>, ApiError> {
        let Some(data) = secrets.get(IDENTITY_SECRET).await? else {
            return Ok(None);
        };
        let text = |key: &str| String::from_utf8(data.get(key)?.clone()).ok();
        let fallback = || {
            Some(Fallback {
                certificate: text("fallback.crt")?,
                ca: text("fallback-ca.crt")?,
            })
        };
        let credential = || {
            let membership = serde_json::from_str(&text("identity.json")?).ok()?;
            Some(Credential {
                certificate: text("tls.crt")?,
                key: text("tls.key")?,
                ca_bundle: text("ca.crt")?,
                fallback: fallback(),
                membership,
            })
        };
        let identity = Self {
            credential: credential(),
            request: text("request.json").and_then(|text| serde_json::from_str(&text).ok()),
        };
        if identity.credential.is_none() && data.contains_key("tls.key") {
            tracing::warn!(
                "the Secret {IDENTITY_SECRET} is incomplete; the agent needs a join token"
            );
        }
        Ok(Some(identity))
    }

    pub(crate) async fn save(&self, secrets: &Secrets) -> Result<(), ApiError> {
        let mut data = Data::new();
        let mut put = |key: &str, text: &str| data.insert(key.into(), text.into());
        if let Some(credential) = &self.credential {
            put("tls.crt", &credential.certificate);
            put("tls.key", &credential.key);
            put("ca.crt", &credential.ca_bundle);
            put("identity.json", &json!(credential.membership).to_string());
            if let Some(fallback) = &credential.fallback {
                put("fallback.crt", &fallback.certificate);
                put("fallback-ca.crt", &fallback.ca);
            }
        }
        if let Some(request) = &self.request {
            put("request.json", &json!(request).to_string());
        }
        secrets.put(IDENTITY_SECRET, "identity", data).await
    }
}
