//! A message as a CloudEvent 1.0, in the structured mode of its JSON format.

use serde_json::{Map, Value, json};

use super::message::Message;
use crate::fleet::model::event::Event;

pub(super) const CONTENT_TYPE: &str = "application/cloudevents+json; charset=utf-8";

pub(super) fn format(message: &Message, broker_id: &str) -> Value {
    let Message { key, group, .. } = message;
    let reasons = group.reasons();
    let kind = match reasons[..] {
        [] => "EventsLost",
        [(only, _)] => only,
        _ => "Events",
    };
    let counts: Map<_, _> = reasons
        .iter()
        .map(|(reason, count)| (reason.to_string(), json!(count)))
        .collect();
    let listed = group.listed();
    let events: Vec<_> = listed.iter().copied().map(event_json).collect();
    let mut cloud_event = json!({
        "specversion": "1.0",
        "id": message.id,
        "source": format!("/towline/{broker_id}/workspaces/{}", key.workspace),
        "type": format!("dev.towline.{kind}"),
        "datacontenttype": "application/json",
        "data": {
            "workspace": &*key.workspace,
            "notifier": &*key.name,
            "summary": message.summary(),
            "count": group.count(),
            "reasons": counts,
            "events": events,
            "lost": message.lost,
        },
    });
    if let Some(first) = listed.first() {
        cloud_event["time"] = first.time.to_string().into();
    }
    if let [only] = listed[..]
        && let Some(subject) = subject(only)
    {
        cloud_event["subject"] = subject.into();
    }
    cloud_event
}

fn subject(event: &Event) -> Option<String> {
    match (event.work.as_str(), event.cluster.as_str()) {
        ("", "") => None,
        ("", cluster) => Some(format!("cluster/{cluster}")),
        (work, _) => Some(format!("work/{work}")),
    }
}

/// With the fields of the API's `Event`.
fn event_json(event: &Event) -> Value {
    json!({
        "id": event.id.to_string(),
        "time": event.time.to_string(),
        "workspace": event.workspace,
        "type": event.kind(),
        "actor": event.actor,
        "reason": event.reason,
        "work": event.work,
        "cluster": event.cluster,
        "message": event.message,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_event_gives_the_type_the_subject_and_the_time() {
        let event = json!({
            "id": "1", "time": "1970-01-01T00:00:01Z", "workspace": "default", "type": "State",
            "actor": "", "reason": "AssignmentFailed", "work": "shop", "cluster": "eu-1",
            "message": "no image",
        });
        let expected = json!({
            "specversion": "1.0",
            "id": "the-id",
            "source": "/towline/b/workspaces/default",
            "type": "dev.towline.AssignmentFailed",
            "subject": "work/shop",
            "time": "1970-01-01T00:00:01Z",
            "datacontenttype": "application/json",
            "data": {
                "workspace": "default", "notifier": "chat", "summary": "1 AssignmentFailed",
                "count": 1, "reasons": {"AssignmentFailed": 1}, "events": [event], "lost": 0,
            },
        });
        assert_eq!(format(&Message::of_failures(&["no image"]), "b"), expected);
    }

    #[test]
    fn several_reasons_and_a_loss_have_types_of_their_own() {
        let mut mixed = Message::of_failures(&["a", "b"]);
        mixed.group.add(Event {
            id: 3,
            ..Event::new("RolloutHalted", "")
        });
        let mixed = format(&mixed, "b");
        assert_eq!(mixed["type"], "dev.towline.Events");
        assert_eq!(mixed.get("subject"), None);
        let summary = "2 AssignmentFailed, 1 RolloutHalted";
        assert_eq!(mixed["data"]["summary"], summary);

        let mut loss = Message::of_failures(&[]);
        loss.lost = 7;
        let loss = format(&loss, "b");
        assert_eq!(loss["type"], "dev.towline.EventsLost");
        assert_eq!(loss["data"]["summary"], "7 events lost");
    }
}
