//! Finds out what `fleet::schedule` must know, and stores its plans.
//!
//! `demands` renders a revision for a cluster, `estimates` asks agents, `inquiry` gathers what one plan
//! needs, and on the leader `task` looks at each Work when `agenda` says so.

mod agenda;
mod demands;
mod estimates;
mod inquiry;
mod task;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::sleep;
use towline_common::{
    model::{bundle::PackedBundle, clock::Time, names::Name},
    runtime::server::{CounterBy, Monitor},
};
use towline_proto::v1::ClusterShare;

use self::{demands::Demands, estimates::Estimates, inquiry::Inquiry};
use crate::{
    agents::queries::Queries,
    content::{ContentError, ContentMaker, Purpose},
    fleet::{
        Fleet, Tx,
        model::error::DecisionError,
        records::Key,
        schedule::{
            self, Knowledge, Ledger, Needs, Plan, Scope, Situation, Stale, carry_out,
            cluster_share, shown_clusters,
        },
    },
    state::{Intent, State, StateError},
    store::bundles::Bundles,
};

/// For the plans that have outdated an estimate to be stored, so that the next one allows for them.
const ASK_AGAIN_DELAY: Duration = Duration::from_millis(5);

pub(crate) struct Scheduler {
    state: State,
    bundles: Arc<Bundles>,
    demands: Arc<Demands>,
    estimates: Arc<Estimates>,
    ledger: Mutex<Ledger>,
    /// How many plans in the making started at each sequence.
    planning: Mutex<BTreeMap<u64, usize>>,
    id: u64,
    outcomes: CounterBy,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ScheduleError {
    #[error(transparent)]
    Content(#[from] ContentError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error("the Work or its clusters changed meanwhile; try again")]
    Stale,
}

/// A plan, and what it rests on. Until it is dropped or stored, no other plan gets its room.
pub(crate) struct Proposal<'a> {
    pub(crate) plan: Plan,
    pub(crate) knowledge: Knowledge,
    ledger: &'a Mutex<Ledger>,
    entry: Option<u64>,
    stored_at: Option<u64>,
}

impl Drop for Proposal<'_> {
    fn drop(&mut self) {
        if let Some(entry) = self.entry {
            self.ledger.lock().settle(entry, self.stored_at);
        }
    }
}

/// Keeps the ledger's entries from a sequence on, while estimates that lack them may be in use.
struct Planning<'a>(&'a Scheduler, u64);

impl Drop for Planning<'_> {
    fn drop(&mut self) {
        let Self(scheduler, sequence) = *self;
        let mut planning = scheduler.planning.lock();
        match planning.get_mut(&sequence) {
            Some(plans @ 2..) => *plans -= 1,
            _ => drop(planning.remove(&sequence)),
        }
        let oldest = planning
            .keys()
            .next()
            .copied()
            .unwrap_or_else(|| scheduler.state.fleet().sequence);
        if oldest > sequence {
            scheduler.ledger.lock().forget_through(oldest);
        }
    }
}

/// How a plan is to be made.
#[derive(Clone, Copy, Default)]
pub(crate) struct Terms<'a> {
    /// It will not be stored, and takes no room.
    pub(crate) is_preview: bool,
    /// Content that is not in the store.
    pub(crate) unstored: Option<&'a PackedBundle>,
}

impl Scheduler {
    pub(crate) fn new(
        state: State,
        bundles: Arc<Bundles>,
        maker: Arc<ContentMaker>,
        queries: Arc<Queries>,
        monitor: &Monitor,
    ) -> Self {
        let demands = Arc::new(Demands::new(maker, bundles.clone()));
        let help = "Plans for Works that are placed by capacity, by outcome";
        let outcomes = monitor.metric("scheduling_attempts", help, CounterBy::default());
        // A series that starts at zero shows its first increase.
        for outcome in ["changed", "unchanged", "stale", "failed"] {
            drop(outcomes.get_or_create(&[("outcome", outcome)]));
        }
        Self {
            estimates: Arc::new(Estimates::new(state.clone(), queries, demands.clone())),
            outcomes,
            ledger: Mutex::default(),
            planning: Mutex::default(),
            id: fastrand::u64(..1 << 53),
            state,
            bundles,
            demands,
        }
    }

    /// None if there is no such Work.
    pub(crate) fn situation<'a>(
        &self,
        fleet: &'a Fleet,
        key: &'a Key,
        scope: Scope,
    ) -> Option<Situation<'a>> {
        let stopwatch = self.state.stopwatch().lock().clone();
        Some(Situation::new(
            fleet,
            key,
            fleet.live_work(key)?,
            scope,
            Time::now(),
            stopwatch,
        ))
    }

    fn inquiry<'a>(
        &'a self,
        situation: &'a Situation<'a>,
        terms: Terms<'a>,
        purpose: Purpose,
    ) -> Inquiry<'a> {
        Inquiry {
            state: &self.state,
            demands: &self.demands,
            estimates: &self.estimates,
            bundles: &self.bundles,
            situation,
            unstored: terms.unstored,
            purpose,
        }
    }

    pub(crate) async fn propose(
        &self,
        situation: &Situation<'_>,
        terms: Terms<'_>,
    ) -> Result<Proposal<'_>, ContentError> {
        let _planning = {
            let mut planning = self.planning.lock();
            let sequence = self.state.fleet().sequence;
            *planning.entry(sequence).or_default() += 1;
            Planning(self, sequence)
        };
        let inquiry = self.inquiry(situation, terms, Purpose::Preview);
        let mut knowledge = Knowledge::default();
        loop {
            let (needs, is_outdated) = {
                let mut ledger = self.ledger.lock();
                let is_outdated = !terms.is_preview && ledger.discount(situation, &mut knowledge);
                match schedule::plan(situation, &knowledge) {
                    Ok(plan) => {
                        let takes_room = !terms.is_preview && !plan.is_idle;
                        let entry = takes_room.then(|| ledger.enter(situation, &knowledge, &plan));
                        return Ok(Proposal {
                            plan,
                            knowledge,
                            ledger: &self.ledger,
                            entry,
                            stored_at: None,
                        });
                    }
                    Err(needs) => (needs, is_outdated),
                }
            };
            if is_outdated {
                sleep(ASK_AGAIN_DELAY).await;
            }
            inquiry.find_out(needs, &mut knowledge).await?;
        }
    }

    /// `then` runs in the same commit.
    pub(crate) async fn store<T: Send + 'static>(
        &self,
        proposal: &mut Proposal<'_>,
        intent: Intent,
        then: impl FnOnce(&mut Tx, &Plan) -> Result<T, DecisionError> + Send + 'static,
    ) -> Result<T, ScheduleError> {
        let plan = proposal.plan.clone();
        let id = self.id;
        let written = self
            .state
            .write(intent, move |tx| match carry_out(tx, &plan, id) {
                Ok(()) => Ok(Some((tx.sequence, then(tx, &plan)?))),
                Err(Stale) => Ok(None),
            });
        let (sequence, outcome) = written.await?.ok_or(ScheduleError::Stale)?;
        proposal.stored_at = Some(sequence);
        Ok(outcome)
    }

    /// The fleet as it would be once the scheduler had looked at a Work.
    pub(crate) async fn foresee(
        &self,
        fleet: &Fleet,
        key: &Key,
        unstored: &PackedBundle,
    ) -> Result<Fleet, ContentError> {
        let mut tx = Tx::begin(fleet, Time::now(), "");
        if let Some(situation) = self
            .situation(fleet, key, Scope::Whole)
            .filter(|it| it.work.is_scheduled())
        {
            let proposal = self
                .propose(
                    &situation,
                    Terms {
                        is_preview: true,
                        unstored: Some(unstored),
                    },
                )
                .await?;
            // A stale plan leaves the Work as it is, which is then shown as still to be scheduled.
            carry_out(&mut tx, &proposal.plan, self.id).ok();
        }
        Ok(Fleet::clone(&tx))
    }

    /// Asks the clusters of a Work, or only `cluster`, how much room they have now. Empty for a Work whose
    /// clusters all get the same, whatever their room.
    pub(crate) async fn shares(
        &self,
        survey: Survey<'_>,
    ) -> Result<Vec<ClusterShare>, ContentError> {
        let after = self.situation(survey.after, survey.key, Scope::Whole);
        let Some(after) = after.filter(|it| it.work.is_scheduled() || it.work.divides_replicas())
        else {
            return Ok(Vec::new());
        };
        let before = self.situation(survey.before, survey.key, Scope::Whole);
        let shown = survey.cluster.map_or_else(
            || shown_clusters(&after, before.as_ref()),
            |name| vec![name],
        );
        let needs = Needs {
            estimates: shown.iter().cloned().collect(),
            ..Needs::default()
        };
        let terms = Terms {
            is_preview: true,
            unstored: survey.unstored,
        };
        let mut knowledge = Knowledge::default();
        self.inquiry(&after, terms, survey.purpose)
            .find_out(needs, &mut knowledge)
            .await?;
        Ok(shown
            .iter()
            .map(|name| cluster_share(&after, before.as_ref(), &knowledge, name))
            .collect())
    }
}

/// What [`Scheduler::shares`] is to show.
pub(crate) struct Survey<'a> {
    pub(crate) key: &'a Key,
    pub(crate) before: &'a Fleet,
    pub(crate) after: &'a Fleet,
    pub(crate) cluster: Option<Name>,
    pub(crate) unstored: Option<&'a PackedBundle>,
    pub(crate) purpose: Purpose,
}
