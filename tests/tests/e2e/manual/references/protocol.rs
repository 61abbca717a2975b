//! The Work's fields and the gRPC API, from the protocol's descriptors and their comments.

use std::collections::BTreeMap;

use prost_reflect::{DescriptorPool, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};
use towline_tests::prelude::*;

use super::escape;

const WORK_INTRODUCTION: &str = "\
A Work is a document with `apiVersion: towline.dev/v1` and `kind: Work`. In a file, manifests and patches may be
structure as well as text, and a limit may be a bare number. A `LabelSelector` is Kubernetes' own, with `matchLabels` and
`matchExpressions`. [Works](../works.md), [Placement](../placement.md), [Rendering](../rendering.md) and
[Rollouts](../rollouts.md) explain the fields, with examples.";

const API_INTRODUCTION: &str = "\
The package is `towline.v1`, defined in [proto/towline/v1](../../proto/towline/v1). [grpcurl](../grpcurl.md) has the
conventions and error codes, and [Security](../security.md#workspaces-and-roles) the roles. A call `X` takes an
`XRequest` and returns an `XResponse`. Fields have their JSON names here. The messages of agents and peer brokers are
only in the protocol's files.";

fn comment(file: &FileDescriptor, path: &[i32]) -> String {
    let mut locations = file
        .file_descriptor_proto()
        .source_code_info
        .iter()
        .flat_map(|info| &info.location);
    let found = locations.find(|location| location.path.as_slice() == path);
    found
        .map(|location| escape(&with_json_names(location.leading_comments())))
        .unwrap_or_default()
}

/// Comments name a field as `min_healthy`, where a user writes `minHealthy`.
fn with_json_names(comment: &str) -> String {
    let mut text = String::new();
    let mut in_code = false;
    let mut starts_word = false;
    for letter in comment.chars() {
        in_code ^= letter == '`';
        if in_code && letter == '_' {
            starts_word = true;
        } else {
            text.push(if starts_word {
                letter.to_ascii_uppercase()
            } else {
                letter
            });
            starts_word = false;
        }
    }
    text
}

/// The kind of a single value of the field.
fn element(field: &FieldDescriptor) -> Kind {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => entry.map_entry_value_field().kind(),
        kind => kind,
    }
}

/// The message that the field holds, if it is one of Towline's.
fn nested(field: &FieldDescriptor) -> Option<MessageDescriptor> {
    element(field)
        .as_message()
        .filter(|message| message.package_name() == "towline.v1")
        .cloned()
}

fn type_of(field: &FieldDescriptor) -> String {
    let name = match element(field) {
        Kind::Message(message) => message.name().to_owned(),
        scalar => format!("{scalar:?}"),
    };
    match (field.is_map(), field.is_list()) {
        (true, _) => format!("map of {name}"),
        (_, true) => format!("list of {name}"),
        _ => name,
    }
}

fn add_rows(prefix: &str, message: &MessageDescriptor, lines: &mut Vec<String>) {
    for field in message.fields() {
        let path = format!("{prefix}{}", field.json_name());
        let inner = nested(&field).filter(|inner| inner.name() != "LabelSelector");
        let of_type = inner
            .as_ref()
            .map(|inner| comment(&inner.parent_file(), inner.path()))
            .unwrap_or_default();
        let meaning = format!("{} {of_type}", comment(&field.parent_file(), field.path()));
        lines.push(format!(
            "| `{path}` | {} | {} |",
            type_of(&field),
            meaning.trim()
        ));
        if let Some(inner) = inner {
            add_rows(
                &format!("{path}{}.", if field.is_list() { "[]" } else { "" }),
                &inner,
                lines,
            );
        }
    }
}

pub(super) fn work_page() -> Result<Vec<String>> {
    let mut lines = vec![WORK_INTRODUCTION.to_owned()];
    for part in towline_proto::descriptor::<v1::Work>()
        .context("the protocol has no Work")?
        .fields()
    {
        lines.push(format!(
            "\n## {}\n\n| Field | Type | Meaning |\n|---|---|---|",
            part.json_name()
        ));
        add_rows(
            "",
            &nested(&part).context("each part of a Work is a message")?,
            &mut lines,
        );
    }
    Ok(lines)
}

pub(super) fn api_page() -> Result<Vec<String>> {
    let pool = DescriptorPool::decode(towline_proto::DESCRIPTORS)?;
    let mut lines = vec![API_INTRODUCTION.to_owned()];
    let mut pending: Vec<MessageDescriptor> = Vec::new();
    for service in pool.services() {
        let file = service.parent_file();
        let about = format!(
            "\n## {}\n\n{}",
            service.name(),
            comment(&file, service.path())
        );
        lines.push(format!(
            "{}\n\n| Call | Streams | Note |\n|---|---|---|",
            about.trim_end()
        ));
        for method in service.methods() {
            let streams = match (method.is_client_streaming(), method.is_server_streaming()) {
                (true, true) => "Both ways",
                (true, false) => "Requests",
                (false, true) => "Responses",
                (false, false) => "",
            };
            lines.push(format!(
                "| `{}` | {streams} | {} |",
                method.name(),
                comment(&file, method.path())
            ));
            if service.name() != "AgentService" && !service.name().starts_with("Peer") {
                pending.extend([method.input(), method.output()]);
            }
        }
    }

    let mut messages: BTreeMap<String, MessageDescriptor> = BTreeMap::new();
    while let Some(message) = pending.pop() {
        if messages
            .insert(message.name().to_owned(), message.clone())
            .is_none()
        {
            pending.extend(message.fields().filter_map(|field| nested(&field)));
        }
    }
    lines.push("\n## Messages\n\n| Message | Fields |\n|---|---|".into());
    for (name, message) in &messages {
        let file = message.parent_file();
        let describe = |field: FieldDescriptor| {
            format!(
                "`{}` *{}* {}",
                field.json_name(),
                type_of(&field),
                comment(&file, field.path())
            )
            .trim_end()
            .to_owned()
        };
        let fields: Vec<String> = message.fields().map(describe).collect();
        let title = format!("`{name}` {}", comment(&file, message.path()));
        lines.push(format!(
            "| {} | {} |",
            title.trim_end(),
            fields.join("<br>")
        ));
    }
    Ok(lines)
}
