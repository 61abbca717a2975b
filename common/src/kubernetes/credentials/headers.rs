//! The headers that say who asks, and as whom.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::error::CredentialError;
use crate::kubernetes::kubeconfig::User;

pub(super) const IMPERSONATE_USER: &str = "impersonate-user";

/// None for an empty token.
pub(super) fn bearer(token: &str) -> Result<Option<HeaderValue>, CredentialError> {
    match token.trim() {
        "" => Ok(None),
        token => sensitive(format!("Bearer {token}")).map(Some),
    }
}

pub(super) fn basic(user: &str, password: &str) -> Result<HeaderValue, CredentialError> {
    sensitive(format!(
        "Basic {}",
        BASE64_STANDARD.encode(format!("{user}:{password}"))
    ))
}

fn sensitive(text: String) -> Result<HeaderValue, CredentialError> {
    let mut value =
        HeaderValue::try_from(text).map_err(|_| CredentialError::NotAHeader("the token"))?;
    value.set_sensitive(true);
    Ok(value)
}

pub(super) fn impersonation(user: &User) -> Result<HeaderMap, CredentialError> {
    let mut headers = HeaderMap::new();
    let mut add = |field, name: &str, value: &str| {
        let name = HeaderName::try_from(name).map_err(|_| CredentialError::NotAHeader(field))?;
        let value = HeaderValue::try_from(value).map_err(|_| CredentialError::NotAHeader(field))?;
        headers
            .try_append(name, value)
            .map_err(|_| CredentialError::NotAHeader(field))
    };
    if !user.as_user.is_empty() {
        add("as", IMPERSONATE_USER, &user.as_user)?;
    }
    if !user.as_uid.is_empty() {
        add("as-uid", "impersonate-uid", &user.as_uid)?;
    }
    for group in &user.as_groups {
        add("as-groups", "impersonate-group", group)?;
    }
    for (key, values) in &user.as_user_extra {
        for value in values {
            add(
                "as-user-extra",
                &format!("impersonate-extra-{}", percent_encode(key)),
                value,
            )?;
        }
    }
    Ok(headers)
}

/// Makes text safe in a header's name or a form's value.
pub(super) fn percent_encode(text: &str) -> String {
    let encode = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'~' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => {
            char::from(byte).to_string()
        }
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}
