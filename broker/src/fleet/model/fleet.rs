//! All records and their indexes, and the ways to look them up.

use std::{ops::Bound, sync::Arc};

use imbl::{OrdMap, OrdSet};
use towline_common::model::{
    bundle::Digest,
    clock::Time,
    names::{Labels, Name},
    selector,
    states::AssignmentState,
    token::TokenSecret,
};
use towline_fetch::Credentials;

use super::{
    assignment_state::{Connectivity, StateCounts, state_of},
    divisions::Divisions,
    error::{NotFound, Result},
    rollout_index::RolloutIndex,
};
use crate::fleet::records::{
    AgentStatus, Assignment, AssignmentKey, Authority, BrokerLease, Cluster, ClusterSecrets,
    Credential, Freeze, FreezeKey, Key, Notifier, Platform, RestoreHistory, Revocation, Source,
    Token, Work, Workspace, WorkspaceSecrets,
};

/// The broker's whole state at one sequence.
#[derive(Clone, Default)]
pub(crate) struct Fleet {
    /// Orders every change. It never falls behind the clock, so it also grows across a rewind of
    /// the store.
    pub(crate) sequence: u64,
    /// No event has a higher id.
    pub(crate) last_event: u64,
    pub(crate) authority: Arc<Authority>,
    pub(crate) workspaces: OrdMap<Name, Arc<Workspace>>,
    pub(crate) clusters: OrdMap<Key, Arc<Cluster>>,
    pub(crate) works: OrdMap<Key, Arc<Work>>,
    pub(crate) assignments: OrdMap<AssignmentKey, Arc<Assignment>>,
    pub(crate) tokens: OrdMap<String, Arc<Token>>,
    /// By identity.
    pub(crate) revocations: OrdMap<String, Arc<Revocation>>,
    /// By cluster.
    pub(crate) secrets: OrdMap<Key, Arc<ClusterSecrets>>,
    /// By workspace.
    pub(crate) workspace_secrets: OrdMap<Name, Arc<WorkspaceSecrets>>,
    pub(crate) sources: OrdMap<Key, Arc<Source>>,
    pub(crate) credentials: OrdMap<Key, Arc<Credential>>,
    pub(crate) notifiers: OrdMap<Key, Arc<Notifier>>,
    pub(crate) freezes: OrdMap<FreezeKey, Arc<Freeze>>,
    /// By id.
    pub(crate) brokers: OrdMap<String, Arc<BrokerLease>>,
    pub(crate) restores: Arc<RestoreHistory>,
    pub(crate) platforms: OrdMap<Digest, Arc<Platform>>,
    /// For each bundle that is stored as a delta, the whole one that it needs.
    pub(crate) bundle_bases: OrdMap<Digest, Digest>,

    // Derived from the records above, and kept in step by `Tx`.
    /// By Work.
    pub(super) state_counts: OrdMap<Key, StateCounts>,
    /// (Work, the name of a cluster that it is assigned to).
    pub(super) placed: OrdSet<(Key, Name)>,
    /// (Cluster, a workspace that it is shared with).
    pub(super) guests: OrdSet<(Key, Name)>,
    /// By the UID of the kube-system namespace.
    pub(in crate::fleet) members: OrdMap<String, Key>,
    pub(in crate::fleet) bundle_uses: OrdMap<Digest, u32>,
    pub(super) platform_uses: OrdMap<Digest, u32>,
    pub(in crate::fleet) rollout_index: RolloutIndex,
    pub(in crate::fleet) divisions: Divisions,
    /// Works on which time has a bearing: those with a rollout or a failover.
    pub(in crate::fleet) timed: OrdSet<Key>,
    /// By [`Work::is_scheduled`].
    pub(crate) scheduled: OrdSet<Key>,
    pub(crate) unrendered: OrdSet<AssignmentKey>,
    /// By [`Assignment::is_render_stalled`].
    pub(crate) stalled_renders: OrdSet<AssignmentKey>,
    pub(in crate::fleet) retained: OrdSet<AssignmentKey>,
    /// (Work, the name of a cluster on which it is arriving).
    pub(super) arrivals: OrdSet<(Key, Name)>,
    /// (Work, the name of a cluster from which a hold keeps some change to it).
    pub(in crate::fleet) withheld: OrdSet<(Key, Name)>,
    /// Those of them that wait for a window, by when it opens.
    pub(in crate::fleet) reviews: OrdSet<(Time, AssignmentKey)>,
}

impl Fleet {
    pub(crate) fn workspace(&self, name: &Name) -> Result<&Arc<Workspace>> {
        let found = self.workspaces.get(name);
        found.ok_or_else(|| NotFound::Workspace(name.clone()).into())
    }

    pub(crate) fn cluster(&self, key: &Key) -> Result<&Arc<Cluster>> {
        let found = self.clusters.get(key);
        found.ok_or_else(|| NotFound::Cluster(key.clone()).into())
    }

    pub(crate) fn source(&self, key: &Key) -> Result<&Arc<Source>> {
        let found = self.sources.get(key);
        found.ok_or_else(|| NotFound::Source(key.clone()).into())
    }

    /// The Works that a Source owns, also those that are being deleted.
    pub(crate) fn works_of_source<'a>(
        &'a self,
        source: &'a Key,
    ) -> impl Iterator<Item = (&'a Key, &'a Arc<Work>)> {
        within(&self.works, &source.workspace, Name::default())
            .filter(|(_, work)| work.source() == Some(&*source.name))
    }

    /// What the workspace's Sources and charts are fetched with.
    pub(crate) fn credentials_of(&self, workspace: &Name) -> Credentials {
        within(&self.credentials, workspace, Name::default())
            .map(|(_, credential)| towline_fetch::Credential::from(&credential.spec))
            .collect()
    }

    pub(crate) fn freezes_in<'a>(
        &'a self,
        workspace: &'a Name,
    ) -> impl Iterator<Item = (&'a FreezeKey, &'a Arc<Freeze>)> {
        self.freezes
            .range(FreezeKey::first(workspace, None)..)
            .take_while(move |(key, _)| key.workspace == *workspace)
    }

    /// The clusters from which a hold keeps some change to a Work.
    pub(crate) fn withheld_from<'a>(&'a self, work: &'a Key) -> impl Iterator<Item = &'a Name> {
        clusters_of(&self.withheld, work)
    }

    /// A Work that was deleted by force is still stored for its tombstones, but nobody sees it.
    pub(crate) fn work(&self, key: &Key) -> Result<&Arc<Work>> {
        let found = self.works.get(key).filter(|work| !work.is_hidden());
        found.ok_or_else(|| NotFound::Work(key.clone()).into())
    }

    /// A Work that is not being deleted.
    pub(crate) fn live_work(&self, key: &Key) -> Option<&Arc<Work>> {
        self.works.get(key).filter(|work| work.deletion.is_none())
    }

    /// Empty unless the last request that changed the Work was traced.
    pub(crate) fn traceparent_of(&self, work: &Key) -> &str {
        let work = self.works.get(work);
        work.and_then(|work| work.traceparent.as_deref())
            .unwrap_or_default()
    }

    pub(crate) fn has_charts_in(&self, workspace: &Name) -> bool {
        within(&self.works, workspace, Name::default()).any(|(_, work)| work.has_charts())
    }

    pub(crate) fn has_timed_works(&self) -> bool {
        !self.timed.is_empty()
    }

    pub(crate) fn uses_bundle(&self, digest: &Digest) -> bool {
        self.bundle_uses.contains_key(digest)
    }

    /// Hashes are compared, so the time that this takes says nothing of the secret.
    pub(crate) fn token(&self, secret: &TokenSecret) -> Option<&Token> {
        self.tokens
            .get(&secret.id())
            .filter(|token| token.hash == secret.hash())
            .map(|token| &**token)
    }

    /// The agent of a cluster, which a guest's record shares with the owner's.
    pub(crate) fn agent(&self, cluster: &Key) -> Option<&AgentStatus> {
        self.clusters.get(&cluster.host()).map(|host| &host.agent)
    }

    pub(crate) fn connectivity(&self, cluster: &Key) -> Connectivity {
        self.agent(cluster)
            .map_or(Connectivity::Silent, Connectivity::of)
    }

    /// None until the cluster's agent has sent facts.
    pub(crate) fn platform(&self, cluster: &Key) -> Option<&Platform> {
        let digest = self.agent(cluster)?.platform?;
        self.platforms.get(&digest).map(Arc::as_ref)
    }

    pub(crate) fn claims(&self, cluster: &Key) -> Option<&Labels> {
        self.agent(cluster).map(|agent| &*agent.claims)
    }

    /// The records of a cluster in the workspaces that it is shared with.
    pub(crate) fn guests_of(&self, host: &Key) -> impl Iterator<Item = Key> {
        let shares = self
            .guests
            .range((host.clone(), Name::default())..)
            .take_while(move |(key, _)| key == host);
        shares.map(|(host, workspace)| host.as_guest_in(workspace))
    }

    /// Every record that stands for one real cluster: the owner's, then the guests'.
    pub(crate) fn records_of(&self, host: &Key) -> Vec<Key> {
        std::iter::once(host.clone())
            .chain(self.guests_of(host))
            .collect()
    }

    /// The assignments of one cluster, as one workspace knows it.
    pub(crate) fn assignments_on<'a>(
        &'a self,
        cluster: &Key,
    ) -> impl Iterator<Item = (&'a AssignmentKey, &'a Arc<Assignment>)> {
        self.assignments
            .range(AssignmentKey::first_on(cluster)..)
            .take_while(move |(key, _)| key.cluster == *cluster)
    }

    /// For a caller that goes on to change them.
    pub(crate) fn copy_assignments_on(
        &self,
        cluster: &Key,
    ) -> Vec<(AssignmentKey, Arc<Assignment>)> {
        self.assignments_on(cluster)
            .map(|(key, assignment)| (key.clone(), assignment.clone()))
            .collect()
    }

    /// The assignments of one Work, on clusters that sort after `after`.
    pub(crate) fn assignments_of(
        &self,
        work: &Key,
        after: Name,
    ) -> impl Iterator<Item = (&AssignmentKey, &Arc<Assignment>)> {
        let placed = self
            .placed
            .range((Bound::Excluded((work.clone(), after)), Bound::Unbounded));
        let keys = placed
            .take_while(move |(key, _)| key == work)
            .map(|(work, cluster)| AssignmentKey::new(work, cluster));
        keys.filter_map(|key| self.assignments.get_key_value(&key))
    }

    /// All the assignments of one Work.
    pub(crate) fn work_assignments(
        &self,
        work: &Key,
    ) -> impl Iterator<Item = (&AssignmentKey, &Arc<Assignment>)> {
        self.assignments_of(work, Name::default())
    }

    pub(crate) fn assignment(&self, work: &Key, cluster: &Name) -> Option<&Arc<Assignment>> {
        self.assignments.get(&AssignmentKey::new(work, cluster))
    }

    pub(crate) fn assignment_state(
        &self,
        key: &AssignmentKey,
        assignment: &Assignment,
    ) -> AssignmentState {
        state_of(assignment, self.connectivity(&key.cluster))
    }

    pub(crate) fn state_counts(&self, work: &Key) -> StateCounts {
        self.state_counts.get(work).copied().unwrap_or_default()
    }

    /// Whether the cluster has the Work, or is waiting for it, and has not been told to let it go.
    pub(crate) fn holds(&self, work: &Key, cluster: &Name) -> bool {
        self.assignment(work, cluster)
            .is_some_and(|assignment| !assignment.is_leaving())
    }

    pub(crate) fn holders(&self, work: &Key) -> impl Iterator<Item = &Name> {
        let staying = self
            .assignments_of(work, Name::default())
            .filter(|(_, assignment)| !assignment.is_leaving());
        staying.map(|(key, _)| &key.cluster.name)
    }

    /// The clusters that a Work is moving to.
    pub(crate) fn arrivals_of<'a>(&'a self, work: &'a Key) -> impl Iterator<Item = &'a Name> {
        let assigned = clusters_of(&self.arrivals, work);
        let awaited = self.works.get(work).map(|work| &work.awaited);
        assigned.chain(awaited.into_iter().flatten())
    }

    /// Whether the cluster has the Work, or the scheduler may be about to give it that.
    pub(crate) fn may_get(&self, work: &Key, cluster: &Name) -> bool {
        let is_sought =
            || self.seeks_clusters(work) && self.selects(&self.works[work], &work.beside(cluster));
        self.holds(work, cluster) || is_sought()
    }

    /// By its name and its labels alone.
    pub(crate) fn selects(&self, work: &Work, cluster: &Key) -> bool {
        let placement = work.placement();
        let labels = self.clusters.get(cluster).map(|it| &it.meta.labels);
        let is_matched = |labels| {
            placement
                .selector
                .as_ref()
                .is_none_or(|it| selector::matches(it, labels))
        };
        (placement.clusters.is_empty() || work.names_cluster(&cluster.name))
            && labels.is_some_and(is_matched)
    }

    /// Whether a copy of the Work that is leaving must wait for others.
    pub(crate) fn is_moving(&self, work: &Key) -> bool {
        self.seeks_clusters(work) || self.arrivals_of(work).next().is_some()
    }

    /// Whether the scheduler may yet give the Work another cluster.
    pub(crate) fn seeks_clusters(&self, work: &Key) -> bool {
        self.works
            .get(work)
            .is_some_and(|it| it.schedule.seeks_clusters())
    }

    pub(crate) fn retained_on<'a>(
        &'a self,
        cluster: &'a Key,
    ) -> impl Iterator<Item = &'a AssignmentKey> {
        on_cluster(&self.retained, cluster)
    }

    pub(crate) fn unrendered_on<'a>(
        &'a self,
        cluster: &'a Key,
    ) -> impl Iterator<Item = &'a AssignmentKey> {
        on_cluster(&self.unrendered, cluster)
    }

    pub(crate) fn stalled_renders_on<'a>(
        &'a self,
        cluster: &'a Key,
    ) -> impl Iterator<Item = &'a AssignmentKey> {
        on_cluster(&self.stalled_renders, cluster)
    }
}

fn clusters_of<'a>(
    index: &'a OrdSet<(Key, Name)>,
    work: &'a Key,
) -> impl Iterator<Item = &'a Name> {
    index
        .range((work.clone(), Name::default())..)
        .take_while(move |(key, _)| key == work)
        .map(|(_, cluster)| cluster)
}

fn on_cluster<'a>(
    index: &'a OrdSet<AssignmentKey>,
    cluster: &'a Key,
) -> impl Iterator<Item = &'a AssignmentKey> {
    index
        .range(AssignmentKey::first_on(cluster)..)
        .take_while(move |key| key.cluster == *cluster)
}

/// The entries of one workspace that sort after `after`.
pub(crate) fn within<'a, V>(
    table: &'a OrdMap<Key, V>,
    workspace: &'a Name,
    after: Name,
) -> impl Iterator<Item = (&'a Key, &'a V)> {
    let start = Bound::Excluded(Key {
        workspace: workspace.clone(),
        name: after,
    });
    table
        .range((start, Bound::Unbounded))
        .take_while(move |(key, _)| key.workspace == *workspace)
}
