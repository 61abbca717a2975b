//! The `oidc` auth-provider: which id-token to use, and where the refresh token is kept.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{
    error::OidcError,
    issued::{EXPIRY_MARGIN, Issued, renewal_time},
    issuer,
};
use crate::kubernetes::{
    blocking::run_blocking,
    kubeconfig::{AuthProvider, Profile, save_provider_config},
};

/// An API server that refuses every id-token does not make the issuer pay for it.
const REFRESH_AFTER_REFUSAL_INTERVAL: Duration = Duration::from_secs(30);

/// For the whole process, as a refresh token may be good for one use, and the file may be
/// read-only.
static LOGINS: Mutex<BTreeMap<LoginKey, Login>> = Mutex::const_new(BTreeMap::new());

/// A user of a kubeconfig.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LoginKey {
    file: Option<PathBuf>,
    user: String,
}

#[derive(Clone, Default, PartialEq)]
struct Tokens {
    id: String,
    refresh: String,
}

/// What the process knows of one user's tokens.
struct Login {
    latest: Tokens,
    /// When the file has others, somebody else has refreshed them or signed in again.
    in_file: Tokens,
    ignore_refusals_until: Option<Instant>,
}

/// A usable id-token, refreshed if it is about to expire or is the one that was `refused`.
pub(super) async fn id_token(
    profile: &Profile,
    provider: &AuthProvider,
    refused: Option<String>,
) -> Result<Issued, OidcError> {
    let mut logins = LOGINS.lock().await;
    let key = LoginKey {
        file: profile.user_file.clone(),
        user: profile.user_name.clone(),
    };
    let login = logins
        .entry(key)
        .or_insert_with(|| Login::new(Tokens::of(provider)));
    let saved = profile.clone();
    let reread = run_blocking(move || saved.reread_user()?.auth_provider).await;
    if let Some(tokens) = reread.as_ref().map(Tokens::of)
        && tokens != login.in_file
    {
        *login = Login::new(tokens);
    }

    let is_refused = refused.as_ref() == Some(&login.latest.id);
    let may_replace = is_refused
        && login
            .ignore_refusals_until
            .is_none_or(|time| time <= Instant::now());
    if may_replace {
        login.ignore_refusals_until = Some(Instant::now() + REFRESH_AFTER_REFUSAL_INTERVAL);
    }
    if may_replace || needs_refresh(&login.latest.id, Timestamp::now()) {
        login
            .refresh(profile, reread.as_ref().unwrap_or(provider))
            .await?;
    }
    let token = login.latest.id.clone();
    let expiry = expiry(&token);
    Ok(Issued {
        renew_at: expiry.and_then(renewal_time),
        expiry,
        token,
        identity: None,
    })
}

impl Tokens {
    fn of(provider: &AuthProvider) -> Self {
        let entry = |key: &str| provider.config.get(key).cloned().unwrap_or_default();
        Self {
            id: entry("id-token"),
            refresh: entry("refresh-token"),
        }
    }
}

impl Login {
    fn new(in_file: Tokens) -> Self {
        Self {
            latest: in_file.clone(),
            in_file,
            ignore_refusals_until: None,
        }
    }

    async fn refresh(
        &mut self,
        profile: &Profile,
        provider: &AuthProvider,
    ) -> Result<(), OidcError> {
        let grant = issuer::refresh(provider, &self.latest.refresh).await?;
        if let Some(refresh) = grant.refresh_token.filter(|token| !token.is_empty()) {
            self.latest.refresh = refresh;
        }
        let id = grant.id_token.filter(|token| !token.is_empty());
        if let Some(id) = &id {
            self.latest.id.clone_from(id);
        }
        // Even without an id-token, as the old refresh token may be used up.
        self.save(profile).await;
        match id {
            Some(_) => Ok(()),
            None => Err(OidcError::NoIdToken),
        }
    }

    async fn save(&mut self, profile: &Profile) {
        let Some(file) = profile.user_file.clone() else {
            return;
        };
        let user = profile.user_name.clone();
        let Tokens { id, refresh } = self.latest.clone();
        let saving = move || {
            save_provider_config(
                &file,
                &user,
                &[("id-token", &id), ("refresh-token", &refresh)],
            )
        };
        match run_blocking(saving).await {
            Ok(()) => self.in_file = self.latest.clone(),
            Err(error) if self.latest.refresh != self.in_file.refresh => tracing::warn!(
                "cannot save the new OIDC refresh-token, so a restart may need a new sign-in; \
                 make the kubeconfig writable: {error}"
            ),
            Err(error) => tracing::debug!("cannot save the new OIDC id-token: {error}"),
        }
    }
}

fn needs_refresh(id_token: &str, now: Timestamp) -> bool {
    let is_near =
        |expiry: Timestamp| expiry.as_second() - now.as_second() <= EXPIRY_MARGIN.as_secs() as i64;
    id_token.is_empty() || expiry(id_token).is_some_and(is_near)
}

/// The signature is the API server's to check.
fn expiry(id_token: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD
        .decode(id_token.split('.').nth(1)?.trim_end_matches('='))
        .ok()?;
    let claims: Value = serde_json::from_slice(&claims).ok()?;
    Timestamp::from_second(claims["exp"].as_f64()? as i64).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_token_needs_a_refresh_shortly_before_it_expires() {
        let token = |claims: &str| format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims));
        let now = Timestamp::from_second(1000).unwrap();
        assert!(needs_refresh("", now));
        assert!(needs_refresh(&token(r#"{"exp": 1005.5}"#), now));
        assert!(!needs_refresh(&token(r#"{"exp": 1060}"#), now));
        assert!(!needs_refresh("opaque", now));
    }
}
