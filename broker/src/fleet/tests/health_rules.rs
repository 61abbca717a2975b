//! Changes of a workspace's health rules.

use std::time::Duration;

use towline_common::model::states::{
    AssignmentState::{Failed, Healthy},
    Capability, WorkState,
};
use towline_proto::v1::{self, HealthRule, WorkSpec};

use super::world::{World, key, spec};
use crate::fleet::{
    assignment::{
        directive::directive,
        health_rules::{old_agents_warning, set_health_rules},
    },
    model::tx::Tx,
    records::AssignmentKey,
};

fn rule(kind: &str, healthy: &str) -> HealthRule {
    HealthRule {
        r#match: Some(v1::Match {
            kind: kind.into(),
            ..Default::default()
        }),
        health: Some(v1::HealthCheck {
            healthy: healthy.into(),
            ..Default::default()
        }),
    }
}

fn of_kind(kind: &str) -> WorkSpec {
    let manifest = format!("{{apiVersion: example.com/v1, kind: {kind}, metadata: {{name: one}}}}");
    WorkSpec {
        manifests: vec![manifest],
        ..spec("", &[])
    }
}

fn staged(kind: &str, soak: &str) -> WorkSpec {
    let stages = vec![v1::Stage {
        name: "all".into(),
        soak: soak.into(),
        ..Default::default()
    }];
    let rollout = v1::Rollout {
        stages,
        on_failure: "Rollback".into(),
        ..Default::default()
    };
    WorkSpec {
        rollout: Some(rollout),
        ..of_kind(kind)
    }
}

/// Returns the Works whose agents hear of it.
fn configure(world: &mut World, rules: &[HealthRule]) -> Vec<String> {
    world.changes.directives.clear();
    world
        .commit(|tx| set_health_rules(tx, &key("a").workspace, rules.to_vec()))
        .unwrap();
    world
        .changes
        .directives
        .iter()
        .map(|at| at.work.to_string())
        .collect()
}

fn resent(before: v1::Directive, sequence: u64, health_rules: Vec<HealthRule>) -> v1::Directive {
    let requires = vec![
        Capability::Work.to_string(),
        Capability::SafeChange.to_string(),
    ];
    v1::Directive {
        sequence,
        ordered_at: before.sequence,
        health_rules,
        requires,
        ..before
    }
}

/// Its next hello is that of an agent which has been upgraded.
fn make_agent_old(world: &mut World, name: &str) {
    let mut cluster = (*world.fleet.clusters[&key(name)]).clone();
    cluster.agent.capabilities.remove(&Capability::SafeChange);
    let put = |tx: &mut Tx| {
        tx.put_cluster(&key(name), Some(cluster));
        Ok(())
    };
    world.commit(put).unwrap();
}

#[test]
fn new_rules_never_make_an_order_newer() {
    let mut world = World::with_clusters(&["a"]);
    world.apply_spec("db", of_kind("Database"), false).unwrap();
    let ordered_at = world.directive("a", "db").sequence;
    for rules in [
        vec![rule("Database", "true")],
        vec![rule("Database", "false")],
        vec![],
    ] {
        assert_eq!(configure(&mut world, &rules), ["db"]);
        let directive = world.directive("a", "db");
        assert_eq!(directive.desired_sequence(), ordered_at);
        assert!(
            directive
                .requires
                .contains(&Capability::SafeChange.to_string())
        );
    }
    world.apply_spec("db", of_kind("Queue"), false).unwrap();
    let directive = world.directive("a", "db");
    assert_eq!(directive.desired_sequence(), directive.sequence);
    assert_eq!(directive.requires, [Capability::Work.to_string()]);
}

#[test]
fn an_old_agent_is_told_nothing_and_is_unsupported_until_the_rules_go_or_it_is_upgraded() {
    let mut world = World::with_clusters(&["old"]);
    make_agent_old(&mut world, "old");
    world.apply_spec("db", of_kind("Database"), false).unwrap();
    world.answer("old", "db", Healthy);
    let before = world.directive("old", "db");
    let rules = vec![rule("Database", "true")];
    let workspace = key("old").workspace;

    assert!(configure(&mut world, &rules).is_empty());
    assert!(
        old_agents_warning(&world.fleet, &workspace)
            .unwrap()
            .contains("on old;")
    );
    assert_eq!(
        world.assignment("old", "db").status.unwrap().reason,
        "Unsupported"
    );
    assert_eq!(world.state("db"), WorkState::Failed);
    assert!(configure(&mut world, &[]).is_empty());
    assert_eq!(old_agents_warning(&world.fleet, &workspace), None);
    assert_eq!(world.state("db"), WorkState::Healthy);

    configure(&mut world, &rules);
    world.connect("old");
    let after = world.directive("old", "db");
    assert!(after.sequence > before.sequence);
    assert_eq!(after, resent(before, after.sequence, rules));
    assert_eq!(old_agents_warning(&world.fleet, &workspace), None);
    world.answer("old", "db", Healthy);
    assert_eq!(world.state("db"), WorkState::Healthy);
}

#[test]
fn a_new_order_with_rules_needs_an_agent_that_reads_them() {
    let mut world = World::with_clusters(&["a"]);
    configure(&mut world, &[rule("Database", "true")]);
    world.apply_spec("db", of_kind("Database"), false).unwrap();
    assert!(
        world
            .directive("a", "db")
            .requires
            .contains(&Capability::SafeChange.to_string())
    );
}

#[test]
fn only_the_assignments_whose_rules_change_are_told() {
    let mut world = World::with_clusters(&["a"]);
    for (name, kind) in [("db", "Database"), ("queue", "Queue"), ("gone", "Database")] {
        world.apply_spec(name, of_kind(kind), false).unwrap();
        world.answer("a", name, Healthy);
    }
    world.delete("gone");
    let before = world.directive("a", "db");

    let database = rule("Data*", "true");
    assert_eq!(
        configure(&mut world, std::slice::from_ref(&database)),
        ["db"]
    );
    let after = world.directive("a", "db");
    assert!(after.sequence > before.sequence);
    assert_eq!(
        after,
        resent(before, after.sequence, vec![database.clone()])
    );
    assert_eq!(
        directive(
            &world.follower,
            &AssignmentKey::new(&key("db"), &key("a").name)
        ),
        Some(after)
    );
    assert_eq!(
        world.assignment("a", "db").status.unwrap().reason,
        "Delivering"
    );
    assert_ne!(world.state("db"), WorkState::Healthy);
    world.answer("a", "db", Healthy);
    assert_eq!(world.state("db"), WorkState::Healthy);

    let both = [rule("Queue", "true"), database];
    assert_eq!(configure(&mut world, &both), ["queue"]);
    assert!(configure(&mut world, &both).is_empty());
    assert_eq!(configure(&mut world, &[]), ["db", "queue"]);
    world.answer("a", "db", Failed);
    assert_eq!(world.state("db"), WorkState::Failed);
}

#[test]
fn a_soak_goes_on_and_its_stage_waits_for_an_answer_under_the_new_rules() {
    let mut world = World::with_clusters(&["a"]);
    world.apply_spec("db", of_kind("Queue"), false).unwrap();
    world.answer("a", "db", Healthy);
    world
        .apply_spec("db", staged("Database", "10m"), false)
        .unwrap();
    world.answer("a", "db", Healthy);
    world.tick(Duration::from_secs(60));
    let rollout = world.fleet.works[&key("db")].rollout.clone().unwrap();
    assert!(rollout.soaking.is_some());

    assert_eq!(configure(&mut world, &[rule("Database", "true")]), ["db"]);
    assert!(world.fleet.works[&key("db")].rollout == Some(rollout));

    world.tick(Duration::from_secs(600));
    let has_passed = |world: &World| {
        world.fleet.works[&key("db")]
            .rollout
            .as_ref()
            .unwrap()
            .passed
            .contains("all")
    };
    assert!(!has_passed(&world));
    // The first answer is on the rules, and the second confirms the soak.
    world.answer("a", "db", Healthy);
    world.answer("a", "db", Healthy);
    assert!(has_passed(&world));
}

#[test]
fn a_cluster_that_has_gone_back_gets_the_rules_of_what_it_runs() {
    let mut world = World::with_clusters(&["a"]);
    world.apply_spec("db", of_kind("Queue"), false).unwrap();
    world.answer("a", "db", Healthy);
    world
        .apply_spec("db", staged("Database", ""), false)
        .unwrap();
    world.answer("a", "db", Failed);
    world.answer("a", "db", Healthy);
    let before = world.directive("a", "db");
    assert!(before.revision == 1 && before.rollback.is_some());

    let health_rules = vec![rule("Queue", "true")];
    assert_eq!(configure(&mut world, &health_rules), ["db"]);
    let after = world.directive("a", "db");
    assert_eq!(after, resent(before, after.sequence, health_rules));
}
