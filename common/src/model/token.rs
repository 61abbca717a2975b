//! The strings that people pass around as credentials.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use crate::model::{
    address::Address,
    crypto::{random, sha256},
};

const ACCESS_PREFIX: &str = "tla1.";
const JOIN_PREFIX: &str = "tlj1.";
const ID_BYTES: usize = 6;
const CHECKSUM_BYTES: usize = 4;

/// What a token proves: a public id, and a secret of which the broker keeps only a hash.
#[derive(Clone, PartialEq, Eq)]
pub struct TokenSecret {
    id: [u8; ID_BYTES],
    secret: [u8; 32],
}

impl TokenSecret {
    pub fn generate() -> Self {
        Self {
            id: random(),
            secret: random(),
        }
    }

    pub fn id(&self) -> String {
        hex::encode(self.id)
    }

    pub fn hash(&self) -> String {
        hex::encode(sha256(&self.secret))
    }

    /// The bearer token of a person or a program.
    pub fn reveal_as_access(&self) -> String {
        format!(
            "{ACCESS_PREFIX}{}.{}",
            self.id(),
            URL_SAFE_NO_PAD.encode(self.secret)
        )
    }

    pub fn parse_access(text: &str) -> Result<Self, TokenError> {
        let text = text.trim();
        if text.starts_with(JOIN_PREFIX) {
            return Err(TokenError::NotAccess);
        }
        let RawToken { id, body } =
            RawToken::parse(text, ACCESS_PREFIX).ok_or(TokenError::Malformed)?;
        let secret = body.try_into().map_err(|_| TokenError::Malformed)?;
        Ok(Self { id, secret })
    }
}

impl fmt::Debug for TokenSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "token {}", self.id())
    }
}

/// The parts of `PREFIX.ID.BODY`, the form that both kinds of token have.
struct RawToken {
    id: [u8; ID_BYTES],
    body: Vec<u8>,
}

impl RawToken {
    fn parse(text: &str, prefix: &str) -> Option<Self> {
        let (id_text, body_text) = text.strip_prefix(prefix)?.split_once('.')?;
        let mut id = [0; ID_BYTES];
        hex::decode_to_slice(id_text, &mut id).ok()?;
        let body = URL_SAFE_NO_PAD.decode(body_text).ok()?;
        Some(Self { id, body })
    }
}

/// No variant carries any of the token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error(
        "the token is malformed or cut short; give the whole line that `towline token create` printed, not a file's name"
    )]
    Malformed,
    #[error(
        "this is a join token, which only an agent can use; make an access token with `towline token create --role`"
    )]
    NotAccess,
    #[error("this is an access token, not a join token; make one with `towline token create`")]
    NotJoin,
}

/// All that an agent needs to find its broker, trust it and be let in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JoinToken {
    pub broker: Address,
    /// SHA-256 of the public key of the broker's CA.
    pub ca_fingerprint: [u8; 32],
    pub secret: TokenSecret,
}

impl JoinToken {
    /// `tlj1.ID.BODY`, where the body is the secret, the fingerprint, the address and a checksum,
    /// in base64url.
    pub fn reveal(&self) -> String {
        let mut body = [
            &self.secret.secret,
            &self.ca_fingerprint,
            self.broker.to_string().as_bytes(),
        ]
        .concat();
        body.extend_from_slice(&sha256(&body)[..CHECKSUM_BYTES]);
        format!(
            "{JOIN_PREFIX}{}.{}",
            self.secret.id(),
            URL_SAFE_NO_PAD.encode(body)
        )
    }

    fn from_raw(raw: RawToken) -> Option<Self> {
        let (content, checksum) = raw.body.split_last_chunk::<CHECKSUM_BYTES>()?;
        if !sha256(content).starts_with(checksum) {
            return None;
        }
        let (secret, rest) = content.split_first_chunk()?;
        let (fingerprint, address) = rest.split_first_chunk()?;
        Some(Self {
            broker: str::from_utf8(address).ok()?.parse().ok()?,
            ca_fingerprint: *fingerprint,
            secret: TokenSecret {
                id: raw.id,
                secret: *secret,
            },
        })
    }
}

impl FromStr for JoinToken {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, TokenError> {
        // Mail and terminals wrap long lines, and editors add marks; none of that belongs to a
        // token.
        let text: String = text
            .chars()
            .filter(|c| !c.is_whitespace() && *c != '\u{feff}')
            .collect();
        let text = text.trim_matches(['"', '\'']);
        if text.starts_with(ACCESS_PREFIX) {
            return Err(TokenError::NotJoin);
        }
        RawToken::parse(text, JOIN_PREFIX)
            .and_then(Self::from_raw)
            .ok_or(TokenError::Malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> JoinToken {
        JoinToken {
            broker: "[::1]:7443".parse().unwrap(),
            ca_fingerprint: random(),
            secret: TokenSecret::generate(),
        }
    }

    #[test]
    fn a_join_token_survives_being_pasted() {
        let token = token();
        let text = token.reveal();
        let pasted = format!("\u{feff}\"{}\r\n {}\"\r\n", &text[..60], &text[60..]);
        assert_eq!(pasted.parse(), Ok(token));
    }

    #[test]
    fn a_token_cut_anywhere_is_malformed() {
        let text = token().reveal();
        for end in 0..text.len() {
            assert_eq!(text[..end].parse::<JoinToken>(), Err(TokenError::Malformed));
        }
    }

    #[test]
    fn the_two_kinds_are_told_apart_and_never_printed() {
        let token = token();
        let access = token.secret.reveal_as_access();
        assert_eq!(access.parse::<JoinToken>(), Err(TokenError::NotJoin));
        assert_eq!(
            TokenSecret::parse_access(&token.reveal()),
            Err(TokenError::NotAccess)
        );
        assert_eq!(
            TokenSecret::parse_access(&access).as_ref(),
            Ok(&token.secret)
        );
        assert_eq!(
            format!("{:?}", token.secret),
            format!("token {}", token.secret.id())
        );
    }
}
