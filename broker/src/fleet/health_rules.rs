//! A workspace's health rules: which of them an assignment is told, and what follows when they change.

use std::collections::BTreeSet;

use towline_common::{manifest::split_api_version, names::Name, spec::health::may_match, states::Outcome, text::count};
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
    tx.put_workspace(name, Some(Workspace { health_rules: rules, ..(*old).clone() }));
    tx.record(Event::new("WorkspaceConfigured", message).in_workspace(name));
    Ok(Outcome::Configured)
}

/// Those for an assignment's directive.
pub(super) fn of(fleet: &Fleet, key: &AssignmentKey, work: &Work, assignment: &Assignment) -> Vec<HealthRule> {
    let workspace = fleet.workspaces.get(&key.cluster.workspace);
    let rules = workspace.map_or(&[][..], |workspace| &workspace.health_rules);
    relevant(rules, work, assignment.settled).into_iter().cloned().collect()
}

/// A cluster that is behind, or has gone back, still has the kinds that revisions after `settled` dropped.
fn relevant<'a>(rules: &'a [HealthRule], work: &Work, settled: u64) -> Vec<&'a HealthRule> {
    fn kind(place: &Place) -> (&str, &str) {
        (split_api_version(&place.api_version).0, &place.kind)
    }
    if rules.is_empty() {
        return Vec::new();
    }
    let former = work.history.former_places.iter().filter(|(_, since)| *since > settled).map(|(place, _)| place);
    let kinds: BTreeSet<_> = work.history.places.iter().chain(former).map(kind).collect();
    rules.iter().filter(|rule| kinds.iter().any(|(group, kind)| may_match(rule, group, kind))).collect()
}

fn retell_where_changed(tx: &mut Tx, key: &Key, work: &Work, old: &[HealthRule], new: &[HealthRule]) {
    let differs = |settled| relevant(old, work, settled) != relevant(new, work, settled);
    // The answer is the same for all the clusters that have nothing left of earlier revisions.
    let differs_for_latest = differs(u64::MAX);
    if !differs_for_latest && !differs(0) {
        return;
    }
    let fleet = Fleet::clone(tx);
    for (at, assignment) in fleet.assignments_of(key, Name::default()) {
        // Any other is told nothing, or only to remove the Work, and gets the rules when that ends.
        let is_running = assignment.digest().is_some() && assignment.divergence.is_none();
        if is_running && (differs_for_latest || differs(assignment.settled)) {
            retell(tx, at, assignment);
        }
    }
}

/// The order stays the same, so its answer stands until the agent gives another. Without one, a soak would start
/// again, and a rollback that was carried out would count as missed.
fn retell(tx: &mut Tx, key: &AssignmentKey, assignment: &Assignment) {
    let sequence = tx.sequence;
    let answer = assignment.answer().map(|answer| Report { sequence, ..answer.clone() });
    let report = answer.or_else(|| assignment.report.clone());
    tx.put_assignment(key, Some(Assignment { sequence, report, ..assignment.clone() }));
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use towline_common::states::{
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
            r#match: Some(v1::Match { kind: kind.into(), ..Default::default() }),
            health: Some(v1::HealthCheck { healthy: healthy.into(), ..Default::default() }),
        }
    }

    fn of_kind(kind: &str) -> WorkSpec {
        let manifest = format!("{{apiVersion: example.com/v1, kind: {kind}, metadata: {{name: one}}}}");
        WorkSpec { manifests: vec![manifest], ..spec("", &[]) }
    }

    fn staged(kind: &str, soak: &str) -> WorkSpec {
        let stages = vec![v1::Stage { name: "all".into(), soak: soak.into(), ..Default::default() }];
        let rollout = v1::Rollout { stages, on_failure: "Rollback".into(), ..Default::default() };
        WorkSpec { rollout: Some(rollout), ..of_kind(kind) }
    }

    /// Returns the Works whose agents hear of it.
    fn configure(world: &mut World, rules: &[HealthRule]) -> Vec<String> {
        world.changes.directives.clear();
        world.change(|tx| set(tx, &key("a").workspace, rules.to_vec())).unwrap();
        world.changes.directives.iter().map(|at| at.work.to_string()).collect()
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
        assert_eq!(configure(&mut world, std::slice::from_ref(&database)), ["db"]);
        let after = world.directive("a", "db");
        assert!(after.sequence > before.sequence);
        assert_eq!(after, v1::Directive { sequence: after.sequence, health_rules: vec![database.clone()], ..before });
        assert_eq!(directive(&world.follower, &AssignmentKey::new(&key("db"), &key("a").name)), Some(after));
        assert_eq!(world.state("db"), WorkState::Healthy);

        let both = [rule("Queue", "true"), database];
        assert_eq!(configure(&mut world, &both), ["queue"]);
        assert!(configure(&mut world, &both).is_empty());
        assert_eq!(configure(&mut world, &[]), ["db", "queue"]);
        world.answer("a", "db", Failed);
        assert_eq!(world.state("db"), WorkState::Failed);
    }

    #[test]
    fn a_soak_goes_on() {
        let mut world = World::with_clusters(&["a"]);
        world.apply_spec("db", of_kind("Queue"), false).unwrap();
        world.answer("a", "db", Healthy);
        world.apply_spec("db", staged("Database", "10m"), false).unwrap();
        world.answer("a", "db", Healthy);
        world.tick(Duration::from_secs(60));
        let rollout = world.fleet.works[&key("db")].rollout.clone().unwrap();
        assert!(rollout.soaking.is_some());

        assert_eq!(configure(&mut world, &[rule("Database", "true")]), ["db"]);
        assert!(world.fleet.works[&key("db")].rollout == Some(rollout));
    }

    #[test]
    fn a_cluster_that_has_gone_back_gets_the_rules_of_what_it_runs() {
        let mut world = World::with_clusters(&["a"]);
        world.apply_spec("db", of_kind("Queue"), false).unwrap();
        world.answer("a", "db", Healthy);
        world.apply_spec("db", staged("Database", ""), false).unwrap();
        world.answer("a", "db", Failed);
        world.answer("a", "db", Healthy);
        let before = world.directive("a", "db");
        assert!(before.revision == 1 && before.rollback.is_some());

        let health_rules = vec![rule("Queue", "true")];
        assert_eq!(configure(&mut world, &health_rules), ["db"]);
        let after = world.directive("a", "db");
        assert_eq!(after, v1::Directive { sequence: after.sequence, health_rules, ..before });
    }
}
