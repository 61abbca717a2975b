//! Content that is rendered for one cluster.

use towline_proto::v1::{ClusterFacts, WorkSpec};

use super::world::{World, key, spec};
use crate::{
    api::views::assignments::assignment_view,
    fleet::{
        records::AssignmentKey,
        session::{
            report::record_update,
            update::{DecisiveFacts, StatusUpdate},
        },
    },
};

#[test]
fn content_that_takes_claims_waits_for_the_first_facts_and_does_not_fail() {
    let mut world = World::with_clusters(&["a"]);
    world
        .apply_spec(
            "web",
            WorkSpec {
                substitute: true,
                ..spec("", &["'${cluster.claims.zone}'"])
            },
            false,
        )
        .unwrap();
    let at = AssignmentKey::new(&key("web"), &key("a").name);
    let reason = |world: &mut World| {
        world.render();
        assignment_view(&world.fleet, &at, &world.fleet.assignments[&at])
            .status
            .unwrap()
            .reason
    };
    assert_eq!(reason(&mut world), "AwaitingClaims");
    let facts = Some(DecisiveFacts::take_from(&mut ClusterFacts {
        claims: [("zone".into(), "north".into())].into(),
        ..ClusterFacts::default()
    }));
    let (identity, session) = world.agents["a"].clone();
    world
        .commit(|tx| {
            record_update(
                tx,
                &identity,
                session,
                StatusUpdate {
                    facts,
                    ..StatusUpdate::default()
                },
            )
        })
        .unwrap();
    assert_eq!(reason(&mut world), "Delivering");
}
