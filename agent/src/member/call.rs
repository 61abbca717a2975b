//! One request to the member's API server, before it is sent.

use std::time::Duration;

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use towline_common::kubernetes::install::FIELD_MANAGER;

/// Built here, and sent by [`super::Member`].
pub(crate) struct Call {
    pub(super) method: Method,
    /// With the query.
    pub(super) path: String,
    pub(super) content_type: Option<&'static str>,
    pub(super) accept: Option<&'static str>,
    pub(super) body: Vec<u8>,
    /// The timeout of a call that skips the rate limit and the Lease check.
    pub(super) urgent: Option<Duration>,
    pub(super) is_dry_run: bool,
}

/// What a server-side apply does about a field that another manager holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OnConflict {
    Force,
    Fail,
}

/// Makes text safe in a path segment or a query value.
pub(crate) fn escape(text: &str) -> impl std::fmt::Display {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, UNSAFE)
}

/// The server reads an apply as YAML 1.1, which refuses some characters that JSON allows, and takes
/// others for line breaks.
fn safe_in_yaml(json: Vec<u8>) -> Vec<u8> {
    // Far quicker than looking at each character.
    if json.is_ascii() && !json.contains(&0x7f) {
        return json;
    }
    let is_unsafe = |c: char| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    let Some(text) = str::from_utf8(&json)
        .ok()
        .filter(|text| text.contains(is_unsafe))
    else {
        return json;
    };
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped.into_bytes()
}

impl Call {
    pub(crate) fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            content_type: None,
            accept: None,
            body: Vec::new(),
            urgent: None,
            is_dry_run: false,
        }
    }

    fn write(
        method: Method,
        path: String,
        content_type: &'static str,
        body: &impl Serialize,
    ) -> Self {
        let body = serde_json::to_vec(body).expect("Kubernetes objects have string keys");
        Self {
            method,
            content_type: Some(content_type),
            body,
            ..Self::get(path)
        }
    }

    /// A server-side apply that takes the fields from any other manager.
    pub(crate) fn apply(path: &str, object: &impl Serialize) -> Self {
        Self::apply_as(FIELD_MANAGER, OnConflict::Force, path, object)
    }

    pub(crate) fn apply_unforced(path: &str, object: &impl Serialize) -> Self {
        Self::apply_as(FIELD_MANAGER, OnConflict::Fail, path, object)
    }

    pub(crate) fn apply_as(
        manager: &str,
        on_conflict: OnConflict,
        path: &str,
        object: &impl Serialize,
    ) -> Self {
        let is_forced = on_conflict == OnConflict::Force;
        let path = format!(
            "{path}?fieldManager={}&force={is_forced}&fieldValidation=Strict",
            escape(manager)
        );
        let call = Self::write(Method::PATCH, path, "application/apply-patch+yaml", object);
        Self {
            body: safe_in_yaml(call.body),
            ..call
        }
    }

    /// A merge patch that carries a manifest, whose unknown fields are errors.
    pub(crate) fn merge_strictly(path: &str, patch: &impl Serialize) -> Self {
        let call = Self::merge(path, patch);
        Self {
            path: format!("{}&fieldValidation=Strict", call.path),
            ..call
        }
    }

    pub(crate) fn merge(path: &str, patch: &impl Serialize) -> Self {
        Self::write(
            Method::PATCH,
            format!("{path}?fieldManager={FIELD_MANAGER}"),
            "application/merge-patch+json",
            patch,
        )
    }

    pub(crate) fn post(path: String, object: &impl Serialize) -> Self {
        Self::write(Method::POST, path, "application/json", object)
    }

    pub(crate) fn delete(path: String, options: &impl Serialize) -> Self {
        Self::write(Method::DELETE, path, "application/json", options)
    }

    pub(crate) fn accepting(self, media_type: &'static str) -> Self {
        Self {
            accept: Some(media_type),
            ..self
        }
    }

    /// Has the server check a write and store nothing. A delete must say so in its options too,
    /// which win over the query.
    pub(crate) fn dry_run(self) -> Self {
        let separator = if self.path.contains('?') { "&" } else { "?" };
        Self {
            path: format!("{}{separator}dryRun=All", self.path),
            is_dry_run: true,
            ..self
        }
    }

    /// Skips the rate limit and the Lease check: for reads, and for making the namespace that the
    /// Lease is in.
    pub(crate) fn urgent(self, timeout: Duration) -> Self {
        Self {
            urgent: Some(timeout),
            ..self
        }
    }
}
