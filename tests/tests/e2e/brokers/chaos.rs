//! The short run of the chaos test; `make chaos` is the long one.

use std::{collections::BTreeSet, time::Duration};

use towline_tests::chaos::{self, Promise, Settings};

use super::*;

#[tokio::test]
async fn promises_hold_under_faults_and_the_checker_finds_those_that_are_broken_on_purpose()
-> Result<()> {
    let report = chaos::run(&Settings {
        seed: 1,
        faults: 30,
        interval: Duration::from_millis(600),
        plant: true,
    })
    .await?;
    assert!(
        report.violations.is_empty() && report.acknowledged > 0 && report.objects_written > 0,
        "{report}"
    );
    assert!(
        report.rollbacks > 0 && report.undos > 0 && report.moves > 0,
        "{report}"
    );
    let found: BTreeSet<_> = report
        .planted
        .iter()
        .map(|violation| violation.promise)
        .collect();
    let all = [
        Promise::NoAcknowledgedWriteIsLost,
        Promise::NothingIsDeletedUnbidden,
        Promise::NoMemberGoesBack,
        Promise::OnlyAcceptedContentRuns,
        Promise::OnlyDueRevisionsRun,
        Promise::FailedRevisionsRemoveNothing,
        Promise::MarkedObjectsStay,
        Promise::MovesLeaveNoGap,
        Promise::AllConverges,
    ];
    assert_eq!(found, all.into(), "{report}");
    Ok(())
}
