//! What is deleted, what is kept, and in which order.

mod asleep;
mod claims;
mod containers;
mod dependents;
mod finalizers;
mod in_use;
mod keeping;
mod marks;
mod moving;
mod only_ours;
mod remembering;
mod stalls;
mod versions;
mod waiting;

use towline_tests::prelude::*;

/// Fails unless the object from `earlier` is still there, is not being deleted, and is marked as
/// released.
async fn released(plane: &ControlPlane, earlier: &Value) -> Result<()> {
    let metadata = &survives(plane, earlier).await?["metadata"];
    let owner: Value = serde_json::from_str(text(&metadata["annotations"]["towline.dev/owner"]))?;
    ensure!(
        owner["released"] == true && metadata["labels"]["towline.dev/broker"].is_null(),
        "{metadata}"
    );
    Ok(())
}

/// Fails unless the object from `earlier` is still there, is not being deleted, and belongs to
/// `work`.
async fn owned_by(plane: &ControlPlane, earlier: &Value, work: &str) -> Result<()> {
    let metadata = &survives(plane, earlier).await?["metadata"];
    let owner: Value = serde_json::from_str(text(&metadata["annotations"]["towline.dev/owner"]))?;
    ensure!(
        owner["work"] == work && owner["released"] != true,
        "{metadata}"
    );
    ensure!(
        metadata["labels"]["towline.dev/broker"].is_string(),
        "{metadata}"
    );
    Ok(())
}

async fn survives(plane: &ControlPlane, earlier: &Value) -> Result<Value> {
    let live = plane.get(earlier).await?;
    ensure!(uid(&live) == uid(earlier), "it was made again: {live}");
    ensure!(
        live["metadata"]["deletionTimestamp"].is_null(),
        "it is being deleted: {live}"
    );
    Ok(live)
}

/// Deletes a Work and waits until it is gone.
async fn remove(fleet: &Fleet, work: &str) -> Result<()> {
    fleet.client.delete(work).await?;
    fleet.client.wait_for_removal(work).await
}
