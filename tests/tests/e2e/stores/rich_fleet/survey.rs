//! All that a broker says of its fleet, so that a later release can be held to it.

use std::collections::BTreeMap;

use towline_tests::prelude::*;

use super::{CLUSTERS, Release};

/// The JSON that each command line printed.
pub(in crate::stores) type Survey = BTreeMap<String, Value>;

/// Words for people may be reworded, and these others follow the clock or the connection.
const PASSING: [&str; 6] = [
    "message",
    "lastSeenTime",
    "soakEndTime",
    "updateTime",
    "clockSkewSeconds",
    "broker",
];
const EVENTS: &str = "events --limit 1000";

pub(in crate::stores) async fn take(release: Release, broker: &Broker) -> Result<Survey> {
    let ask = async |line: &str| release.cli(broker, line)?.args(["-o", "json"]).json().await;
    let mut lines = vec![
        EVENTS.to_owned(),
        "workspace list".into(),
        "-w guest token list".into(),
    ];
    for workspace in ["default", "guest"] {
        lines.push(format!("-w {workspace} get clusters"));
        for work in ask(&format!("-w {workspace} get works")).await?["items"]
            .as_array()
            .context("no Works")?
        {
            let name = text(&work["metadata"]["name"]);
            lines.extend(
                ["get work", "rollout history"].map(|verb| format!("-w {workspace} {verb} {name}")),
            );
            let earlier = 1..work["status"]["revision"].as_u64().context("no revision")?;
            lines.extend(earlier.map(|number| {
                format!("-w {workspace} rollout history {name} --revision {number}")
            }));
        }
    }
    for cluster in CLUSTERS {
        lines.push(format!("status --cluster {cluster}"));
        lines.extend(
            ["rendered", "divided"].map(|work| format!("render {work} --cluster {cluster}")),
        );
    }
    let mut survey = Survey::new();
    for line in lines {
        let mut answer = ask(&line).await?;
        forget(&mut answer, &PASSING);
        survey.insert(line, answer);
    }
    Ok(survey)
}

/// Removes the fields of these names, at any depth.
pub(in crate::stores) fn forget(value: &mut Value, names: &[&str]) {
    match value {
        Value::Object(fields) => {
            fields.retain(|field, _| !names.contains(&field.as_str()));
            fields.values_mut().for_each(|field| forget(field, names));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| forget(item, names)),
        _ => {}
    }
}

/// Requires the same answers from `release`'s command line. They may have further fields, and later
/// events.
pub(in crate::stores) async fn still_holds(
    survey: &Survey,
    release: Release,
    broker: &Broker,
) -> Result<()> {
    let mut lost = Vec::new();
    for (line, earlier) in survey {
        let mut now = release
            .cli(broker, line)?
            .args(["-o", "json"])
            .json()
            .await?;
        if line == EVENTS {
            let count = earlier["items"].as_array().context("no events")?.len();
            now["items"]
                .as_array_mut()
                .context("no events")?
                .truncate(count);
        }
        compare(&format!("`{line}` "), earlier, &now, &mut lost);
    }
    ensure!(lost.is_empty(), "{}", lost.join("\n"));
    Ok(())
}

fn compare(place: &str, earlier: &Value, now: &Value, lost: &mut Vec<String>) {
    match (earlier, now) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().for_each(|(key, field)| {
                compare(&format!("{place}/{key}"), field, &now[key], lost)
            });
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            for (index, (item, other)) in items.iter().zip(others).enumerate() {
                compare(&format!("{place}/{index}"), item, other, lost);
            }
        }
        _ if earlier == now => {}
        _ => lost.push(format!("{place} was {earlier}, and is {now}")),
    }
}
