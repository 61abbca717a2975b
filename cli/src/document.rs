//! Protobuf messages as the JSON and YAML documents that users read and write.

use prost::{Message, Name};
use prost_reflect::DynamicMessage;
use serde_json::{Value, json};
use towline_common::model::proto_json::{as_structure, schema};
use towline_common::model::text::is_display_control;
pub(crate) use towline_documents::API_VERSION;
use towline_proto::v1;

use crate::error::Result;

/// A message with a name.
pub(crate) trait Resource: Message + Name + Default + Clone {
    fn metadata(&self) -> Option<&v1::Metadata>;

    fn name(&self) -> &str {
        self.metadata().map_or("", |metadata| &metadata.name)
    }

    /// What the command line calls one.
    fn noun() -> String {
        Self::NAME.to_lowercase()
    }

    /// "work/shop".
    fn qualify(name: &str) -> String {
        format!("{}/{name}", Self::noun())
    }

    fn qualified_name(&self) -> String {
        Self::qualify(self.name())
    }
}

macro_rules! resources {
    ($($kind:ident),+) => {
        $(impl Resource for v1::$kind {
            fn metadata(&self) -> Option<&v1::Metadata> {
                self.metadata.as_ref()
            }
        })+
    };
}

resources!(Work, Cluster, Token, Workspace, Service, Source, Notifier);

/// It has a scope, and no name.
impl Resource for v1::Freeze {
    fn metadata(&self) -> Option<&v1::Metadata> {
        None
    }
}

impl Resource for v1::FetchCredential {
    fn metadata(&self) -> Option<&v1::Metadata> {
        self.metadata.as_ref()
    }

    fn noun() -> String {
        "credential".into()
    }
}

/// Protobuf's JSON, with `apiVersion` and `kind`, and with manifests and patches as structure.
pub(crate) fn write<M: Message + Name>(message: &M) -> Result<Value> {
    let mut dynamic = DynamicMessage::new(schema::<M>()?);
    dynamic.transcode_from(message)?;
    let mut value = serde_json::to_value(dynamic)?;
    drop_zero_fractions(&mut value);
    as_structure(&mut value);
    value["apiVersion"] = API_VERSION.into();
    value["kind"] = M::NAME.into();
    Ok(value)
}

/// A check's `max: 0` is a float, and YAML would read `0.0` back as another number.
fn drop_zero_fractions(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_zero_fractions),
        Value::Object(fields) => fields.values_mut().for_each(drop_zero_fractions),
        Value::Number(number) if number.is_f64() => {
            let float = number.as_f64().unwrap_or_default();
            if let Ok(whole) = float.to_string().parse::<i64>() {
                *value = whole.into();
            }
        }
        _ => {}
    }
}

pub(crate) fn write_each<M: Message + Name>(messages: &[M]) -> Result<Value> {
    messages.iter().map(write).collect()
}

pub(crate) fn write_list<M: Message + Name>(messages: &[M]) -> Result<Value> {
    Ok(json!({"apiVersion": API_VERSION, "kind": "List", "items": write_each(messages)?}))
}

pub(crate) fn json(value: &Value) -> String {
    escape_controls(&format!("{value:#}"))
}

pub(crate) fn json_line(value: &Value) -> String {
    escape_controls(&value.to_string())
}

pub(crate) fn yaml(value: &Value) -> Result<String> {
    let text = towline_common::model::manifest::to_yaml(value)?;
    // JSON is YAML too, and can escape whatever the YAML writer let through.
    let has_controls = text.contains(|c: char| is_display_control(c) && !"\n\t".contains(c));
    Ok(if has_controls { json(value) } else { text })
}

/// JSON lets the upper control characters and direction overrides stand in strings, and terminals
/// obey some of them.
fn escape_controls(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'.. if is_display_control(c) => {
                escaped.push_str(&format!("\\u{:04x}", u32::from(c)))
            }
            _ => escaped.push(c),
        }
    }
    escaped
}
