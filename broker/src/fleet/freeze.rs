//! Sets and lifts freezes, and takes back from agents those that a restored store has lost.

use std::{sync::Arc, time::Duration};

use towline_common::model::{
    AtField, Invalid,
    names::Name,
    selector,
    states::Capability,
    text::{count, list_some},
};
use towline_proto::v1;

use crate::fleet::{
    hold::active::{Hold, freezes_only_on, own_freezes},
    model::{
        error::{NotFound, Result, WorkspaceProblem},
        event::Event,
        fleet::{Fleet, within},
        tx::Tx,
    },
    records::{AgentStatus, Freeze, FreezeKey, FreezeScope, Key},
};

/// Of those in a workspace that name no cluster, and again of those on one cluster. Each decision
/// about a cluster looks through both.
const MAX_FREEZES: usize = 200;
const MAX_REASON_BYTES: usize = 256;
const MAX_SELECTOR_BYTES: usize = 1024;

/// What a user asks for.
pub(crate) struct FreezeDraft {
    pub(crate) scope: FreezeScope,
    pub(crate) reason: String,
    pub(crate) stop_repair: bool,
    pub(crate) duration: Option<Duration>,
}

/// An error's field is `scope`, or within it.
pub(crate) fn read_scope(scope: Option<v1::FreezeScope>) -> Result<FreezeScope, Invalid> {
    let scope = scope.unwrap_or_default();
    if scope.label_selector.len() > MAX_SELECTOR_BYTES {
        let problem = format!("it is over the limit of {MAX_SELECTOR_BYTES} bytes");
        return Err(Invalid::new("scope.labelSelector", problem));
    }
    let mut wanted = selector::parse(&scope.label_selector).at("scope.labelSelector")?;
    // The same selector in another order is the same scope.
    for requirement in &mut wanted.match_expressions {
        requirement.values.sort();
    }
    let order = |it: &v1::LabelRequirement| (it.key.clone(), it.operator.clone());
    wanted.match_expressions.sort_by_key(order);
    let cluster = (!scope.cluster.is_empty()).then(|| Name::cluster(&scope.cluster));
    let work = (!scope.work.is_empty()).then(|| Name::subdomain(&scope.work));
    let read = FreezeScope {
        cluster: cluster.transpose().at("scope.cluster")?,
        selector: Arc::new(wanted),
        work: work.transpose().at("scope.work")?,
    };
    let is_narrowed = read != FreezeScope::default();
    let has_both = read.cluster.is_some() && !scope.label_selector.is_empty();
    if scope.all == is_narrowed || has_both {
        let problem = "give one of all, cluster, labelSelector and work; \
                       work may also stand with cluster or labelSelector";
        return Err(Invalid::new("scope", problem));
    }
    Ok(read)
}

/// The reverse of [`read_scope`].
pub(crate) fn scope_message(scope: &FreezeScope) -> v1::FreezeScope {
    v1::FreezeScope {
        all: *scope == FreezeScope::default(),
        cluster: scope.cluster.as_deref().unwrap_or_default().into(),
        label_selector: selector::format(&scope.selector),
        work: scope.work.as_deref().unwrap_or_default().into(),
    }
}

/// For users and agents alike.
pub(crate) fn freeze_message(key: &FreezeKey, freeze: &Freeze) -> v1::Freeze {
    let recovered_from = key
        .only_on
        .as_deref()
        .filter(|_| freeze.scope.cluster.is_none());
    v1::Freeze {
        scope: Some(scope_message(&freeze.scope)),
        author: freeze.author.clone(),
        reason: freeze.reason.clone(),
        stop_repair: freeze.stop_repair,
        create_time: Some(freeze.created.into()),
        end_time: freeze.ends.map(Into::into),
        recovered_from: recovered_from.unwrap_or_default().into(),
    }
}

/// Of a freeze or a pin.
pub(crate) fn check_reason(reason: &str) -> Result<(), Invalid> {
    if reason.len() > MAX_REASON_BYTES {
        let problem = format!("it is over the limit of {MAX_REASON_BYTES} bytes");
        return Err(Invalid::new("reason", problem));
    }
    if reason.contains(char::is_control) {
        return Err(Invalid::new("reason", "it must be one line of text"));
    }
    Ok(())
}

/// The one that was set, and any that were recovered from clusters.
fn keys_with_scope(fleet: &Fleet, workspace: &Name, scope: &FreezeScope) -> Vec<FreezeKey> {
    let id = scope.id();
    let keys = fleet.freezes_in(workspace).map(|(key, _)| key);
    keys.filter(|key| key.scope == id).cloned().collect()
}

fn has_room_for(fleet: &Fleet, key: &FreezeKey) -> bool {
    freezes_only_on(fleet, &key.workspace, key.only_on.as_ref()).count() < MAX_FREEZES
}

fn event(reason: &str, message: String, workspace: &Name, scope: &FreezeScope) -> Event {
    Event {
        work: scope.work.as_deref().unwrap_or_default().into(),
        cluster: scope.cluster.as_deref().unwrap_or_default().into(),
        ..Event::new(reason, message).in_workspace(workspace)
    }
}

/// Writes one record, whatever its scope.
pub(crate) fn set_freeze(tx: &mut Tx, workspace: &Name, draft: FreezeDraft) -> Result<FreezeKey> {
    tx.workspace(workspace)?;
    check_reason(&draft.reason)?;
    if draft.reason.trim().is_empty() {
        let problem = "it is required, as it tells others why nothing changes";
        return Err(Invalid::new("reason", problem).into());
    }
    let scope = draft.scope;
    let in_workspace = |name: &Name| Key {
        workspace: workspace.clone(),
        name: name.clone(),
    };
    if let Some(cluster) = &scope.cluster {
        tx.cluster(&in_workspace(cluster))?;
    }
    if let Some(work) = &scope.work {
        tx.work(&in_workspace(work))?;
    }
    for replaced in keys_with_scope(tx, workspace, &scope) {
        tx.put_freeze(&replaced, None);
    }
    let key = FreezeKey {
        workspace: workspace.clone(),
        only_on: scope.cluster.clone(),
        scope: scope.id(),
    };
    if !has_room_for(tx, &key) {
        let limit = MAX_FREEZES;
        let what = "freezes";
        return Err(WorkspaceProblem::Full { limit, what }.of(workspace));
    }
    let freeze = Freeze {
        scope,
        author: tx.actor.clone(),
        reason: draft.reason,
        stop_repair: draft.stop_repair,
        created: tx.now,
        ends: draft.duration.map(|duration| tx.now + duration),
        sequence: tx.sequence,
    };
    let message = Hold::Freeze(&freeze).to_string();
    tx.record_action(event("Frozen", message, workspace, &freeze.scope));
    tx.put_freeze(&key, Some(freeze));
    Ok(key)
}

pub(crate) fn thaw(tx: &mut Tx, workspace: &Name, scope: &FreezeScope) -> Result<()> {
    let keys = keys_with_scope(tx, workspace, scope);
    if keys.is_empty() {
        let scope = scope.to_string();
        return Err(NotFound::Freeze { scope }.into());
    }
    for key in &keys {
        tx.put_freeze(key, None);
    }
    let message = format!("the freeze of {scope} is lifted");
    tx.record_action(event("Thawed", message, workspace, scope));
    Ok(())
}

/// How far a freeze reaches.
pub(crate) struct Reach {
    pub(crate) clusters: u32,
    pub(crate) warnings: Vec<String>,
}

pub(crate) fn reach_of(fleet: &Fleet, workspace: &Name, freeze: &Freeze) -> Reach {
    let scope = &freeze.scope;
    let covered: Vec<_> = within(&fleet.clusters, workspace, Name::default())
        .filter(|(key, _)| scope.cluster.as_ref().is_none_or(|only| *only == key.name))
        .filter(|(_, cluster)| selector::matches(&scope.selector, &cluster.meta.labels))
        .filter(|(key, _)| {
            let has = |work| fleet.assignment(&key.beside(work), &key.name).is_some();
            scope.work.as_ref().is_none_or(has)
        })
        .map(|(key, _)| key)
        .collect();
    let mut warnings = Vec::new();
    if covered.is_empty() {
        warnings.push("no cluster is in its scope now".into());
    }
    let mut warn = |is_affected: fn(&AgentStatus) -> bool, problem: &str| {
        let has_agent = |agent: &AgentStatus| agent.session > 0 && is_affected(agent);
        let affected = covered
            .iter()
            .filter(|key| fleet.agent(key).is_some_and(has_agent));
        let names: Vec<_> = affected.map(|key| &key.name).collect();
        if !names.is_empty() {
            let clusters = count(names.len(), "cluster");
            warnings.push(format!(
                "repair goes on in {clusters} {problem}: {}",
                list_some(names)
            ));
        }
    };
    if freeze.stop_repair {
        warn(|agent| !agent.connected, "until the agent connects");
        warn(
            |agent| agent.connected && !agent.capabilities.contains(&Capability::Hold),
            "until the agent is upgraded",
        );
    }
    Reach {
        clusters: covered.len() as u32,
        warnings,
    }
}

/// `freeze` is one that a cluster's agent obeys, and that the store never had. As a member speaks
/// only for itself, it then holds that cluster alone.
pub(crate) fn recover_freeze(tx: &mut Tx, cluster: &Key, freeze: Freeze) {
    let Some(record) = tx.clusters.get(cluster) else {
        return;
    };
    let key = FreezeKey {
        workspace: cluster.workspace.clone(),
        only_on: Some(cluster.name.clone()),
        scope: freeze.scope.id(),
    };
    let is_replaced = own_freezes(tx, cluster, record)
        .any(|(other, known)| other.scope == key.scope && known.sequence > freeze.sequence);
    if is_replaced || !has_room_for(tx, &key) {
        return;
    }
    let message = format!(
        "its agent obeys what the store has lost: {}",
        Hold::Freeze(&freeze)
    );
    tx.record_state(Event::new("FreezeRecovered", message).on_cluster(cluster));
    let sequence = tx.sequence;
    tx.put_freeze(&key, Some(Freeze { sequence, ..freeze }));
}
