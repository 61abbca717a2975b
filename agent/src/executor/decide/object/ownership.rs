//! Decides whose an object is, and whether a Work may write it.

use serde_json::{Value, json};
use towline_common::{
    kubernetes::install,
    model::{
        manifest::{OWNER_ANNOTATION, OWNER_LABEL, ObjectId},
        names::Name,
        spec::policy::Existing,
    },
};

use super::{
    finding::Finding,
    live::{Live, Stamp},
    release::ReleaseName,
};
use crate::work::WorkKey;

/// One Work, on one agent.
#[derive(Clone)]
pub(crate) struct Owner {
    pub(crate) broker: String,
    pub(crate) agent: Name,
    pub(crate) work: WorkKey,
}

/// What another Work on this agent means to do with an object that it owns.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum OwnerIntent {
    Wants,
    /// Its latest revision no longer has the object, or it is leaving.
    Releases,
    /// Its next revision is on its way, suspended, held or unreadable, or the broker has not been
    /// heard from yet.
    Unsettled,
    NotHere,
}

/// What a Work may do with an object that is already there.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Ownership {
    Ours,
    /// Released by this workspace, or handed over by one of its Works.
    Take,
    Adopt,
    /// Kubernetes has made it, and nobody has touched it.
    Fill,
    /// A Namespace, or a CRD from a chart's crds folder, that is not ours.
    Use,
    Refused(Finding),
}

fn object_name(id: &ObjectId, namespace: &str) -> String {
    format!("{}/{}/{namespace}/{}", id.group, id.kind, id.name)
}

/// The stamp, unless it was copied from another object.
pub(crate) fn own_stamp<'a>(id: &ObjectId, live: &'a Live) -> Option<&'a Stamp> {
    live.stamp
        .as_ref()
        .filter(|stamp| *stamp.object == object_name(id, &live.namespace))
}

impl Owner {
    pub(crate) fn stamp(&self, id: &ObjectId, namespace: &str, sequence: u64, hash: &str) -> Stamp {
        Stamp {
            broker: self.broker.as_str().into(),
            agent: Box::from(&*self.agent),
            workspace: self.work.workspace.clone(),
            work: self.work.name.clone(),
            object: object_name(id, namespace).into(),
            sequence,
            hash: hash.into(),
            ..Stamp::default()
        }
    }

    fn shares_workspace(&self, stamp: &Stamp) -> bool {
        *stamp.broker == self.broker && stamp.workspace == self.work.workspace
    }

    /// The only test that a deletion rests on.
    pub(crate) fn owns(&self, id: &ObjectId, live: &Live) -> bool {
        own_stamp(id, live).is_some_and(|stamp| {
            self.shares_workspace(stamp) && stamp.work == self.work.name && !stamp.released
        })
    }

    /// Some objects are served in two API groups, as Events are. A controller's copy of our stamp
    /// proves nothing.
    fn wrote_in_other_group(&self, id: &ObjectId, live: &Live) -> bool {
        let without_group = |name: &str| name.split_once('/').map(|(_, rest)| rest.to_owned());
        let is_stamped = live.stamp.as_ref().is_some_and(|stamp| {
            self.shares_workspace(stamp)
                && stamp.work == self.work.name
                && without_group(&stamp.object) == without_group(&object_name(id, &live.namespace))
        });
        is_stamped && live.value()["metadata"]["ownerReferences"].is_null()
    }

    /// An object that `was_ours` by its UID stays so if somebody wipes its annotations, as `kubectl
    /// replace` does.
    pub(crate) fn ownership(
        &self,
        id: &ObjectId,
        live: &Live,
        was_ours: impl FnOnce(&str) -> bool,
        existing: Option<Existing>,
        owner_intent: impl FnOnce(&Stamp) -> OwnerIntent,
    ) -> Ownership {
        let stamp = own_stamp(id, live);
        if self.owns(id, live) || stamp.is_none() && was_ours(&live.uid) {
            return Ownership::Ours;
        }
        if stamp.is_some_and(|stamp| stamp.released && self.shares_workspace(stamp)) {
            return Ownership::Take;
        }
        if id.is("", "Namespace") {
            return Ownership::Use;
        }
        if stamp.is_none() && is_made_by_cluster(id) && is_untouched(&live.value()) {
            return Ownership::Fill;
        }
        if self.wrote_in_other_group(id, live) {
            return Ownership::Take;
        }
        let conflict = |message: String| Ownership::Refused(Finding::failed("Conflict", message));
        let adopt_or = |problem: String| match existing {
            Some(Existing::Adopt | Existing::Merge) => Ownership::Adopt,
            _ => conflict(format!(
                "{problem}; to take it over, set policy.existing to Adopt (--adopt)"
            )),
        };
        let Some(stamp) = stamp.filter(|stamp| !stamp.released) else {
            return adopt_or(match ReleaseName::on(&live.value()) {
                Some(release) => format!("it already exists, and belongs to {release}"),
                None => "it already exists, and no Work owns it".into(),
            });
        };
        if *stamp.broker != self.broker {
            // An agent has one broker at a time, so the one that this agent used to have will not
            // come back for it.
            if *stamp.agent == *self.agent {
                return adopt_or(format!(
                    "it was left by Work {:?} of the broker that this agent had before",
                    stamp.work
                ));
            }
            return conflict(format!(
                "it belongs to Work {:?} of another broker, whose agent is in namespace {:?}; \
                 remove it from one of the two Works",
                stamp.work, stamp.agent
            ));
        }
        let is_neighbour = self.shares_workspace(stamp);
        let holder = if is_neighbour {
            format!("Work {:?}", stamp.work)
        } else {
            format!("a Work of workspace {:?}", stamp.workspace)
        };
        match owner_intent(stamp) {
            OwnerIntent::Wants => conflict(format!(
                "it belongs to {holder}; remove it from one of the two Works"
            )),
            OwnerIntent::Releases if is_neighbour => Ownership::Take,
            OwnerIntent::Releases | OwnerIntent::Unsettled => {
                Ownership::Refused(Finding::progressing(
                    "WaitingForOwner",
                    format!("{holder} has not yet let go of it"),
                ))
            }
            OwnerIntent::NotHere => adopt_or(format!(
                "it was left by {holder}, which is no longer on this cluster"
            )),
        }
    }
}

/// What Kubernetes, or OpenShift, puts into every namespace.
pub(crate) fn is_made_by_cluster(id: &ObjectId) -> bool {
    id.is("", "ServiceAccount") && id.name == "default"
        || id.is("", "ConfigMap")
            && matches!(&*id.name, "kube-root-ca.crt" | "openshift-service-ca.crt")
}

pub(crate) fn is_untouched(object: &Value) -> bool {
    let metadata = &object["metadata"];
    let Some(entries) = metadata["managedFields"].as_array() else {
        // The server notes nobody's changes to an object that was made empty.
        let settings = [
            &object["imagePullSecrets"],
            &object["automountServiceAccountToken"],
            &object["data"],
        ];
        return settings
            .into_iter()
            .chain([&metadata["labels"], &metadata["annotations"]])
            .all(Value::is_null);
    };
    let is_cluster = |manager: &str| {
        ["kube-controller-manager", "k3s", "openshift", "service-ca"]
            .iter()
            .any(|it| manager.starts_with(it))
    };
    entries
        .iter()
        .all(|entry| entry["manager"].as_str().is_some_and(is_cluster))
}

/// The label and the annotation, as the metadata of a merge patch. A released object loses its
/// label.
pub(crate) fn marks(stamp: &Stamp) -> Value {
    let label = (!stamp.released).then_some(&stamp.broker);
    let annotation = json!(stamp).to_string();
    json!({"labels": {OWNER_LABEL: label}, "annotations": {OWNER_ANNOTATION: annotation}})
}

/// What no Work may delete, whatever its policy says.
pub(crate) fn is_part_of_agent(id: &ObjectId, agent_namespace: &str) -> bool {
    id.is("", "Namespace") && id.name == agent_namespace
        || id.namespace == agent_namespace && id.name.starts_with("towline-")
        || id.group == "rbac.authorization.k8s.io" && id.name.starts_with(install::NAME)
}
