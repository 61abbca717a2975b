//! Takes back the Works that a restore of the member has brought back under the running agent.

use std::sync::Arc;

use super::{Running, Saved, registry::WorkEntry, saved::load::RestoredWork};
use crate::member::ApiError;

impl Running {
    /// Their objects are back too, and the saved state is the only record of them. Returns whether
    /// there were any.
    pub(crate) async fn reload_restored_works(&self) -> Result<bool, ApiError> {
        let executor = &self.executor;
        let membership = &executor.context.membership;
        let _no_saving = self.saver.lock().await;
        let saved = Saved::load(&executor.context.secrets).await?;
        let works = match saved.open(&membership.broker_id) {
            Ok(opened) => opened.works,
            Err(problem) => {
                tracing::warn!("cannot look for Works that have come back: {problem}");
                return Ok(false);
            }
        };
        let mut registry = executor.registry.lock();
        let mut found_any = false;
        for RestoredWork {
            key,
            desired,
            progress,
        } in works
        {
            let is_known =
                registry.works.contains_key(&key) || registry.incoming.contains_key(&key);
            // A tombstone stays saved for a moment after it has been carried out.
            if is_known || desired.content.is_none() || desired.identity != membership.identity {
                continue;
            }
            tracing::warn!(
                workspace = %key.workspace,
                work = %key.name,
                "a Work that was removed has come back"
            );
            executor.expect_report(&key);
            executor.add(
                &mut registry,
                key,
                WorkEntry::new(Arc::new(desired), progress, 1),
            );
            found_any = true;
        }
        Ok(found_any)
    }
}
