//! A fleet for tests to act on, with a clock that they set and agents that say what they are told
//! to.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use towline_common::model::{
    bundle::Digest,
    clock::Time,
    manifest::ObjectId,
    names::Name,
    selector,
    states::{AssignmentState, Capability, HELD, WorkState},
    token::TokenSecret,
};
use towline_proto::v1::{self, Placement, Policy, WorkSpec};

use crate::{
    api::{error::ApiError, views::assignments::assignment_view},
    fleet::{
        assignment::{
            directive::directive,
            render_request::{RenderRequest, awaited_revision},
        },
        auth::{
            identity::Identity,
            joining::{Admission, JoinRequest, admission_of, register_cluster},
            tokens::{create_token, read_join_grant},
            workspaces::create_workspace,
        },
        cluster::apply::label_clusters,
        due::{
            finish::finish_tx,
            holds::{end_due_holds, has_due_holds},
            timers::{due_works, hears_no_agent, run_due, start_stopwatch},
        },
        model::{
            changes::{Changes, RecordKey},
            error::Result,
            fleet::Fleet,
            held_work::HeldWork,
            replay::{Commit, Record, replay_commits},
            stopwatch::Stopwatch,
            tx::Tx,
        },
        records::{Assignment, AssignmentKey, DeleteRequest, Desired, Key, RenderState},
        recovery::gaps::record_gap,
        session::{
            brokers::start_alone,
            lifecycle::{Hello, close_session, open_session},
            report::record_update,
            update::{ReportedStatus, StatusUpdate, WorkUpdate},
        },
        status::work::work_condition,
        work::{
            apply::apply_works,
            delete::delete_work,
            draft::{Draft, Origin, ReplacedRevision},
            moves::mark_possible_moves,
            rendered::{Content, Rendered, record_rendered},
        },
    },
    hints::message_text,
};

pub(crate) fn key(name: &str) -> Key {
    Key {
        workspace: Name::label("default").unwrap(),
        name: Name::subdomain(name).unwrap(),
    }
}

/// Objects are ConfigMaps, by name.
pub(super) fn spec(selector: &str, objects: &[&str]) -> WorkSpec {
    let manifest =
        |name| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}");
    WorkSpec {
        manifests: objects.iter().map(manifest).collect(),
        placement: Some(Placement {
            selector: selector::parse(selector).ok(),
            ..Placement::default()
        }),
        ..WorkSpec::default()
    }
}

/// A fleet, and the changes that made it.
#[derive(Default)]
pub(crate) struct World {
    pub(crate) fleet: Fleet,
    pub(crate) changes: Changes,
    /// By cluster: its identity, and the number of its latest session.
    pub(super) agents: BTreeMap<String, (Identity, u64)>,
    pub(super) now: Time,
    pub(super) stopwatch: Stopwatch,
    /// By cluster: what its next hello says, if not that it holds what it has answered.
    pub(super) held: BTreeMap<String, HashMap<Key, HeldWork>>,
    /// Another broker, which only replays each commit.
    pub(super) follower: Fleet,
}

impl World {
    pub(crate) fn with_clusters(names: &[&str]) -> Self {
        let mut world = Self::default();
        world
            .commit(|tx| create_workspace(tx, &key("a").workspace, [7; 16]))
            .unwrap();
        for name in names {
            world.join(name);
        }
        world
    }

    /// Runs one transaction. A refusal comes back as a caller of the API would get it.
    pub(crate) fn commit<T>(
        &mut self,
        decide: impl FnOnce(&mut Tx) -> Result<T>,
    ) -> Result<T, ApiError> {
        let mut tx = Tx::begin(&self.fleet, self.now, "tester");
        tx.stopwatch = self.stopwatch.clone();
        let outcome = decide(&mut tx)?;
        let (fleet, changes) = finish_tx(tx, message_text);
        let records = changes
            .records
            .iter()
            .map(|key| copy(&fleet, key))
            .collect();
        let commit = Commit {
            sequence: fleet.sequence,
            last_event: None,
            records,
        };
        (self.follower, _) = replay_commits(&self.follower, vec![commit]);
        self.fleet = fleet;
        self.changes.absorb(changes);
        Ok(outcome)
    }

    pub(super) fn ask_to_join(
        &mut self,
        name: &str,
        member_uid: &str,
        grant: v1::JoinGrant,
    ) -> JoinRequest {
        let secret = TokenSecret::generate();
        let grant = read_join_grant(grant).unwrap();
        self.commit(|tx| {
            create_token(
                tx,
                &key(name).workspace,
                &secret,
                grant,
                Duration::from_secs(9),
            )
        })
        .unwrap();
        let request = JoinRequest {
            secret,
            name: name.into(),
            member_uid: member_uid.into(),
            key: name.into(),
        };
        self.commit(|tx| register_cluster(tx, &request)).unwrap();
        request
    }

    pub(super) fn join(&mut self, name: &str) {
        let request = self.ask_to_join(name, name, v1::JoinGrant::default());
        let Ok(Some(Admission::Admitted { cluster, identity })) =
            admission_of(&self.fleet, &request)
        else {
            panic!("{name} was not admitted")
        };
        self.agents.insert(
            name.into(),
            (
                Identity {
                    cluster,
                    id: identity,
                    generation: 1,
                },
                0,
            ),
        );
        self.connect(name);
        // The first key and the spent token are no way back in.
        assert!(matches!(
            self.commit(|tx| register_cluster(tx, &request)),
            Err(ApiError::Unauthenticated(_))
        ));
    }

    pub(super) fn connect(&mut self, name: &str) -> u64 {
        let identity = self.agents[name].0.clone();
        let capabilities = Capability::ALL.iter().copied().collect();
        let hello = Hello {
            freezes: Vec::new(),
            member_uid: name.into(),
            agent_version: String::new(),
            capabilities,
            certificate_expiry: Time(9),
            broker: String::new(),
        };
        let held = self
            .held
            .get(name)
            .cloned()
            .unwrap_or_else(|| self.answered(name));
        let session = self
            .commit(|tx| open_session(tx, &identity, hello, &held))
            .unwrap();
        self.commit(|tx| {
            record_update(
                tx,
                &identity,
                session,
                StatusUpdate {
                    caught_up: true,
                    ..StatusUpdate::default()
                },
            )
        })
        .unwrap();
        self.agents.insert(name.into(), (identity, session));
        session
    }

    fn answered(&self, name: &str) -> HashMap<Key, HeldWork> {
        let held = |(at, assignment): (&AssignmentKey, &Arc<Assignment>)| {
            let sequence = assignment.report.as_ref()?.sequence;
            let digest = assignment
                .answer()
                .map_or(Some(Digest::of(b"earlier")), |_| assignment.digest());
            Some((
                at.work_key(),
                HeldWork {
                    sequence,
                    revision: assignment.revision().unwrap_or_default(),
                    digest,
                },
            ))
        };
        self.fleet
            .assignments_on(&key(name))
            .filter_map(held)
            .collect()
    }

    pub(super) fn disconnect(&mut self, name: &str, session: u64) {
        self.run(|tx| close_session(tx, &key(name), session, tx.now));
    }

    pub(crate) fn apply(
        &mut self,
        name: &str,
        selector: &str,
        objects: &[&str],
        deletion: &str,
        confirm: bool,
    ) -> Result<(), ApiError> {
        let policy = Some(Policy {
            deletion: deletion.into(),
            ..Policy::default()
        });
        self.apply_spec(
            name,
            WorkSpec {
                policy,
                ..spec(selector, objects)
            },
            confirm,
        )
    }

    pub(super) fn apply_spec(
        &mut self,
        name: &str,
        spec: WorkSpec,
        confirm: bool,
    ) -> Result<(), ApiError> {
        self.apply_all([(name, spec)], confirm)
    }

    pub(super) fn apply_all<const N: usize>(
        &mut self,
        specs: [(&str, WorkSpec); N],
        confirm: bool,
    ) -> Result<(), ApiError> {
        let draft = |(name, spec)| {
            Draft::read(
                &self.fleet,
                key(name),
                Default::default(),
                spec,
                String::new(),
            )
        };
        let drafts = specs.into_iter().map(draft).collect::<Result<Vec<_>>>()?;
        self.apply_drafts(drafts, confirm)
    }

    pub(super) fn content(&self, digest: Digest) -> WorkSpec {
        self.changes.bundles[&digest]
            .as_ref()
            .unwrap()
            .unpack()
            .unwrap()
            .spec
            .unwrap()
    }

    /// Returns the revision that it went back to, if there is one.
    pub(super) fn undo(&mut self, name: &str, urgent: bool) -> Option<u32> {
        let work = self.fleet.works[&key(name)].clone();
        let target = work.undo_target()?;
        let spec = work.spec_with(self.content(target.digest));
        let mut draft = Draft::read(
            &self.fleet,
            key(name),
            Default::default(),
            spec,
            String::new(),
        )
        .unwrap();
        draft.origin = Origin::Undo {
            revision: target.number,
            urgent,
        };
        self.apply_drafts(vec![draft], true).unwrap();
        Some(target.number)
    }

    fn apply_drafts(&mut self, mut drafts: Vec<Draft>, confirm: bool) -> Result<(), ApiError> {
        mark_possible_moves(&mut drafts);
        for draft in &mut drafts {
            draft.replaced = draft.needs_objects_of(&self.fleet).map(|digest| {
                let spec = self.content(digest);
                let id = |text: &String| {
                    ObjectId::of(
                        &serde_json::from_str(text).unwrap(),
                        &spec.default_namespace,
                    )
                    .unwrap()
                };
                ReplacedRevision {
                    digest,
                    objects: spec.manifests.iter().map(id).collect(),
                }
            });
        }
        self.commit(|tx| apply_works(tx, &drafts, confirm.into()))
            .map(drop)
    }

    pub(super) fn label(&mut self, name: &str, value: &str, confirm: bool) -> Result<(), ApiError> {
        let request = v1::LabelClusterRequest {
            set: [("env".into(), value.into())].into(),
            confirm,
            ..Default::default()
        };
        self.commit(|tx| label_clusters(tx, &[key(name)], request))
    }

    /// The cluster answers its latest directive for the Work, if it has one.
    pub(crate) fn answer(&mut self, cluster: &str, work: &str, state: AssignmentState) {
        self.answer_because(cluster, work, state, "");
    }

    pub(super) fn answer_because(
        &mut self,
        cluster: &str,
        work: &str,
        state: AssignmentState,
        reason: &str,
    ) {
        let status = v1::AssignmentStatus {
            reason: reason.into(),
            ..Default::default()
        };
        self.answer_with(cluster, work, state, status);
    }

    pub(super) fn answer_with(
        &mut self,
        cluster: &str,
        work: &str,
        state: AssignmentState,
        status: v1::AssignmentStatus,
    ) {
        let at = AssignmentKey::new(&key(work), &key(cluster).name);
        let Some(assignment) = self.fleet.assignments.get(&at) else {
            return;
        };
        let removed = matches!(assignment.desired, Desired::Remove { .. }) && status.reason != HELD;
        let digest = assignment.digest().map(|digest| digest.to_string());
        let status = v1::AssignmentStatus {
            state: state.to_string(),
            revision: assignment.desired.revision().unwrap_or_default(),
            digest: digest.unwrap_or_default(),
            ..status
        };
        let update = WorkUpdate {
            work: key(work),
            sequence: assignment.sequence,
            state,
            status: ReportedStatus::new(&self.fleet, &key(cluster), status),
            removed,
        };
        let (identity, session) = self.agents[cluster].clone();
        self.commit(|tx| {
            record_update(
                tx,
                &identity,
                session,
                StatusUpdate {
                    works: vec![update],
                    ..StatusUpdate::default()
                },
            )
        })
        .unwrap();
    }

    pub(super) fn tick(&mut self, time: Duration) {
        self.now = self.now + time;
        if hears_no_agent(&self.fleet) {
            self.stopwatch.interrupt();
        } else {
            self.stopwatch.advance(Duration::ZERO, self.fleet.sequence);
            self.stopwatch.advance(time, self.fleet.sequence);
        }
        while has_due_holds(&self.fleet, self.now) {
            self.run(end_due_holds);
        }
        let due = due_works(&self.fleet, &self.stopwatch);
        self.run(|tx| run_due(tx, &due));
        assert!(
            due_works(&self.fleet, &self.stopwatch).is_empty(),
            "a tick does all that is due"
        );
    }

    /// Time passes in which the broker can record nothing.
    pub(super) fn outage(&mut self, time: Duration) {
        self.now = self.now + time;
        self.stopwatch.interrupt();
    }

    /// Commits a decision that cannot be refused.
    pub(super) fn run(&mut self, decide: impl FnOnce(&mut Tx)) {
        let decide = |tx: &mut Tx| {
            decide(tx);
            Ok(())
        };
        self.commit(decide).unwrap();
    }

    pub(super) fn restart(&mut self) {
        self.run(|tx| {
            record_gap(tx);
            start_alone(tx, tx.now);
        });
        self.stopwatch = start_stopwatch(&self.fleet);
    }

    /// Does what the broker's renderer would.
    pub(super) fn render(&mut self) {
        for key in &self.fleet.unrendered.clone() {
            let Some((revision, inputs)) = awaited_revision(&self.fleet, key) else {
                continue;
            };
            let request = RenderRequest::of(&self.fleet, key, revision);
            let packed = self.changes.bundles[&request.bundle].as_ref();
            let template = packed.unwrap().unpack().unwrap();
            let plain = crate::render::PlainObjects::of(template.spec.as_ref().unwrap());
            let bundle = request
                .recipe
                .map(|it| it.render_bundle(&template, None, &plain));
            let outcome = match bundle.transpose() {
                Ok(bundle) => Ok(Content {
                    bundle,
                    ..Content::default()
                }),
                Err(problem) => Err(RenderState::Failed(problem.to_string())),
            };
            let at = key.clone();
            self.run(|tx| {
                record_rendered(
                    tx,
                    &[Rendered {
                        at,
                        inputs,
                        outcome,
                    }],
                )
            });
        }
    }

    pub(super) fn state(&self, work: &str) -> WorkState {
        work_condition(
            &self.fleet,
            &key(work),
            self.fleet.work(&key(work)).unwrap(),
        )
        .state
    }

    pub(super) fn assignment(&self, cluster: &str, work: &str) -> v1::Assignment {
        let at = AssignmentKey::new(&key(work), &key(cluster).name);
        assignment_view(&self.fleet, &at, &self.fleet.assignments[&at])
    }

    pub(super) fn delete(&mut self, work: &str) {
        let request = DeleteRequest {
            keep_resources: false,
            forced: false,
        };
        self.commit(|tx| delete_work(tx, &key(work), request, ""))
            .unwrap();
    }

    pub(super) fn directive(&self, cluster: &str, work: &str) -> v1::Directive {
        directive(
            &self.fleet,
            &AssignmentKey::new(&key(work), &key(cluster).name),
        )
        .unwrap()
    }
}

/// A record as the store would give it back.
fn copy(fleet: &Fleet, key: &RecordKey) -> Record {
    fn stored<T: serde::de::DeserializeOwned>(record: impl serde::Serialize) -> T {
        serde_json::from_str(&serde_json::to_string(&record).unwrap()).unwrap()
    }
    match key.clone() {
        RecordKey::Assignment(key) => {
            Record::Assignment(key.clone(), stored(fleet.assignments.get(&key)))
        }
        RecordKey::Authority => Record::Authority(stored(&fleet.authority)),
        RecordKey::Broker(id) => Record::Broker(id.clone(), stored(fleet.brokers.get(&id))),
        RecordKey::BundleBase(digest) => {
            Record::BundleBase(digest, stored(fleet.bundle_bases.get(&digest)))
        }
        RecordKey::Platform(digest) => {
            Record::Platform(digest, stored(fleet.platforms.get(&digest)))
        }
        RecordKey::Cluster(key) => Record::Cluster(key.clone(), stored(fleet.clusters.get(&key))),
        RecordKey::Freeze(key) => Record::Freeze(key.clone(), stored(fleet.freezes.get(&key))),
        RecordKey::Notifier(key) => {
            Record::Notifier(key.clone(), stored(fleet.notifiers.get(&key)))
        }
        RecordKey::RestoreHistory => Record::RestoreHistory(stored(&fleet.restores)),
        RecordKey::Revocation(id) => {
            Record::Revocation(id.clone(), stored(fleet.revocations.get(&id)))
        }
        RecordKey::Token(id) => Record::Token(id.clone(), stored(fleet.tokens.get(&id))),
        RecordKey::Secrets(key) => Record::Secrets(key.clone(), stored(fleet.secrets.get(&key))),
        RecordKey::Source(key) => Record::Source(key.clone(), stored(fleet.sources.get(&key))),
        RecordKey::Credential(key) => {
            Record::Credential(key.clone(), stored(fleet.credentials.get(&key)))
        }
        RecordKey::WorkspaceSecrets(name) => {
            Record::WorkspaceSecrets(name.clone(), stored(fleet.workspace_secrets.get(&name)))
        }
        RecordKey::Work(key) => Record::Work(key.clone(), stored(fleet.works.get(&key))),
        RecordKey::Workspace(name) => {
            Record::Workspace(name.clone(), stored(fleet.workspaces.get(&name)))
        }
    }
}
