//! SHIM: the names and signatures that the rest of the broker still uses. Each only forwards.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use towline_common::model::{
    Invalid,
    names::{Account, Labels, Name},
    states::{ClusterState, Outcome},
    token::TokenSecret,
};
use towline_proto::v1::{self, WorkSpec};

pub(crate) use super::to_api::{
    assignments::choice_view as explain, error::ApiError as FleetError,
};
use super::{
    Changes, Commit, Fleet, Record, Tx, assignment, auth,
    brake::checks,
    cluster::{self, remove::Workloads},
    model::{error::DecisionError, event::Event, message::Condition, replay, stopwatch::Stopwatch},
    records::{
        AssignmentKey, Cluster, ClusterSettings, DeleteRequest, DivergedWork, Grant, Key, Revision,
        Token, Work, Workspace,
    },
    session, settle, status, to_api,
    work::{self, draft::Draft},
};
use crate::render::Recipe;

pub(crate) type Result<T, E = FleetError> = std::result::Result<T, E>;

impl From<DecisionError> for tonic::Status {
    fn from(error: DecisionError) -> Self {
        FleetError::from(error).into()
    }
}

/// A decision under its old name, which returns the API's error.
macro_rules! forward {
    ($old:ident($($name:ident: $type:ty),*) -> $output:ty = $new:path) => {
        pub(crate) fn $old(tx: &mut Tx, $($name: $type),*) -> Result<$output> {
            Ok($new(tx, $($name.into()),*)?)
        }
    };
}

impl From<bool> for Workloads {
    fn from(purge: bool) -> Self {
        if purge { Self::Purge } else { Self::Keep }
    }
}

pub(crate) fn check_works(tx: &Tx, drafts: &[Draft]) -> Result<()> {
    Ok(checks::check_applied_works(
        tx,
        drafts.iter().map(|draft| &draft.key),
    )?)
}

pub(crate) fn check_deletion(fleet: &Fleet, key: &Key) -> Result<()> {
    Ok(checks::check_work_deletion(fleet, key)?)
}

pub(crate) mod brokers {
    pub(crate) use crate::fleet::session::brokers::{
        LEASE_RENEW_INTERVAL as RENEW_EVERY, MISSED_RENEWALS, end_lease as end,
        renew_lease as renew, start_alone, start_among_others,
    };
}

pub(crate) mod clusters {
    use super::*;
    pub(crate) use crate::fleet::cluster::apply::ClusterDraft;
    forward!(apply(drafts: &[ClusterDraft], confirm: bool) -> Vec<Outcome>
        = cluster::apply::apply_clusters);
    forward!(label(edit: ClusterDraft, remove: &[String], confirm: bool) -> ()
        = cluster::apply::label_cluster);
    forward!(delete(key: &Key, purge: bool, version: &str) -> () = cluster::remove::delete_cluster);
}

pub(crate) mod content {
    pub(crate) use crate::fleet::assignment::content::{
        RenderRequest as Wanted, RenderResult, record_rendered as record,
    };
}

pub(crate) mod directives {
    pub(crate) use crate::fleet::to_api::directives::directive;
}

pub(crate) mod draft {
    pub(crate) use crate::fleet::work::draft::{Draft, Origin};
}

pub(crate) mod enrolment {
    use super::*;
    pub(crate) use crate::fleet::auth::self_join::SELF_MANAGE_ACTOR as ACTOR;
    forward!(prepare(name: Option<Name>, uid: &str, secret: &TokenSecret, salt: [u8; 16]) -> ()
        = auth::self_join::prepare_self_join);
}

pub(crate) mod events {
    pub(crate) use crate::fleet::model::event::{Event, EventType};
}

pub(crate) mod health_rules {
    use super::*;
    pub(crate) use crate::fleet::assignment::health_rules::old_agents_warning as warning;
    forward!(set(name: &Name, rules: Vec<v1::HealthRule>) -> Outcome
        = assignment::health_rules::set_health_rules);
}

pub(crate) mod joining {
    use super::*;
    pub(crate) use crate::fleet::auth::{
        identity::Identity,
        joining::{Admission, JoinRequest as Application},
    };
    forward!(register(request: &Application) -> () = auth::joining::register_cluster);
    forward!(reapply(identity: &Identity, uid: &str) -> () = auth::joining::register_returning);
    forward!(approve(key: &Key, version: &str) -> () = auth::approval::approve_cluster);
    forward!(deny(key: &Key, version: &str) -> () = auth::approval::deny_cluster);

    impl Application {
        pub(crate) fn admission(&self, fleet: &Fleet) -> Result<Option<Admission>> {
            Ok(auth::joining::admission_of(fleet, self)?)
        }
    }
}

pub(crate) mod links {
    use super::{joining::Identity, rewinds::Held, *};
    pub(crate) use crate::fleet::session::{
        lifecycle::{Hello as Greeting, close_session as close},
        report::{StatusUpdate as News, WorkUpdate as WorkNews},
    };
    forward!(open(identity: &Identity, hello: Greeting, held: &HashMap<Key, Held>) -> u64
        = session::lifecycle::open_session);
    forward!(report(identity: &Identity, number: u64, update: News) -> ()
        = session::report::record_update);

    pub(crate) fn superseded() -> FleetError {
        DecisionError::SessionSuperseded.into()
    }
}

pub(crate) mod migration {
    pub(crate) use crate::fleet::work::migration::add_summaries as add_outlines;
}

pub(crate) mod records {
    pub(crate) use crate::fleet::records::{
        ClusterSettings as Settings, Desired as Order, DivergedWork as Stray,
    };
}

pub(crate) mod recovery {
    use super::*;
    use crate::fleet::recovery::{
        resolve::resolve_for_agents,
        sources::{NoSource, trusted_sources},
    };
    pub(crate) use crate::fleet::recovery::{
        resolve::{rebuilt_spec, resolve_for_broker as accept_broker},
        sources::{diverged_by_work as strays, evicted_holder as loser, silent_members as silent},
    };
    forward!(accept_agents(drafts: &[Draft]) -> () = resolve_for_agents);

    pub(crate) fn sources(
        fleet: &Fleet,
        key: &Key,
        holders: &[(Name, DivergedWork)],
        trusted: &[String],
    ) -> Result<Vec<(Name, DivergedWork)>, &'static str> {
        trusted_sources(fleet, key, holders, trusted).map_err(|problem| match problem {
            NoSource::NoTrustedHolder => "no trusted cluster holds it",
            NoSource::DividedReplicas => "each cluster holds only its share of the replicas",
            NoSource::Disputed => {
                "its content may differ between clusters, and none was named as trusted"
            }
        })
    }
}

pub(crate) mod revisions {
    pub(crate) use crate::fleet::to_api::works::revision_views as views;
}

pub(crate) mod rewinds {
    pub(crate) use crate::fleet::{
        recovery::{
            compare::HeldWork as Held,
            gaps::{record_earlier_gap, record_gap},
        },
        session::brokers::start_after_restore as after_restore,
    };
}

pub(crate) mod settings {
    use super::*;
    forward!(taint(key: &Key, request: v1::TaintClusterRequest) -> ()
        = cluster::settings::taint_cluster);
    forward!(configure(key: &Key, request: v1::ConfigureClusterRequest) -> ()
        = cluster::settings::configure_cluster);
}

pub(crate) mod sharing {
    use super::*;
    forward!(share(host: &Key, guest: &Name, account: Account, version: &str) -> ()
        = cluster::sharing::share_cluster);
    forward!(accept(key: &Key, labels: Labels, version: &str) -> ()
        = cluster::sharing::accept_share);
    forward!(unshare(asker: &Key, guest: Option<&Name>, purge: bool, version: &str) -> ()
        = cluster::sharing::unshare_cluster);
}

pub(crate) mod steering {
    use super::*;
    pub(crate) use crate::fleet::rollout::commands::RolloutCommand as Steer;
    forward!(steer(key: &Key, command: &Steer, version: &str) -> ()
        = work::control::control_rollout);
}

pub(crate) mod stopwatch {
    pub(crate) use crate::fleet::model::stopwatch::Stopwatch;
}

pub(crate) mod timers {
    pub(crate) use crate::fleet::settle::timers::run_due as tick;
}

pub(crate) mod tokens {
    use super::*;
    pub(crate) use crate::fleet::auth::tokens::{
        ADMIN_USER, remove_expired_tokens as sweep, replace_admin_token as replace_admin,
    };
    forward!(create(workspace: &Name, secret: &TokenSecret, grant: Grant, ttl: Duration) -> Token
        = auth::tokens::create_token);
    forward!(revoke(workspace: &Name, id: &String) -> () = auth::tokens::revoke_token);
}

pub(crate) mod views {
    pub(crate) use crate::fleet::to_api::{
        assignments::assignment_view as assignment,
        auth::{token_view as token, workspace_view as workspace},
        clusters::cluster_view as cluster,
        metadata::name_only,
        works::work_view as work,
    };
}

pub(crate) mod works {
    use super::*;
    forward!(apply(drafts: &[Draft], confirm: bool) -> Vec<Outcome> = work::apply::apply_works);
    forward!(delete(key: &Key, request: DeleteRequest, version: &str) -> ()
        = work::delete::delete_work);
}

pub(crate) mod workspaces {
    use super::*;
    forward!(create(name: &Name, salt: [u8; 16]) -> Workspace = auth::workspaces::create_workspace);
    forward!(delete(name: &Name) -> () = auth::workspaces::delete_workspace);
}

impl Tx {
    pub(crate) fn finish(self) -> (Fleet, Changes) {
        settle::finish::finish_tx(self, to_api::hints::message_text)
    }

    pub(crate) fn note(&mut self, event: Event) {
        self.record_state(event);
    }

    pub(crate) fn record(&mut self, event: Event) {
        self.record_action(event);
    }
}

impl Fleet {
    pub(crate) fn from_records(sequence: u64, records: impl IntoIterator<Item = Record>) -> Self {
        replay::load_fleet(sequence, records)
    }

    pub(crate) fn replay(&self, commits: Vec<Commit>) -> (Self, Changes) {
        replay::replay_commits(self, commits)
    }

    pub(crate) fn cluster_verdict(&self, key: &Key, cluster: &Cluster) -> Condition<ClusterState> {
        status::cluster::cluster_condition(self, key, cluster)
    }

    pub(crate) fn member(
        &self,
        identity: &joining::Identity,
        member_uid: Option<&str>,
    ) -> Result<&Cluster> {
        let cluster = auth::identity::authenticate(self, identity, member_uid);
        Ok(cluster.map_err(DecisionError::from)?)
    }

    pub(crate) fn is_unrecorded(&self, identity: &joining::Identity) -> bool {
        auth::identity::is_unrecorded(self, identity)
    }

    pub(crate) fn scrub(&self, cluster: &Key, text: &mut String) {
        assignment::redaction::redact_secrets(self, cluster, text);
    }

    pub(crate) fn wanted(&self, key: &AssignmentKey) -> Option<content::Wanted> {
        assignment::content::render_request(self, key)
    }

    pub(crate) fn recipe_for(&self, work: &Key, cluster: &Key) -> Option<Recipe> {
        assignment::recipe::latest_recipe(self, work, cluster)
    }

    pub(crate) fn recipes(&self, work: &Key) -> BTreeMap<Name, Option<Recipe>> {
        assignment::recipe::latest_recipes(self, work)
    }

    pub(crate) fn start_stopwatch(&self) -> Stopwatch {
        settle::timers::start_stopwatch(self)
    }

    pub(crate) fn is_cut_off(&self) -> bool {
        settle::timers::hears_no_agent(self)
    }

    pub(crate) fn due(&self, stopwatch: &Stopwatch) -> Vec<Key> {
        settle::timers::due_works(self, stopwatch)
    }
}

impl Draft {
    pub(crate) fn new(
        fleet: &Fleet,
        key: Key,
        labels: Labels,
        spec: WorkSpec,
        version: String,
    ) -> Result<Self> {
        Ok(Self::read(fleet, key, labels, spec, version)?)
    }

    pub(crate) fn acquaint(drafts: &mut [Self]) {
        work::moves::mark_possible_moves(drafts);
    }

    pub(crate) fn is_outrun(&self, fleet: &Fleet) -> bool {
        self.is_stale(fleet)
    }
}

impl Work {
    pub(crate) fn kept_revision(&self, key: &Key, number: u32) -> Result<&Revision> {
        Ok(work::revisions::kept_revision(key, self, number)?)
    }
}

impl Key {
    pub(crate) fn work_named(workspace: &str, name: &str) -> Result<Self, String> {
        Self::parse_work(workspace, name).map_err(|error| error.to_string())
    }

    pub(crate) fn host_named(workspace: &str, name: &str) -> Result<Self, String> {
        Self::parse_host(workspace, name).map_err(|error| error.to_string())
    }
}

impl Grant {
    pub(crate) fn join(grant: v1::JoinGrant) -> Result<Self, Invalid> {
        auth::tokens::read_join_grant(grant)
    }

    pub(crate) fn access(grant: v1::AccessGrant) -> Result<Self, Invalid> {
        auth::tokens::read_access_grant(grant)
    }
}

impl ClusterSettings {
    pub(crate) fn read(spec: v1::ClusterSpec) -> Result<Self, Invalid> {
        cluster::settings::read_settings(spec)
    }
}

#[cfg(test)]
impl super::tests::World {
    pub(crate) fn change<T>(
        &mut self,
        decide: impl FnOnce(&mut Tx) -> Result<T, DecisionError>,
    ) -> Result<T> {
        self.commit(decide)
    }
}
