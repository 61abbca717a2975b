//! Breaks each promise on purpose, to show that the checker can fail.

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::{
    check, converged,
    history::{History, Violation},
    marks::Mark,
    members::manifest,
    mover::PASSED,
    releases::{FOUND, WORK},
    testbed::Testbed,
    writer::{Change, Writer},
};
use crate::{eventually, secs};

/// Makes the database forget an acknowledged write, and tampers with members whose agents cannot
/// repair them.
pub(super) async fn plant(testbed: &Testbed, history: &Mutex<History>) -> Result<Vec<Violation>> {
    let mut writer = Writer::new("planted", Mark::Helm, 0);
    let mut write = async || {
        let stamp = eventually("a write", async || {
            writer
                .write(testbed, history, Change::Apply)
                .await
                .context("it failed")
        })
        .await?;
        eventually("its delivery", async || converged(testbed, history).await)
            .await
            .map(|_| stamp)
    };
    let older = write().await?;
    testbed.postgres.save().await?;
    let newer = write().await?;
    testbed.postgres.rewind().await?;

    for agent in &testbed.agents {
        agent.kill();
    }
    let canary = &testbed.agents[0].plane;
    let bystander = &testbed.agents[1].plane;
    let object = |work, name: &str, stamp| manifest(&testbed.namespace, work, name, stamp);
    let broken = history
        .lock()
        .revisions
        .iter()
        .find(|it| it.is_broken)
        .context("no revision was broken")?
        .stamp;
    let seen = history.lock().observations.len();
    canary.apply(&object("planted", "a", older)).await?;
    canary.apply(&object("planted", "b", newer + 1)).await?;
    canary.delete(&object("planted", "c", newer)).await?;
    canary
        .delete(&object("planted", Mark::Helm.object(), newer))
        .await?;
    canary.delete(&object(PASSED, "c", 0)).await?;
    canary
        .delete(&object(WORK, &format!("{FOUND}{broken}"), 0))
        .await?;
    bystander.apply(&object(WORK, "a", broken)).await?;
    eventually("the watches", async || {
        anyhow::ensure!(
            history.lock().observations.len() >= seen + 7,
            "they are behind"
        );
        Ok(())
    })
    .await?;
    check(testbed, history, secs(2)).await
}
