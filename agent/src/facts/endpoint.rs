//! Checks what the flags say of how others reach the API server.

use towline_common::{
    runtime::files,
    runtime::net::{MAX_REPORT_BYTES, parse_certificates},
};
use towline_proto::v1::ApiEndpoint;

use crate::options::FactOptions;

pub(super) fn from_flags(options: &FactOptions) -> Result<ApiEndpoint, String> {
    let urls = options
        .external_url
        .iter()
        .map(|url| ("--external-url", url));
    for (flag, url) in urls.chain(
        options
            .external_proxy_url
            .iter()
            .map(|url| ("--external-proxy-url", url)),
    ) {
        match url
            .parse::<http::Uri>()
            .ok()
            .filter(|url| url.scheme().is_some())
            .and_then(|url| url.into_parts().authority)
        {
            None => return Err(format!("{flag} is not a URL such as https://host:6443")),
            Some(authority) if authority.as_str().contains('@') => {
                return Err(format!(
                    "{flag} must not hold a password: viewers can read it"
                ));
            }
            Some(_) => {}
        }
    }
    let read = |path: &std::path::Path| {
        let text = files::read_text(path)?;
        parse_certificates(&text)?;
        if text.contains("PRIVATE KEY") || text.len() > MAX_REPORT_BYTES / 4 {
            return Err("it must hold certificates alone, and at most 64 KiB of them".into());
        }
        Ok::<_, Box<dyn std::error::Error>>(text)
    };
    let ca_bundle = options.external_ca_file.as_deref().map(|path| {
        read(path).map_err(|error| format!("--external-ca-file {}: {error}", path.display()))
    });
    Ok(ApiEndpoint {
        urls: options.external_url.clone(),
        ca_bundle: ca_bundle.transpose()?.unwrap_or_default(),
        proxy_url: options.external_proxy_url.clone().unwrap_or_default(),
    })
}
