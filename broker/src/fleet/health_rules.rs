//! A workspace's health rules: which of them an assignment is told, and what follows when they change.

use std::collections::BTreeSet;

use towline_common::model::{
    manifest::split_api_version,
    names::Name,
    spec::health::may_match,
    states::{Capability, Outcome},
    text::{count, some_of},
};
use towline_proto::v1::HealthRule;

use super::{
    Fleet, Result, Tx,
    events::Event,
    records::{Assignment, AssignmentKey, Key, Place, Report, Work, Workspace},
    within,
};

/// `rules` have been validated.
pub(crate) fn set(tx: &mut Tx, name: &Name, rules: Vec<HealthRule>) -> Result<Outcome> {
    let old = tx.workspace(name)?.clone();
    if old.health_rules == rules {
        return Ok(Outcome::Unchanged);
    }
    let fleet = Fleet::clone(tx);
    for (key, work) in within(&fleet.works, name, Name::default()) {
        retell_where_changed(tx, key, work, &old.health_rules, &rules);
    }
    let message = format!("workspace {name} has {}", count(rules.len(), "health rule"));
    tx.put_workspace(
        name,
        Some(Workspace {
            health_rules: rules,
            ..(*old).clone()
        }),
    );
    tx.record(Event::new("WorkspaceConfigured", message).in_workspace(name));
    Ok(Outcome::Configured)
}

/// For whoever sets the rules.
pub(crate) fn warning(fleet: &Fleet, workspace: &Name) -> Option<String> {
    fleet
        .workspaces
        .get(workspace)
        .filter(|workspace| !workspace.health_rules.is_empty())?;
    let clusters = within(&fleet.clusters, workspace, Name::default()).map(|(key, _)| key);
    let is_old = |key: &&Key| {
        agent_has(fleet, key, Capability::Work) && !agent_has(fleet, key, Capability::SafeChange)
    };
    let names = some_of(clusters.filter(is_old).map(|key| &key.name));
    let advice = "a Work that a rule can match is Unsupported there until the agent is upgraded";
    (!names.is_empty())
        .then(|| format!("the agent is too old for health rules on {names}; {advice}"))
}

/// An older agent saves a directive without its rules. `host` is the owner's record of the cluster.
pub(super) fn retell_after_upgrade(tx: &mut Tx, host: &Key) {
    let fleet = Fleet::clone(tx);
    for record in fleet.records_of(host) {
        for (key, assignment) in fleet
            .assignments_on(&record)
            .filter(|(_, assignment)| is_running(assignment))
        {
            let work = fleet.works.get(&key.work_key());
            let has_rules = work.is_some_and(|work| !of(&fleet, key, work, assignment).is_empty());
            if has_rules || assignment.lacks_health_rules {
                retell(tx, key, assignment);
            }
        }
    }
}

/// Those for an assignment's directive.
pub(super) fn of(
    fleet: &Fleet,
    key: &AssignmentKey,
    work: &Work,
    assignment: &Assignment,
) -> Vec<HealthRule> {
    let workspace = fleet.workspaces.get(&key.cluster.workspace);
    let rules = workspace.map_or(&[][..], |workspace| &workspace.health_rules);
    relevant(rules, work, assignment.settled)
        .into_iter()
        .cloned()
        .collect()
}

/// A cluster that is behind, or has gone back, still has the kinds that revisions after `settled` dropped.
fn relevant<'a>(rules: &'a [HealthRule], work: &Work, settled: u64) -> Vec<&'a HealthRule> {
    fn kind(place: &Place) -> (&str, &str) {
        (split_api_version(&place.api_version).0, &place.kind)
    }
    if rules.is_empty() {
        return Vec::new();
    }
    let former = work
        .history
        .former_places
        .iter()
        .filter(|(_, since)| *since > settled)
        .map(|(place, _)| place);
    let kinds: BTreeSet<_> = work.history.places.iter().chain(former).map(kind).collect();
    rules
        .iter()
        .filter(|rule| {
            kinds
                .iter()
                .any(|(group, kind)| may_match(rule, group, kind))
        })
        .collect()
}

fn retell_where_changed(
    tx: &mut Tx,
    key: &Key,
    work: &Work,
    old: &[HealthRule],
    new: &[HealthRule],
) {
    let differs = |settled| relevant(old, work, settled) != relevant(new, work, settled);
    // The answer is the same for all the clusters that have nothing left of earlier revisions.
    let differs_for_latest = differs(u64::MAX);
    if !differs_for_latest && !differs(0) {
        return;
    }
    let fleet = Fleet::clone(tx);
    for (at, assignment) in fleet.assignments_of(key, Name::default()) {
        if !is_running(assignment) {
            continue;
        }
        if !agent_has(&fleet, &at.cluster, Capability::SafeChange) {
            // It would take a new sequence for a new order, and overwrite what a restored store has lost.
            let lacks_health_rules = !relevant(new, work, assignment.settled).is_empty();
            if lacks_health_rules != assignment.lacks_health_rules {
                tx.put_assignment(
                    at,
                    Some(Assignment {
                        lacks_health_rules,
                        ..(**assignment).clone()
                    }),
                );
            }
        } else if differs_for_latest || differs(assignment.settled) {
            retell(tx, at, assignment);
        }
    }
}

/// Any other is told nothing, or only to remove the Work, and gets the rules when that ends.
fn is_running(assignment: &Assignment) -> bool {
    assignment.digest().is_some() && assignment.divergence.is_none()
}

/// By its last hello.
fn agent_has(fleet: &Fleet, cluster: &Key, capability: Capability) -> bool {
    fleet
        .clusters
        .get(&cluster.host())
        .is_some_and(|host| host.link.capabilities.contains(&capability))
}

/// The order stays the same, so its answer is carried over, though not as evidence of health. Without one, a rollback
/// that was carried out would count as missed, and a cluster that has failed as still trying.
fn retell(tx: &mut Tx, key: &AssignmentKey, assignment: &Assignment) {
    let sequence = tx.sequence;
    let ordered_at = assignment.ordered_at.or(Some(assignment.sequence));
    let answer = assignment.answer().map(|answer| Report {
        sequence,
        is_carried: true,
        ..answer.clone()
    });
    let report = answer.or_else(|| assignment.report.clone());
    let retold = Assignment {
        sequence,
        ordered_at,
        lacks_health_rules: false,
        report,
        ..assignment.clone()
    };
    tx.put_assignment(key, Some(retold));
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use towline_common::model::states::{
        AssignmentState::{Failed, Healthy},
        WorkState,
    };
    use towline_proto::v1::{self, WorkSpec};

    use super::*;
    use crate::fleet::{
        directives::directive,
        world::{World, key, spec},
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
        let manifest =
            format!("{{apiVersion: example.com/v1, kind: {kind}, metadata: {{name: one}}}}");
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
            .change(|tx| set(tx, &key("a").workspace, rules.to_vec()))
            .unwrap();
        world
            .changes
            .directives
            .iter()
            .map(|at| at.work.to_string())
            .collect()
    }

    fn retold(
        before: v1::Directive,
        sequence: u64,
        health_rules: Vec<HealthRule>,
    ) -> v1::Directive {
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
        cluster.link.capabilities.remove(&Capability::SafeChange);
        let put = |tx: &mut Tx| {
            tx.put_cluster(&key(name), Some(cluster));
            Ok(())
        };
        world.change(put).unwrap();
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
            assert_eq!(directive.order_sequence(), ordered_at);
            assert!(
                directive
                    .requires
                    .contains(&Capability::SafeChange.to_string())
            );
        }
        world.apply_spec("db", of_kind("Queue"), false).unwrap();
        let directive = world.directive("a", "db");
        assert_eq!(directive.order_sequence(), directive.sequence);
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
            warning(&world.fleet, &workspace)
                .unwrap()
                .contains("on old;")
        );
        assert_eq!(
            world.assignment("old", "db").status.unwrap().reason,
            "Unsupported"
        );
        assert_eq!(world.state("db"), WorkState::Failed);
        assert!(configure(&mut world, &[]).is_empty());
        assert_eq!(warning(&world.fleet, &workspace), None);
        assert_eq!(world.state("db"), WorkState::Healthy);

        configure(&mut world, &rules);
        world.connect("old");
        let after = world.directive("old", "db");
        assert!(after.sequence > before.sequence);
        assert_eq!(after, retold(before, after.sequence, rules));
        assert_eq!(warning(&world.fleet, &workspace), None);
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
            retold(before, after.sequence, vec![database.clone()])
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
        assert_eq!(after, retold(before, after.sequence, health_rules));
    }
}
