//! The credentials that a kubeconfig holds itself, or in the files that it names.

use std::{io, path::Path};

use http::HeaderValue;

use super::{error::CredentialError, headers};
use crate::{
    kubernetes::{
        kubeconfig::{Profile, User, is_set},
        tls::{Authorities, Identity, Tls, TlsError},
    },
    model::manifest::secret::decode_base64,
    runtime::files,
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
    let token = files::read_text(path).map_err(|error| unreadable("tokenFile", path, &error))?;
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
    match std::fs::read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) => Err(unreadable(field, path, &error)),
    }
}

fn unreadable(field: &'static str, path: &Path, error: &io::Error) -> CredentialError {
    // A key or a token that was pasted where its file's name belongs is not repeated.
    let text = path.to_string_lossy();
    let has_short_parts = path.components().all(|part| part.as_os_str().len() <= 100);
    let path = if has_short_parts && !text.contains('\n') && text.len() <= 300 {
        path
    } else {
        Path::new("(its name looks like data)")
    };
    CredentialError::File {
        field,
        path: path.into(),
        cause: error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header_from(content: &[u8]) -> Result<Option<HeaderValue>, CredentialError> {
        let name = format!("towline-token-{:016x}", fastrand::u64(..));
        let user = User {
            token_file: std::env::temp_dir().join(name),
            ..User::default()
        };
        std::fs::write(&user.token_file, content).unwrap();
        let header = authorization(&user);
        std::fs::remove_file(&user.token_file).unwrap();
        header
    }

    #[test]
    fn a_token_file_may_start_with_a_byte_order_mark() {
        for content in [&b" ab\r\n"[..], b"\xef\xbb\xbfab\n", b"\xff\xfea\0b\0"] {
            assert_eq!(header_from(content).unwrap().unwrap(), "Bearer ab");
        }
    }

    #[test]
    fn a_token_file_that_is_empty_or_not_text_is_refused_and_not_quoted() {
        for content in [&b" \n"[..], b"sesame\xff", b"sesame\0"] {
            let refusal = header_from(content).unwrap_err().to_string();
            assert!(
                refusal.starts_with("cannot read the tokenFile"),
                "{refusal}"
            );
            assert!(!refusal.contains("sesame"), "{refusal}");
        }
    }
}
