//! Which workspace, on which broker, a namespace belongs to. Only cluster-scoped resources have a
//! say in that.

use std::collections::BTreeMap;

use towline_common::model::text::list_some;

use super::{
    broker::BrokerClient,
    problem::{Reason, Result},
    resources::{HubSpec, Record},
};

/// Every change here has all tenant resources looked at again, so it holds nothing that changes
/// often.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Directory {
    /// `None` until the Hub has been reconciled once.
    pub(super) hubs: BTreeMap<String, Option<HubConnection>>,
    /// By workspace.
    pub(super) bindings: BTreeMap<String, Binding>,
}

/// What the last reconcile of a Hub found.
#[derive(Clone, PartialEq)]
pub(super) struct HubConnection {
    pub(super) spec: HubSpec,
    pub(super) broker: Result<BrokerClient>,
    pub(super) is_full: bool,
    /// A broker that never has can hold none of the operator's workspaces.
    pub(super) has_answered: bool,
}

/// A workspace's namespaces, and its Hub once one is chosen.
#[derive(Clone, PartialEq)]
pub(super) struct Binding {
    pub(super) namespaces: Vec<String>,
    pub(super) hub: Option<String>,
}

/// Where a namespace's resources go.
pub(super) struct Destination {
    pub(super) hub: String,
    pub(super) spec: HubSpec,
    pub(super) workspace: String,
    pub(super) broker: BrokerClient,
}

impl Destination {
    pub(super) fn record(&self) -> Record {
        Record {
            hub: self.hub.clone(),
            workspace: self.workspace.clone(),
            ..Record::default()
        }
    }
}

impl Directory {
    pub(super) fn workspaces_of(&self, namespace: &str) -> Vec<&String> {
        let binds = |binding: &Binding| binding.namespaces.iter().any(|bound| bound == namespace);
        self.bindings
            .iter()
            .filter(|(_, binding)| binds(binding))
            .map(|(workspace, _)| workspace)
            .collect()
    }

    pub(super) fn broker_of(&self, hub: &str) -> Result<(&HubSpec, &BrokerClient)> {
        let Some(entry) = self.hubs.get(hub) else {
            return Err(Reason::HubMissing.because(format!("there is no Hub {hub:?}")));
        };
        let Some(connection) = entry else {
            return Err(Reason::Unsettled.because(format!("Hub {hub:?} is being dialled")));
        };
        match &connection.broker {
            Ok(broker) => Ok((&connection.spec, broker)),
            Err(problem) => {
                Err(Reason::HubUnavailable.because(format!("Hub {hub:?} is not Ready: {problem}")))
            }
        }
    }

    /// `record` says where the resource has been written before. It can only stop a write, never
    /// direct one.
    pub(super) fn destination(
        &self,
        namespace: &str,
        record: Option<&Record>,
    ) -> Result<Destination> {
        let not_bound = |message: String| Err(Reason::NotBound.because(message));
        let workspace = match self.workspaces_of(namespace)[..] {
            [workspace] => workspace,
            [] => {
                return not_bound(format!(
                    "no WorkspaceBinding names namespace {namespace:?}; ask the administrator"
                ));
            }
            ref several => {
                return not_bound(format!(
                    "several WorkspaceBindings name namespace {namespace:?}: {}; \
                     ask the administrator to leave it in one",
                    list_some(several)
                ));
            }
        };
        let Some(hub) = self
            .bindings
            .get(workspace)
            .and_then(|binding| binding.hub.as_ref())
        else {
            return not_bound(format!(
                "workspace {workspace:?} is on no Hub yet; its WorkspaceBinding says why"
            ));
        };
        if let Some(old) = record.filter(|old| (&old.hub, &old.workspace) != (hub, workspace)) {
            return Err(Reason::BindingChanged.because(format!(
                "this is in workspace {:?} on Hub {:?}, but its namespace is now bound to {workspace:?} on {hub:?}; \
                 restore the binding",
                old.workspace, old.hub
            )));
        }
        let (spec, broker) = self.broker_of(hub)?;
        Ok(Destination {
            hub: hub.clone(),
            spec: spec.clone(),
            workspace: workspace.clone(),
            broker: broker.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_has_a_place_only_through_one_binding_that_agrees_with_its_past() {
        let mut directory = Directory::default();
        let reason = |directory: &Directory, record| {
            directory.destination("shop", record).err().unwrap().reason
        };
        assert_eq!(reason(&directory, None), Reason::NotBound);

        let binding = Binding {
            namespaces: vec!["shop".into()],
            hub: Some("east".into()),
        };
        directory.bindings.insert("web".into(), binding.clone());
        assert_eq!(reason(&directory, None), Reason::HubMissing);
        directory.hubs.insert("east".into(), None);
        assert_eq!(reason(&directory, None), Reason::Unsettled);

        let elsewhere = Record {
            hub: "east".into(),
            workspace: "bank".into(),
            ..Record::default()
        };
        assert_eq!(reason(&directory, Some(&elsewhere)), Reason::BindingChanged);
        directory.bindings.insert("bank".into(), binding);
        assert_eq!(reason(&directory, Some(&elsewhere)), Reason::NotBound);
    }
}
