//! Assertions about live objects, and waits until they hold.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::Api;
use crate::{eventually, objects::text};

impl Api {
    /// Fails if the object exists.
    pub async fn absent(&self, object: &Value) -> Result<()> {
        match self.find(object).await? {
            Some(live) => bail!("the {} exists: {}", live["kind"], live["metadata"]),
            None => Ok(()),
        }
    }

    pub async fn wait_until_gone(&self, object: &Value) -> Result<()> {
        let what = format!(
            "{}/{} to go",
            text(&object["kind"]),
            text(&object["metadata"]["name"])
        );
        eventually(&what, async || self.absent(object).await).await
    }

    /// Waits until the field at a JSON pointer has a value, and returns the live object.
    pub async fn wait_for_field(
        &self,
        object: &Value,
        pointer: &str,
        wanted: impl Into<Value>,
    ) -> Result<Value> {
        let wanted: Value = wanted.into();
        eventually(&format!("{pointer} to be {wanted}"), async || {
            let live = self.get(object).await?;
            ensure!(live.pointer(pointer) == Some(&wanted), "{live}");
            Ok(live)
        })
        .await
    }

    /// The message of a condition that has this reason, in a status that describes the latest spec.
    pub async fn condition(&self, object: &Value, kind: &str, reason: &str) -> Result<String> {
        let live = self.get(object).await?;
        let status = &live["status"];
        let is_current =
            |part: &Value| part["observedGeneration"] == live["metadata"]["generation"];
        ensure!(is_current(status), "the status is old: {status}");
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let found = conditions
            .find(|found| found["type"] == kind && found["reason"] == reason && is_current(found));
        Ok(text(&found.with_context(|| status["conditions"].to_string())?["message"]).to_owned())
    }

    pub async fn wait_for_condition(
        &self,
        object: &Value,
        kind: &str,
        reason: &str,
    ) -> Result<String> {
        let what = format!(
            "{kind} of {} to be {reason}",
            text(&object["metadata"]["name"])
        );
        eventually(&what, async || self.condition(object, kind, reason).await).await
    }

    /// Fails unless the object still has the UID and resource version that it had in `earlier`,
    /// from [`Self::get`].
    pub async fn untouched(&self, earlier: &Value) -> Result<()> {
        let live = self.get(earlier).await?;
        let same = |field| live["metadata"][field] == earlier["metadata"][field];
        ensure!(
            same("uid") && same("resourceVersion"),
            "it was {earlier}\nand now is {live}"
        );
        Ok(())
    }
}
