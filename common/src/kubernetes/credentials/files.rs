//! The credentials that a kubeconfig holds itself, or in the files that it names.

use std::path::Path;

use http::HeaderValue;

use super::{error::CredentialError, headers};
use crate::{
    kubernetes::{
        kubeconfig::{Profile, User, is_set},
        tls::{Authorities, Identity, Tls, TlsError},
    },
    model::manifest::secret::decode_base64,
};

/// What needs no plugin and no identity provider.
pub(super) struct StaticCredentials {
    pub(super) tls: Tls,
    pub(super) authorization: Option<HeaderValue>,
}

impl StaticCredentials {
    /// Blocks.
    pub(super) fn read(profile: &Profile) -> Result<Self, CredentialError> {
        let cluster = &profile.cluster;
        let authorities = if cluster.insecure_skip_tls_verify {
            Authorities::Unchecked
        } else {
            data_or_file(
                "certificate-authority",
                &cluster.certificate_authority_data,
                &cluster.certificate_authority,
            )?
            .map_or(Authorities::System, Authorities::Pem)
        };
        let tls = Tls {
            authorities,
            identity: identity(&profile.user)?,
        };
        Ok(Self {
            tls,
            authorization: authorization(&profile.user)?,
        })
    }
}

fn identity(user: &User) -> Result<Option<Identity>, CredentialError> {
    let certificate = data_or_file(
        "client-certificate",
        &user.client_certificate_data,
        &user.client_certificate,
    )?;
    let Some(certificate) = certificate else {
        return Ok(None);
    };
    let key = data_or_file("client-key", &user.client_key_data, &user.client_key)?
        .ok_or(TlsError::NoKey)?;
    Ok(Some(Identity { certificate, key }))
}

/// A token file outranks a token, which stands in while the file cannot be read.
fn authorization(user: &User) -> Result<Option<HeaderValue>, CredentialError> {
    if is_set(&user.token_file) {
        match read_token(&user.token_file) {
            Ok(token) => return headers::bearer(&token),
            Err(error) if user.token.is_empty() => return Err(error),
            Err(_) => {}
        }
    }
    if user.token.is_empty() && !user.username.is_empty() {
        return headers::basic(&user.username, &user.password).map(Some);
    }
    headers::bearer(&user.token)
}

fn read_token(path: &Path) -> Result<String, CredentialError> {
    let token = String::from_utf8_lossy(&read("tokenFile", path)?).into_owned();
    if token.trim().is_empty() {
        return Err(CredentialError::File {
            field: "tokenFile",
            path: path.into(),
            cause: "it is empty".into(),
        });
    }
    Ok(token)
}

pub(super) fn data_or_file(
    field: &'static str,
    data: &str,
    path: &Path,
) -> Result<Option<Vec<u8>>, CredentialError> {
    if !data.is_empty() {
        return decode_base64(data.trim())
            .map(Some)
            .ok_or(CredentialError::NotBase64(field));
    }
    if !is_set(path) {
        return Ok(None);
    }
    read(field, path).map(Some)
}

fn read(field: &'static str, path: &Path) -> Result<Vec<u8>, CredentialError> {
    std::fs::read(path).map_err(|error| {
        // A key or a token that was pasted where its file's name belongs is not repeated.
        let text = path.to_string_lossy();
        let is_a_name =
            !text.contains('\n') && path.components().all(|part| part.as_os_str().len() <= 100);
        let path = if is_a_name && text.len() <= 300 {
            path
        } else {
            Path::new("(its name looks like data)")
        };
        CredentialError::File {
            field,
            path: path.into(),
            cause: error.to_string(),
        }
    })
}
