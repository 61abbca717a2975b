//! Who the agent is to its broker, kept in a Secret on the member.

use serde::{Deserialize, Serialize};
use towline_common::{kubernetes::install::IDENTITY_SECRET, runtime::net::parse_certificates};

use crate::member::{
    ApiError,
    secrets::{Data, Secrets},
};

/// No `Debug`: it holds a key.
#[derive(Clone)]
pub(crate) struct Credential {
    pub(crate) certificate: String,
    pub(crate) key: String,
    pub(crate) ca_bundle: String,
    /// None if it was saved by a release that had none.
    pub(crate) fallback: Option<Fallback>,
    pub(crate) membership: Membership,
}

/// How the agent and its broker know each other if the store goes back to before a rotation of the CA. In PEM.
#[derive(Clone)]
pub(crate) struct Fallback {
    /// For the credential's key.
    pub(crate) certificate: String,
    pub(crate) ca: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Membership {
    pub(crate) broker_id: String,
    pub(crate) workspace: String,
    pub(crate) cluster: String,
    pub(crate) identity: String,
    pub(crate) member_uid: String,
    /// The address in the join token.
    pub(crate) broker: String,
    /// The id of the token that it joined with. Any other is new, and worth trying after a refusal.
    pub(crate) token: String,
}

/// The key of a request to join. It is saved first, so that a retry after a crash is known for the same request.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct JoinRequest {
    pub(crate) token: String,
    pub(crate) key: String,
}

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
        self.credential
            .as_ref()
            .zip(other.credential.as_ref())
            .is_some_and(|(this, other)| {
                this.membership.identity == other.membership.identity
                    && this.valid_from() > other.valid_from()
            })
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
        if let Some(Credential {
            certificate,
            key,
            ca_bundle,
            fallback,
            membership,
        }) = self.credential.clone()
        {
            let membership = serde_json::json!(membership).to_string();
            let files = [
                ("tls.crt", certificate),
                ("tls.key", key),
                ("ca.crt", ca_bundle),
                ("identity.json", membership),
            ];
            let more =
                fallback.map(|it| [("fallback.crt", it.certificate), ("fallback-ca.crt", it.ca)]);
            let files = files.into_iter().chain(more.into_iter().flatten());
            data.extend(files.map(|(name, text)| (name.to_owned(), text.into_bytes())));
        }
        data.extend(self.request.as_ref().map(|request| {
            (
                "request.json".to_owned(),
                serde_json::json!(request).to_string().into_bytes(),
            )
        }));
        secrets.put(IDENTITY_SECRET, "identity", data).await
    }
}
