//! Checks what the flags say of how others reach the API server.

use std::path::Path;

use http::Uri;
use towline_common::runtime::{
    files,
    net::{MAX_REPORT_BYTES, parse_certificates},
};
use towline_proto::v1::ApiEndpoint;

use super::error::{CaFileError, FactsError};
use crate::options::FactOptions;

/// None if the flags say nothing.
pub(super) fn from_flags(options: &FactOptions) -> Result<Option<ApiEndpoint>, FactsError> {
    for url in &options.external_url {
        check_url("--external-url", url)?;
    }
    if let Some(url) = &options.external_proxy_url {
        check_url("--external-proxy-url", url)?;
    }
    let ca_bundle = match &options.external_ca_file {
        Some(path) => read_ca_bundle(path).map_err(|problem| FactsError::CaFile {
            path: path.clone(),
            problem,
        })?,
        None => String::new(),
    };
    let endpoint = ApiEndpoint {
        urls: options.external_url.clone(),
        ca_bundle,
        proxy_url: options.external_proxy_url.clone().unwrap_or_default(),
    };
    Ok((endpoint != ApiEndpoint::default()).then_some(endpoint))
}

fn check_url(flag: &'static str, text: &str) -> Result<(), FactsError> {
    let url: Uri = text.parse().map_err(|_| FactsError::NotAUrl { flag })?;
    let (Some(_), Some(authority)) = (url.scheme(), url.authority()) else {
        return Err(FactsError::NotAUrl { flag });
    };
    if authority.as_str().contains('@') {
        return Err(FactsError::PasswordInUrl { flag });
    }
    Ok(())
}

fn read_ca_bundle(path: &Path) -> Result<String, CaFileError> {
    let text = files::read_text(path)?;
    parse_certificates(&text)?;
    if text.contains("PRIVATE KEY") || text.len() > MAX_REPORT_BYTES / 4 {
        return Err(CaFileError::KeyOrTooLarge);
    }
    Ok(text)
}
