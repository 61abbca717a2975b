//! `RecoveryService`. A plan is made anew for each call, and its id ties the doing to what was shown.

use std::{collections::BTreeSet, sync::Arc};

use prost::Message;
use tonic::{Request, Status};
use towline_common::model::{
    AtField,
    bundle::Digest,
    names::Name,
    states::{Accept, RecoveryAction},
    text::quote,
};
use towline_proto::v1::{self, recovery_service_server::RecoveryService};

use super::{Api, Reply, applying::Content, internal, reply};
use crate::{
    agents::queries,
    auth::Caller,
    fleet::{
        Fleet, Tx,
        draft::{Draft, Origin},
        records::{Key, Stray},
        recovery,
    },
};

struct Decision {
    accept: Option<Accept>,
    only: Vec<Key>,
    trusted: Vec<String>,
}

impl Decision {
    fn read(decision: Option<v1::Decision>) -> Result<Self, Status> {
        let v1::Decision {
            accept,
            works,
            trusted_clusters,
        } = decision.unwrap_or_default();
        let key = |text: &String| {
            let (workspace, name) = text
                .split_once('/')
                .ok_or_else(|| format!("{} is not WORKSPACE/NAME", quote(text)))?;
            Key::work_named(workspace, name)
        };
        Ok(Self {
            accept: (!accept.is_empty())
                .then(|| accept.parse())
                .transpose()
                .at("decision.accept")?,
            only: works
                .iter()
                .map(key)
                .collect::<Result<_, String>>()
                .at("decision.works")?,
            trusted: trusted_clusters,
        })
    }
}

struct Plan {
    works: Vec<v1::Divergence>,
    /// For each Work to restore.
    drafts: Vec<Draft>,
}

impl Plan {
    fn id(&self, decision: &Decision) -> String {
        let mut shown = decision
            .accept
            .map_or("", Accept::as_str)
            .as_bytes()
            .to_vec();
        shown.push(decision.only.is_empty().into());
        shown.extend(
            self.works
                .iter()
                .flat_map(Message::encode_length_delimited_to_vec),
        );
        Digest::of(&shown).to_string()
    }
}

fn describe(fleet: &Fleet, key: &Key, holders: &[(Name, Stray)]) -> v1::Divergence {
    let mut holdings: Vec<v1::Holding> = Vec::new();
    for (
        cluster,
        Stray {
            revision, digest, ..
        },
    ) in holders
    {
        let digest = digest.to_string();
        match holdings.iter_mut().find(|holding| holding.digest == digest) {
            Some(holding) => holding.clusters.push(cluster.to_string()),
            None => holdings.push(v1::Holding {
                revision: *revision,
                digest,
                clusters: vec![cluster.to_string()],
            }),
        }
    }
    let latest = fleet.work(key).ok().map(|work| &work.latest);
    v1::Divergence {
        workspace: key.workspace.to_string(),
        name: key.name.to_string(),
        broker_revision: latest.map_or(0, |latest| latest.number),
        broker_digest: latest
            .map(|latest| latest.digest.to_string())
            .unwrap_or_default(),
        holdings,
        ..v1::Divergence::default()
    }
}

impl Api {
    async fn plan(&self, caller: &Caller, decision: &Decision) -> Result<Plan, Status> {
        let (fleet, mut plan) = (
            self.0.ledger.fleet(),
            Plan {
                works: Vec::new(),
                drafts: Vec::new(),
            },
        );
        let mut strays = recovery::strays(&fleet);
        if let Some(key) = decision.only.iter().find(|key| !strays.contains_key(key)) {
            return Err(Status::not_found(format!(
                "no cluster has diverged on work {key}; see `towline recover`"
            )));
        }
        strays.retain(|key, _| decision.only.is_empty() || decision.only.contains(key));
        for (key, holders) in &strays {
            let mut shown = describe(&fleet, key, holders);
            let (action, message) = match decision.accept {
                None => (None, String::new()),
                Some(Accept::Broker) if shown.broker_revision == 0 => (
                    Some(RecoveryAction::Remove),
                    "its objects are removed, as its own policy says".into(),
                ),
                Some(Accept::Broker) => {
                    let message = "the clusters go back to what the store has for them, or lose it if it has nothing";
                    (Some(RecoveryAction::Overrule), message.into())
                }
                Some(Accept::Agent) => match self
                    .rebuild(caller, key, holders, &decision.trusted, &mut shown)
                    .await
                {
                    Ok(draft) => {
                        plan.drafts.push(draft);
                        (Some(RecoveryAction::Restore), String::new())
                    }
                    Err(status) => (Some(RecoveryAction::Skip), status.message().into()),
                },
            };
            plan.works.push(v1::Divergence {
                action: action.map(|it| it.to_string()).unwrap_or_default(),
                message,
                ..shown
            });
        }
        Ok(plan)
    }

    /// Fetches the newest content that a trusted cluster holds, and fills in who would get it.
    async fn rebuild(
        &self,
        caller: &Caller,
        key: &Key,
        holders: &[(Name, Stray)],
        trusted: &[String],
        shown: &mut v1::Divergence,
    ) -> Result<Draft, Status> {
        let fleet = self.0.ledger.fleet();
        let refuse = |problem: &str| {
            Status::failed_precondition(format!("{problem}; apply the Work again from its source"))
        };
        let sources = recovery::sources(&fleet, key, holders, trusted).map_err(refuse)?;
        let newest = sources[0].1;
        let mut fetched = Err(refuse("no cluster holds it"));
        for (name, _) in &sources {
            fetched = queries::surrender(&self.0, &key.beside(name).host(), key)
                .await
                .map(|held| (name, held));
            if fetched.is_ok() {
                break;
            }
        }
        let (source, (directive, packed)) = fetched?;
        if packed.digest != newest.digest {
            return Err(refuse("the cluster no longer holds what it said"));
        }
        let bundle = self
            .0
            .bundles
            .heavy(move || packed.open().map_err(internal))
            .await?;
        if bundle.has_cluster_secrets {
            return Err(refuse(
                "its content holds a cluster's secrets, which must reach no other",
            ));
        }
        let alike: Vec<_> = holders
            .iter()
            .filter(|(_, it)| it.digest == newest.digest)
            .map(|(name, _)| name)
            .collect();
        let content = v1::WorkSpec {
            suspend: directive.suspend,
            ..bundle.spec.unwrap_or_default()
        };
        let labels = fleet
            .work(key)
            .map(|work| work.meta.labels.clone())
            .unwrap_or_default();
        let work = v1::Work {
            metadata: Some(v1::Metadata {
                name: shown.name.clone(),
                workspace: shown.workspace.clone(),
                labels,
                ..Default::default()
            }),
            spec: Some(recovery::rebuilt_spec(&fleet, key, content, &alike)),
            status: None,
        };
        let tried = self
            .try_works(caller.clone(), vec![work.clone()], Content::Stored)
            .await?;
        let alike: BTreeSet<_> = alike.into_iter().collect();
        if let Some(name) = recovery::loser(&tried.after, key, holders) {
            return Err(refuse(&format!(
                "cluster {name} would lose it, as the store's placement and labels do not choose it"
            )));
        }
        let receivers = tried
            .after
            .recipes(key)
            .into_keys()
            .filter(|name| !alike.contains(name));
        shown.receiving_clusters = receivers.map(|name| name.to_string()).collect();
        shown.objects = tried.drafts[0]
            .objects
            .iter()
            .map(ToString::to_string)
            .collect();
        (shown.source_cluster, shown.source_digest) =
            (source.to_string(), newest.digest.to_string());

        let version = tried
            .before
            .work(key)
            .ok()
            .filter(|work| work.deletion.is_none())
            .map_or(0, |work| work.meta.version);
        let mut draft = self
            .draft(
                caller.clone(),
                vec![work],
                vec![version.to_string()],
                Content::Stored,
            )
            .await?
            .remove(0);
        // The number is the agent's word, and must leave room to count on.
        draft.origin = Origin::Recovered {
            cluster: source.clone(),
            revision: newest.revision.min(u32::MAX / 2),
        };
        Ok(draft)
    }
}

#[tonic::async_trait]
impl RecoveryService for Api {
    async fn plan_recovery(
        &self,
        request: Request<v1::PlanRecoveryRequest>,
    ) -> Reply<v1::PlanRecoveryResponse> {
        let (caller, request) = self.open(request)?;
        let decision = Decision::read(request.decision)?;
        let plan = self.plan(&caller, &decision).await?;
        let silent_clusters = recovery::silent(&self.0.ledger.fleet())
            .map(Key::to_string)
            .collect();
        reply(v1::PlanRecoveryResponse {
            plan_id: plan.id(&decision),
            works: plan.works,
            silent_clusters,
        })
    }

    async fn recover(&self, request: Request<v1::RecoverRequest>) -> Reply<v1::RecoverResponse> {
        let (caller, request) = self.open(request)?;
        let decision = Decision::read(request.decision)?;
        let accept = decision
            .accept
            .ok_or("Agent or Broker is required".to_owned())
            .at("decision.accept")?;
        let plan = self.plan(&caller, &decision).await?;
        if plan.id(&decision) != request.plan_id {
            return Err(Status::aborted(
                "the plan is not the one that was shown; look at it again",
            ));
        }
        let decide = move |tx: &mut Tx, drafts: &Arc<Vec<Draft>>| match accept {
            Accept::Agent => recovery::accept_agents(tx, drafts),
            Accept::Broker => {
                recovery::accept_broker(tx, &decision.only);
                Ok(())
            }
        };
        self.commit(caller.intent(false), plan.drafts, decide)
            .await?;
        reply(v1::RecoverResponse { works: plan.works })
    }
}
