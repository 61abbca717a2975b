//! Reconciles a WorkspaceBinding: chooses the workspace's Hub once, and sees that the workspace
//! exists there.

use kube::ResourceExt;
use tonic::{Code, Response};
use towline_common::model::{
    AtField, Invalid,
    names::{DEFAULT_WORKSPACE, Name},
    text::list_some,
};
use towline_proto::v1;

use super::{
    broker::{BrokerClient, call},
    context::Context,
    controller::{Outcome, READY, RESYNC_INTERVAL, Reconcile},
    directory::Directory,
    problem::{Reason, Result},
    resources::{BindingStatus, WorkspaceBinding},
};
use crate::{conditions::ConditionUpdate, undeclared::refuse_undeclared};

impl Reconcile for WorkspaceBinding {
    const CONDITIONS: &[&str] = &[READY];

    async fn reconcile(&self, context: &Context, status: &mut BindingStatus) -> Result<Outcome> {
        let workspace = self.name_any();
        let directory = context.directory.borrow().clone();
        self.check(&directory, status.hub.as_ref())?;
        let hub = match status.hub.as_ref().or(self.spec.hub.as_ref()) {
            Some(hub) => {
                let (_, broker) = directory.broker_of(hub)?;
                create_workspace(broker, &workspace).await?;
                hub.clone()
            }
            None => {
                let _capacity_guard = context.capacity_lock.lock().await;
                let hub = choose(&candidates(&directory, &workspace).await?)?.to_owned();
                let (_, broker) = directory.broker_of(&hub)?;
                create_workspace(broker, &workspace).await?;
                hub
            }
        };
        let ready = ConditionUpdate::new(
            READY,
            true,
            "Placed",
            format!("workspace {workspace:?} is on Hub {hub:?}"),
        );
        status.hub = Some(hub);
        Ok(Outcome {
            conditions: vec![ready],
            requeue_after: RESYNC_INTERVAL,
        })
    }
}

impl WorkspaceBinding {
    fn check(&self, directory: &Directory, placed: Option<&String>) -> Result<(), Invalid> {
        let workspace = self.name_any();
        refuse_undeclared("spec", &self.spec.undeclared)?;
        Name::label(&workspace).at("metadata.name")?;
        for (index, namespace) in self.spec.namespaces.iter().enumerate() {
            let field = format!("spec.namespaces[{index}]");
            Name::label(namespace).at(&field)?;
            if let Some(other) = directory
                .workspaces_of(namespace)
                .into_iter()
                .find(|other| **other != workspace)
            {
                return Err(Invalid::new(
                    field,
                    format!("{namespace:?} is also bound to workspace {other:?}"),
                ));
            }
        }
        match (placed, &self.spec.hub) {
            (Some(placed), Some(asked)) if placed != asked => Err(Invalid::new(
                "spec.hub",
                format!("the workspace is on Hub {placed:?}, and stays there"),
            )),
            _ => Ok(()),
        }
    }
}

async fn create_workspace(broker: &BrokerClient, workspace: &str) -> Result<()> {
    let request = v1::CreateWorkspaceRequest {
        name: workspace.into(),
        validate_only: false,
    };
    call(async {
        match broker.workspaces().create_workspace(request).await {
            Err(status) if status.code() != Code::AlreadyExists => Err(status),
            _ => Ok(Response::new(())),
        }
    })
    .await
}

/// A Hub that a workspace could be placed on.
struct Candidate {
    hub: String,
    has_workspace: bool,
    has_room: bool,
    /// Clusters, then workspaces.
    load: (i64, usize),
}

/// The brokers are asked, so that a binding that is made again, say from Git, finds its workspace
/// where it was.
async fn candidates(directory: &Directory, workspace: &str) -> Result<Vec<Candidate>> {
    let mut candidates = Vec::new();
    for (hub, connection) in &directory.hubs {
        let (spec, broker) = match directory.broker_of(hub) {
            Ok(reached) => reached,
            Err(_)
                if connection
                    .as_ref()
                    .is_some_and(|connection| !connection.has_answered) =>
            {
                continue;
            }
            Err(problem) => {
                let advice = "the workspace may be there, so wait, or name its Hub in spec.hub";
                return Err(problem.reason.because(format!("{problem}; {advice}")));
            }
        };
        let cluster_counts = broker.cluster_counts().await?;
        let has_workspace = match cluster_counts.get(workspace) {
            // Every broker has this one, so only its content tells.
            Some(0) if workspace == DEFAULT_WORKSPACE => {
                let request = v1::ListWorksRequest {
                    workspace: workspace.into(),
                    page_size: 1,
                    ..Default::default()
                };
                let page = call(broker.works().list_works(request)).await?;
                !page.works.is_empty()
            }
            found => found.is_some(),
        };
        let clusters = cluster_counts.values().sum();
        let has_room = spec.has_room(clusters);
        let load = (clusters, cluster_counts.len());
        candidates.push(Candidate {
            hub: hub.clone(),
            has_workspace,
            has_room,
            load,
        });
    }
    Ok(candidates)
}

fn choose(candidates: &[Candidate]) -> Result<&str> {
    let hosting: Vec<_> = candidates
        .iter()
        .filter(|hub| hub.has_workspace)
        .map(|hub| hub.hub.as_str())
        .collect();
    let emptiest = candidates
        .iter()
        .filter(|hub| hub.has_room)
        .min_by_key(|hub| hub.load);
    match (&hosting[..], emptiest) {
        ([only], _) => Ok(only),
        ([], Some(emptiest)) => Ok(&emptiest.hub),
        ([], None) if candidates.is_empty() => Err(Reason::HubMissing
            .because("no Hub is Ready; create one, or see why with `kubectl get hubs`")),
        ([], None) => Err(Reason::NoRoom.because(
            "every Hub that is Ready has reached its maxClusters; raise one, or add a Hub",
        )),
        (several, _) => Err(Invalid::new(
            "spec.hub",
            format!("required, as the workspace is on {}", list_some(several)),
        )
        .into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hub(name: &str, has_workspace: bool, has_room: bool, clusters: i64) -> Candidate {
        Candidate {
            hub: name.into(),
            has_workspace,
            has_room,
            load: (clusters, 1),
        }
    }

    #[test]
    fn a_workspace_stays_where_it_is_and_a_new_one_goes_to_the_emptiest_hub_with_room() {
        assert_eq!(
            choose(&[hub("a", false, true, 0), hub("b", true, false, 9)]),
            Ok("b")
        );
        assert_eq!(
            choose(&[
                hub("a", false, false, 1),
                hub("b", false, true, 7),
                hub("c", false, true, 5)
            ]),
            Ok("c")
        );
        assert_eq!(
            choose(&[hub("a", false, false, 1)]).unwrap_err().reason,
            Reason::NoRoom
        );
        assert_eq!(
            choose(&[hub("a", true, true, 1), hub("b", true, true, 1)])
                .unwrap_err()
                .reason,
            Reason::Invalid
        );
    }
}
