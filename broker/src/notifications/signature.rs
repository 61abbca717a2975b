//! Signs messages as Standard Webhooks 1.0 does, so that its libraries can verify them.

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use towline_common::model::crypto::random;

/// What follows it is the key in base64.
const SECRET_PREFIX: &str = "whsec_";
const MAX_SECRET_BYTES: usize = 1024;

/// It never quotes the secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum SecretError {
    #[error("it starts with {SECRET_PREFIX}, so the rest must be a key in base64")]
    NotBase64,
    #[error("it is over the limit of {MAX_SECRET_BYTES} bytes")]
    TooLong,
}

pub(crate) fn new_secret() -> String {
    format!("{SECRET_PREFIX}{}", STANDARD.encode(random::<32>()))
}

pub(crate) struct SigningKey(hmac::Key);

impl SigningKey {
    /// None for an empty secret.
    pub(crate) fn parse(secret: &str) -> Result<Option<Self>, SecretError> {
        if secret.is_empty() {
            return Ok(None);
        }
        if secret.len() > MAX_SECRET_BYTES {
            return Err(SecretError::TooLong);
        }
        let bytes = match secret.strip_prefix(SECRET_PREFIX) {
            Some(encoded) => {
                let decoded = STANDARD.decode(encoded).ok();
                let key = decoded.filter(|key| !key.is_empty());
                key.ok_or(SecretError::NotBase64)?
            }
            None => secret.into(),
        };
        Ok(Some(Self(hmac::Key::new(hmac::HMAC_SHA256, &bytes))))
    }

    /// The value of `webhook-signature`. `timestamp` is in seconds since the Unix epoch.
    pub(super) fn sign(&self, id: &str, timestamp: i64, body: &str) -> String {
        let tag = hmac::sign(&self.0, format!("{id}.{timestamp}.{body}").as_bytes());
        format!("v1,{}", STANDARD.encode(tag))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signature(secret: &str) -> String {
        let key = SigningKey::parse(secret).unwrap().unwrap();
        let body = r#"{"test": 2432232314}"#;
        key.sign("msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, body)
    }

    #[test]
    fn the_test_vector_of_standard_webhooks_is_met() {
        assert_eq!(
            signature("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"),
            "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="
        );
    }

    #[test]
    fn any_other_secret_is_its_own_key() {
        assert_eq!(signature("hunter2"), signature("whsec_aHVudGVyMg=="));
        assert_ne!(signature(&new_secret()), signature(&new_secret()));
    }

    #[test]
    fn a_damaged_secret_is_refused() {
        let error = |secret: &str| SigningKey::parse(secret).err();
        assert_eq!(error("whsec_"), Some(SecretError::NotBase64));
        assert_eq!(error("whsec_a b"), Some(SecretError::NotBase64));
        assert_eq!(error(&"a".repeat(1025)), Some(SecretError::TooLong));
    }
}
