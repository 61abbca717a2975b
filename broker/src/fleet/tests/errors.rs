//! Refusals and hints as a caller of the API gets them.

use towline_common::model::{Invalid, states::AssignmentState};
use towline_proto::v1::{self, WorkSpec};

use super::world::{World, key, spec};
use crate::api::error::ApiError;

#[test]
fn what_is_not_found_is_named_with_the_command_that_lists_it() {
    let world = World::with_clusters(&[]);
    let error = ApiError::from(world.fleet.work(&key("web")).err().unwrap());
    let message = "work \"web\" not found in workspace \"default\"; see `towline get works`";
    assert_eq!(
        error,
        ApiError::NotFound {
            kind: "work",
            name: "default/web".into(),
            message: message.into()
        }
    );
}

#[test]
fn a_rollout_that_can_never_start_is_invalid_at_its_field() {
    let rollout = v1::Rollout {
        max_concurrent: "0".into(),
        ..Default::default()
    };
    let stalled = WorkSpec {
        rollout: Some(rollout),
        ..spec("", &["one"])
    };
    let problem = "it must be more than 0; `towline rollout pause` stops a rollout";
    let invalid = Invalid::new("maxConcurrent", problem).within("spec.rollout");
    assert_eq!(
        World::with_clusters(&[]).apply_spec("web", stalled, false),
        Err(ApiError::Invalid(invalid))
    );
}

#[test]
fn an_event_is_stored_with_its_hint_in_words() {
    let mut world = World::with_clusters(&["a"]);
    world.apply("web", "", &["one"], "", false).unwrap();
    world.answer("a", "web", AssignmentState::Failed);
    let event = world.changes.events.last().unwrap();
    assert_eq!(event.reason, "WorkFailed");
    assert_eq!(
        event.message,
        "revision 1 failed or diverged on 1 of 1 cluster; `towline status web` says why"
    );
}
