//! Says on each ServiceExport whether it is valid, has reached the broker, and agrees with the
//! other clusters'.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};
use towline_common::{
    model::{clock::Time, exports::ServiceId},
    runtime::net::HEARTBEAT_TIMEOUT,
};

use super::{
    catalog::Catalog,
    context::{Context, FAILURES_TO_REPORT, RETRY},
    objects::Condition,
    offer::{Export, Offer, Unexportable},
};
use crate::member::{ApiError, Call};

/// What a condition should say.
#[derive(Debug)]
pub(super) struct ConditionUpdate {
    status: &'static str,
    reason: &'static str,
    message: String,
}

impl ConditionUpdate {
    pub(super) fn new(
        status: &'static str,
        reason: &'static str,
        message: impl Into<String>,
    ) -> Self {
        Self {
            status,
            reason,
            message: message.into(),
        }
    }

    /// The condition's time changes only with its status.
    pub(super) fn apply(self, conditions: &mut Vec<Condition>, kind: &str, generation: i64) {
        let old = conditions
            .iter_mut()
            .find(|condition| condition.r#type == kind);
        let last_transition_time = match &old {
            Some(old) if old.status == self.status => old.last_transition_time.clone(),
            _ => Time::now().to_string(),
        };
        let new = Condition {
            r#type: kind.into(),
            status: self.status.into(),
            reason: self.reason.into(),
            message: self.message,
            last_transition_time,
            observed_generation: generation,
        };
        match old {
            Some(old) => *old = new,
            None => conditions.push(new),
        }
    }
}

fn validity(export: &Export) -> ConditionUpdate {
    let invalid = |reason, message| ConditionUpdate::new("False", reason, message);
    match export.records {
        Ok(_) => ConditionUpdate::new("True", "Valid", "the Service can be exported"),
        Err(Unexportable::NoService) => {
            invalid("NoService", "this namespace has no Service of this name")
        }
        Err(Unexportable::ExternalName) => invalid(
            "InvalidServiceType",
            "an ExternalName Service cannot be exported",
        ),
        Err(Unexportable::Imported) => invalid(
            "InvalidServiceType",
            "an imported Service cannot be exported again",
        ),
    }
}

/// A short outage, or a restart of the agent, leaves what it cannot know as it was.
fn conditions_for(
    id: &ServiceId,
    export: &Export,
    fits: bool,
    catalog: &Catalog,
    was: &[Condition],
) -> Vec<Condition> {
    let has = |kind: &str, status: &str| {
        was.iter()
            .any(|it| it.r#type == kind && it.status == status)
    };
    let merged = catalog
        .merged(id)
        .filter(|merged| fits && merged.clusters.contains(&catalog.cluster));
    let update =
        |status, reason, message: &str| Some(ConditionUpdate::new(status, reason, message));
    let ready = if export.records.is_err() {
        update("False", "Failed", "the export is not valid")
    } else if !fits {
        let limit = catalog.max_bytes;
        let message = format!("it does not fit in the cluster's limit of {limit} bytes of exports");
        update("False", "Failed", &message)
    } else {
        match catalog.disconnected_since {
            Some(since) if since.elapsed() >= HEARTBEAT_TIMEOUT => {
                update("Unknown", "Pending", "the broker is not answering")
            }
            Some(_) if has("Valid", "True") => None,
            None if merged.is_some() => update("True", "Exported", "the broker has the Service"),
            _ => update(
                "False",
                "Pending",
                "the broker does not have the Service yet",
            ),
        }
    };
    let awaits_clusters = catalog.awaited.as_ref().is_none_or(|it| !it.is_empty());
    let has_gaps = catalog.disconnected_since.is_some() || awaits_clusters;
    let conflict = match merged.and_then(|merged| merged.conflict) {
        Some(conflict) => update("True", conflict.reason, &conflict.message),
        None if fits && has_gaps && has("Conflict", "True") => None,
        None => update("False", "NoConflicts", "no other export differs"),
    };
    let generation = export.service_export.generation;
    let mut conditions = was.to_vec();
    validity(export).apply(&mut conditions, "Valid", generation);
    if let Some(ready) = ready {
        ready.apply(&mut conditions, "Ready", generation);
    }
    if let Some(conflict) = conflict {
        conflict.apply(&mut conditions, "Conflict", generation);
    }
    conditions
}

/// By UID, what the agent last wrote. It goes by that, so that it never fights another writer.
type LastWritten = HashMap<String, Arc<[Condition]>>;

/// New conditions for one ServiceExport.
struct StatusChange {
    id: ServiceId,
    uid: String,
    conditions: Vec<Condition>,
}

/// Also drops from `last_written` the exports that are gone, and adds those that are new.
fn status_changes(
    offer: &Offer,
    catalog: &Catalog,
    last_written: &mut LastWritten,
) -> Vec<StatusChange> {
    let fitting = offer.within(catalog.max_bytes);
    let mut before = std::mem::take(last_written);
    let mut changes = Vec::new();
    for (id, export) in &offer.0 {
        let was = before
            .remove(&export.uid)
            .unwrap_or_else(|| export.service_export.conditions.clone());
        let conditions = conditions_for(id, export, fitting.contains_key(id), catalog, &was);
        if conditions != *was {
            changes.push(StatusChange {
                id: id.clone(),
                uid: export.uid.clone(),
                conditions,
            });
        }
        last_written.insert(export.uid.clone(), was);
    }
    changes
}

/// An export that is gone needs no status, so that is no error.
async fn write_status(context: &Context, change: &StatusChange) -> Result<(), ApiError> {
    let ServiceId { namespace, name } = &change.id;
    let api = context.served.borrow().export_api();
    let path = format!("/apis/{api}/namespaces/{namespace}/serviceexports/{name}/status");
    let patch = json!({
        "metadata": {"uid": change.uid},
        "status": {"conditions": change.conditions},
    });
    match context.member.send(Call::merge(&path, &patch)).await {
        Err(error) if !error.is_absence_of(name) => Err(error),
        _ => Ok(()),
    }
}

pub(super) async fn keep_current(context: &Context) -> Infallible {
    let mut offers = context.offer.subscribe();
    let mut catalogs = context.catalog.subscribe();
    let mut last_written = LastWritten::new();
    let mut failures = 0;
    loop {
        let offer = offers.borrow_and_update().clone();
        let now = Instant::now();
        // When an outage will have lasted long enough to change the conditions.
        let outage_deadline = catalogs
            .borrow_and_update()
            .disconnected_since
            .map(|since| since + HEARTBEAT_TIMEOUT)
            .filter(|at| *at > now);
        let changes = match offer {
            Some(offer) => status_changes(&offer, &catalogs.borrow(), &mut last_written),
            None => Vec::new(),
        };
        let mut problem = None;
        for change in changes {
            match write_status(context, &change).await {
                Ok(()) => {
                    last_written.insert(change.uid, change.conditions.into());
                }
                Err(error) => problem = Some(error),
            }
        }
        if let Some(error) = problem {
            failures += 1;
            if failures == FAILURES_TO_REPORT {
                tracing::warn!("cannot write the status of a ServiceExport: {error}");
            }
            sleep(RETRY.half_jitter(failures)).await;
            continue;
        }
        failures = 0;
        tokio::select! {
            _ = offers.changed() => {}
            _ = catalogs.changed() => {}
            () = sleep_until(outage_deadline.unwrap_or(now)), if outage_deadline.is_some() => {}
        }
    }
}
