//! The `OTEL_*` variables that the exporter's library leaves to its caller. It reads the endpoint,
//! the headers, the sampler and the batch sizes itself.

use std::{path::PathBuf, time::Duration};

use crate::model::text::quote;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SettingsError {
    #[error("OTEL_TRACES_EXPORTER is {}; use otlp or none", quote(.0))]
    Exporter(String),
    #[error("the OTLP protocol is {}; use http/protobuf or grpc", quote(.0))]
    Protocol(String),
    #[error("the OTLP timeout is {}; give it in milliseconds", quote(.0))]
    Timeout(String),
    /// It is not quoted, as it may hold a password.
    #[error("the OTLP endpoint is not a URL such as http://collector:4318")]
    Endpoint,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Grpc,
    HttpProtobuf,
}

#[derive(Debug, PartialEq)]
pub(super) struct ExportSettings {
    pub(super) protocol: Protocol,
    pub(super) timeout: Duration,
    /// Without it, the system's roots are trusted.
    pub(super) ca_file: Option<PathBuf>,
    pub(super) client_certificate_file: Option<PathBuf>,
    pub(super) client_key_file: Option<PathBuf>,
}

impl ExportSettings {
    /// None if no traces are to be exported.
    pub(super) fn read(
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, SettingsError> {
        let variable = |name: &str| environment(name).filter(|value| !value.is_empty());
        let keyword = |name: &str| variable(name).map(|value| value.to_ascii_lowercase());
        let otlp = |setting: &str| {
            variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
                .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{setting}")))
        };
        if keyword("OTEL_SDK_DISABLED").as_deref() == Some("true") {
            return Ok(None);
        }
        let is_wanted = match keyword("OTEL_TRACES_EXPORTER").as_deref() {
            None => otlp("ENDPOINT").is_some(),
            Some("none") => false,
            Some(list) if list.split(',').any(|name| name.trim() == "otlp") => true,
            Some(other) => return Err(SettingsError::Exporter(other.into())),
        };
        if !is_wanted {
            return Ok(None);
        }
        if otlp("ENDPOINT").is_some_and(|endpoint| endpoint.parse::<http::Uri>().is_err()) {
            return Err(SettingsError::Endpoint);
        }
        let protocol = match otlp("PROTOCOL")
            .map(|name| name.to_ascii_lowercase())
            .as_deref()
        {
            None | Some("http/protobuf") => Protocol::HttpProtobuf,
            Some("grpc") => Protocol::Grpc,
            Some(other) => return Err(SettingsError::Protocol(other.into())),
        };
        let timeout = match otlp("TIMEOUT") {
            None => DEFAULT_TIMEOUT,
            Some(text) => {
                Duration::from_millis(text.parse().map_err(|_| SettingsError::Timeout(text))?)
            }
        };
        Ok(Some(Self {
            protocol,
            timeout,
            ca_file: otlp("CERTIFICATE").map(PathBuf::from),
            client_certificate_file: otlp("CLIENT_CERTIFICATE").map(PathBuf::from),
            client_key_file: otlp("CLIENT_KEY").map(PathBuf::from),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENDPOINT: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector.test:4318");

    fn protocol(variables: &[(&str, &str)]) -> Result<Option<Protocol>, SettingsError> {
        let environment = |wanted: &str| {
            let (_, value) = variables.iter().find(|(name, _)| *name == wanted)?;
            Some(value.to_string())
        };
        Ok(ExportSettings::read(environment)?.map(|settings| settings.protocol))
    }

    #[test]
    fn nothing_is_exported_unless_it_is_asked_for() {
        for variables in [
            &[("OTEL_SERVICE_NAME", "a")][..],
            &[("OTEL_EXPORTER_OTLP_ENDPOINT", "")],
            &[(
                "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT",
                "http://collector.test",
            )],
            &[ENDPOINT, ("OTEL_SDK_DISABLED", "TRUE")],
            &[ENDPOINT, ("OTEL_TRACES_EXPORTER", "none")],
        ] {
            assert_eq!(protocol(variables), Ok(None), "{variables:?}");
        }
        for variable in [ENDPOINT, ("OTEL_TRACES_EXPORTER", "console, otlp")] {
            assert_eq!(protocol(&[variable]), Ok(Some(Protocol::HttpProtobuf)));
        }
    }

    #[test]
    fn a_malformed_endpoint_is_refused_without_being_quoted() {
        let endpoint = (
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            "https://a:hunter2@collector.test/ ",
        );
        assert_eq!(protocol(&[endpoint]), Err(SettingsError::Endpoint));
    }

    #[test]
    fn the_variable_for_traces_outranks_the_general_one() {
        let general = ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
        let for_traces = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc");
        assert_eq!(
            protocol(&[ENDPOINT, general, for_traces]),
            Ok(Some(Protocol::Grpc))
        );
        assert_eq!(
            protocol(&[ENDPOINT, general]),
            Err(SettingsError::Protocol("http/json".into()))
        );
    }
}
