//! Says on each ServiceExport whether it is valid, has reached the broker, and agrees with the other clusters'.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};
use towline_common::{
    model::{clock::Time, exports::ServiceId},
    runtime::net::HEARTBEAT_TIMEOUT,
};

use super::{
    catalog::Catalog,
    context::{Context, RETRY},
    objects::Condition,
    offer::{Export, Offer, Unexportable},
};
use crate::member::Call;

/// A condition's status, reason and message.
pub(super) type ConditionUpdate = (&'static str, &'static str, String);

/// Its time changes only with its status.
pub(super) fn set(
    conditions: &mut Vec<Condition>,
    kind: &str,
    (status, reason, message): ConditionUpdate,
    generation: i64,
) {
    let known = conditions
        .iter_mut()
        .find(|condition| condition.r#type == kind);
    let since = known
        .as_ref()
        .filter(|it| it.status == status)
        .map(|it| it.last_transition_time.clone());
    let condition = Condition {
        r#type: kind.into(),
        status: status.into(),
        reason: reason.into(),
        message,
        last_transition_time: since.unwrap_or_else(|| Time::now().to_string()),
        observed_generation: generation,
    };
    match known {
        Some(known) => *known = condition,
        None => conditions.push(condition),
    }
}

fn validity(export: &Export) -> ConditionUpdate {
    let (status, reason, message) = match export.records {
        Ok(_) => ("True", "Valid", "the Service can be exported"),
        Err(Unexportable::NoService) => (
            "False",
            "NoService",
            "this namespace has no Service of this name",
        ),
        Err(Unexportable::ExternalName) => (
            "False",
            "InvalidServiceType",
            "an ExternalName Service cannot be exported",
        ),
        Err(Unexportable::Imported) => (
            "False",
            "InvalidServiceType",
            "an imported Service cannot be exported again",
        ),
    };
    (status, reason, message.into())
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
    let ready = match catalog.disconnected_since {
        _ if export.records.is_err() => Some(("False", "Failed", "the export is not valid".into())),
        _ if !fits => {
            let limit = catalog.max_bytes;
            Some((
                "False",
                "Failed",
                format!("it does not fit in the cluster's limit of {limit} bytes of exports"),
            ))
        }
        Some(since) if since.elapsed() >= HEARTBEAT_TIMEOUT => {
            Some(("Unknown", "Pending", "the broker is not answering".into()))
        }
        Some(_) if has("Valid", "True") => None,
        None if merged.is_some() => Some(("True", "Exported", "the broker has the Service".into())),
        _ => Some((
            "False",
            "Pending",
            "the broker does not have the Service yet".into(),
        )),
    };
    let has_gaps = catalog.disconnected_since.is_some()
        || catalog.awaited.as_ref().is_none_or(|it| !it.is_empty());
    let conflict = match merged.and_then(|merged| merged.conflict) {
        Some(conflict) => Some(("True", conflict.reason, conflict.message)),
        None if fits && has_gaps && has("Conflict", "True") => None,
        None => Some(("False", "NoConflicts", "no other export differs".into())),
    };
    let mut conditions = was.to_vec();
    for (kind, update) in [
        ("Valid", Some(validity(export))),
        ("Ready", ready),
        ("Conflict", conflict),
    ] {
        update
            .into_iter()
            .for_each(|update| set(&mut conditions, kind, update, export.request.generation));
    }
    conditions
}

/// By UID, what the agent last wrote. It goes by that, so that it never fights another writer.
type LastWritten = HashMap<String, Arc<[Condition]>>;

fn news(
    offer: &Offer,
    catalog: &Catalog,
    last_written: &mut LastWritten,
) -> Vec<(ServiceId, String, Vec<Condition>)> {
    let (fitting, mut before) = (
        offer.within(catalog.max_bytes),
        std::mem::take(last_written),
    );
    let mut news = Vec::new();
    for (id, export) in &offer.0 {
        let was = before
            .remove(&export.uid)
            .unwrap_or_else(|| export.request.conditions.clone());
        let conditions = conditions_for(id, export, fitting.contains_key(id), catalog, &was);
        if conditions != *was {
            news.push((id.clone(), export.uid.clone(), conditions));
        }
        last_written.insert(export.uid.clone(), was);
    }
    news
}

pub(super) async fn keep_current(context: &Context) -> Infallible {
    let (mut offers, mut catalogs) = (context.offer.subscribe(), context.catalog.subscribe());
    let (mut last_written, mut failures) = (LastWritten::new(), 0);
    loop {
        let (offer, now) = (offers.borrow_and_update().clone(), Instant::now());
        let give_up = catalogs
            .borrow_and_update()
            .disconnected_since
            .map(|since| since + HEARTBEAT_TIMEOUT)
            .filter(|at| *at > now);
        let news = offer
            .map(|offer| news(&offer, &catalogs.borrow(), &mut last_written))
            .unwrap_or_default();
        let mut problem = None;
        for (ServiceId { namespace, name }, uid, conditions) in news {
            let api = context.served.borrow().export_api();
            let path = format!("/apis/{api}/namespaces/{namespace}/serviceexports/{name}/status");
            let patch = json!({"metadata": {"uid": uid}, "status": {"conditions": conditions}});
            match context.member.send(Call::merge(&path, &patch)).await {
                Err(error) if !error.is_absence_of(&name) => problem = Some(error),
                _ => drop(last_written.insert(uid, conditions.into())),
            }
        }
        failures = if problem.is_some() { failures + 1 } else { 0 };
        if let Some(error) = problem {
            if failures == 3 {
                tracing::warn!("cannot write the status of a ServiceExport: {error}");
            }
            sleep(RETRY.half_jitter(failures)).await;
            continue;
        }
        tokio::select! {
            _ = offers.changed() => {}
            _ = catalogs.changed() => {}
            () = sleep_until(give_up.unwrap_or(now)), if give_up.is_some() => {}
        }
    }
}
