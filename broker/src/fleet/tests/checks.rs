//! A stage's checks, as the broker decides on them.

use std::time::Duration;

use towline_common::model::{
    selector,
    states::{AssignmentState::Healthy, CheckState},
};
use towline_proto::v1::{self, WorkSpec};

use super::world::{World, key, spec};
use crate::fleet::{rollout::commands::RolloutCommand, work::control::control_rollout};

const SOAK: Duration = Duration::from_mins(10);

pub(super) fn error_rate() -> v1::Check {
    v1::Check {
        name: "errors".into(),
        prometheus: Some(v1::PrometheusQuery {
            service: "monitoring/prometheus:9090".into(),
            query: "sum(rate(errors_total[1m]))".into(),
        }),
        max: Some(0.5),
        min: None,
    }
}

pub(super) fn results(state: CheckState) -> Vec<v1::CheckResult> {
    vec![v1::CheckResult {
        name: "errors".into(),
        state: state.to_string(),
        value: None,
        message: "what it found".into(),
    }]
}

/// Revision 2 has begun to soak on `canary`, and `shop` waits.
fn soaking(on_failure: &str) -> World {
    let mut world = World::with_clusters(&["canary", "shop"]);
    world.label("canary", "canary", false).unwrap();
    world.apply("web", "", &["v1"], "", false).unwrap();
    world.answer("canary", "web", Healthy);
    world.answer("shop", "web", Healthy);
    let canary = v1::Stage {
        name: "canary".into(),
        selector: selector::parse("env=canary").ok(),
        soak: "10m".into(),
        checks: vec![error_rate()],
        ..Default::default()
    };
    let rollout = v1::Rollout {
        stages: vec![canary],
        on_failure: on_failure.into(),
        ..Default::default()
    };
    let spec = WorkSpec {
        rollout: Some(rollout),
        ..spec("", &["v2"])
    };
    world.apply_spec("web", spec, false).unwrap();
    let first = world.directive("canary", "web");
    assert!(first.soak.is_none() && first.requires.contains(&"check.v1".into()));
    world.answer("canary", "web", Healthy);
    assert_eq!(
        world.directive("canary", "web").soak.unwrap().checks,
        [error_rate()]
    );
    world
}

fn report(world: &mut World, state: CheckState) {
    let status = v1::AssignmentStatus {
        checks: results(state),
        ..Default::default()
    };
    world.answer_with("canary", "web", Healthy, status);
}

fn has_passed(world: &World) -> bool {
    world.directive("shop", "web").revision == 2
}

#[test]
fn a_stage_passes_only_on_checks_that_were_made_after_its_soak() {
    let mut world = soaking("Halt");
    report(&mut world, CheckState::Passed);
    world.tick(SOAK);
    report(&mut world, CheckState::Pending);
    world.answer("canary", "web", Healthy);
    assert!(!has_passed(&world));
    report(&mut world, CheckState::Passed);
    assert!(has_passed(&world));
    assert_eq!(world.directive("canary", "web").soak, None);
}

#[test]
fn no_answer_holds_the_stage_says_why_and_has_the_soak_start_over() {
    for silence in [CheckState::NoData, CheckState::Error] {
        let mut world = soaking("Rollback");
        report(&mut world, silence);
        world.tick(3 * SOAK);
        let rollout = world.work_status("web").rollout.unwrap();
        let expected = "stage canary waits, as check errors has no answer on canary: what it found";
        assert_eq!(
            (&*rollout.message, rollout.needs_attention),
            (expected, true)
        );

        for _ in 0..3 {
            report(&mut world, CheckState::Passed);
        }
        world.tick(SOAK / 2);
        report(&mut world, CheckState::Passed);
        assert!(!has_passed(&world));
        world.tick(SOAK / 2);
        report(&mut world, CheckState::Passed);
        assert!(has_passed(&world));
    }
}

#[test]
fn a_breach_rolls_back_and_the_work_says_which_check() {
    let mut world = soaking("Rollback");
    report(&mut world, CheckState::Breached);
    let told = world.directive("canary", "web");
    assert_eq!((told.revision, told.soak), (1, None));
    let message = world.work_status("web").message;
    assert!(
        message.ends_with("check errors was breached: what it found"),
        "{message}"
    );
}

#[test]
fn a_breach_outlasts_a_healthy_report_until_a_resume_tries_again() {
    let mut world = soaking("Halt");
    report(&mut world, CheckState::Breached);
    world.answer("canary", "web", Healthy);
    assert_eq!(world.standing("canary", "web"), "Failed CheckFailed");
    let shown = world.assignment("canary", "web").status.unwrap().checks;
    assert_eq!(shown, results(CheckState::Breached));

    let resume = RolloutCommand::Resume { keeps_halt: false };
    world
        .commit(|tx| control_rollout(tx, &key("web"), &resume, ""))
        .unwrap();
    assert!(world.directive("canary", "web").soak.is_some());
    report(&mut world, CheckState::Breached);
    assert_eq!(world.work_status("web").rollout.unwrap().state, "Halted");
}

#[test]
fn a_canary_that_may_run_a_hotfix_proves_nothing() {
    let mut world = soaking("Halt");
    report(&mut world, CheckState::Passed);
    world.stop_repair("cluster:canary");
    world.tick(2 * SOAK);
    report(&mut world, CheckState::Passed);
    world.thaw("cluster:canary").unwrap();
    world.tick(Duration::ZERO);
    report(&mut world, CheckState::Passed);
    world.tick(SOAK / 2);
    report(&mut world, CheckState::Passed);
    assert!(!has_passed(&world));
    world.tick(SOAK / 2);
    report(&mut world, CheckState::Passed);
    assert!(has_passed(&world));
}
