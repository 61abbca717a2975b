//! Waits for Works and clusters to reach a goal, saying meanwhile what stands in the way.

mod goals;
mod obstacles;

use std::{cell::RefCell, collections::BTreeMap, convert::Infallible, time::Duration};

use futures::future::try_join_all;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use towline_proto::v1;

use self::goals::GoalState;
pub(crate) use self::goals::{Awaited, ClusterGoal, Skipped, WorkGoal, why_ended};
use crate::{
    client::Client,
    error::{Error, Result},
    terminal::{self, Progress},
    watch::{Change, Changes},
};

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// What the explanation may add to a timeout.
const EXPLAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// After the broker was away, every cluster is silent until it has dialled again. That is not being
/// offline.
const AGENT_REDIAL_GRACE: Duration = Duration::from_secs(30);
const WORKS_SHOWN: usize = 5;

/// Names a Work or a cluster to wait for.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) workspace: String,
    pub(crate) name: String,
}

/// A goal that is not met yet, and the last that was heard of its resource.
struct PendingGoal<G> {
    goal: G,
    summary: String,
    details: Vec<String>,
    holds: Vec<v1::Hold>,
}

/// What the watches and the display of progress share during one wait.
struct Waiter<'a, R: Awaited> {
    client: &'a Client,
    pending: RefCell<BTreeMap<Key, PendingGoal<R::Goal>>>,
}

/// Ends when every goal is met, when one never can be, or at the limit.
pub(crate) async fn wait_for<R: Awaited>(
    client: &Client,
    goals: impl IntoIterator<Item = (Key, R::Goal)>,
    limit: Duration,
) -> Result<()> {
    wait_for_resources::<R>(client, goals, limit).await?;
    Ok(())
}

/// As [`wait_for`], and gives the resources as they were when they met their goals.
pub(crate) async fn wait_for_resources<R: Awaited>(
    client: &Client,
    goals: impl IntoIterator<Item = (Key, R::Goal)>,
    limit: Duration,
) -> Result<Vec<R>> {
    let pending_goal = |goal| PendingGoal {
        goal,
        summary: "no word from the broker".into(),
        details: Vec::new(),
        holds: Vec::new(),
    };
    let pending = goals
        .into_iter()
        .map(|(key, goal)| (key, pending_goal(goal)));
    let waiter = Waiter::<R> {
        client,
        pending: RefCell::new(pending.collect()),
    };
    let mut workspaces: Vec<_> = waiter
        .pending
        .borrow()
        .keys()
        .map(|key| key.workspace.clone())
        .collect();
    workspaces.dedup();
    let watches = try_join_all(workspaces.iter().map(|workspace| waiter.watch(workspace)));
    tokio::select! {
        met = watches => Ok(met?.concat()),
        never = waiter.show_progress() => match never {},
        () = sleep(limit) => {
            let lines = waiter.describe().await.join("\n");
            Err(Error::Failed(format!("timed out after {limit:?}\n{lines}")))
        }
    }
}

impl<R: Awaited> Waiter<'_, R> {
    fn names(&self, workspace: &str) -> Vec<String> {
        self.pending
            .borrow()
            .keys()
            .filter(|key| key.workspace == workspace)
            .map(|key| key.name.clone())
            .collect()
    }

    /// One stream serves a whole workspace, because a connection has only so many.
    async fn watch(&self, workspace: &str) -> Result<Vec<R>> {
        let mut unseen = self.names(workspace);
        let mut left = unseen.len();
        let only = if let [name] = &unseen[..] {
            name.as_str()
        } else {
            ""
        };
        let mut changes = Changes::<R>::new(self.client, workspace.into(), only, "");
        let grace_ends_at = |changes: &Changes<R>| {
            changes
                .last_failure()
                .map(|failure| failure + AGENT_REDIAL_GRACE)
        };
        // `to_recheck` holds those to judge again once agents have had the time to dial.
        let mut met = Vec::new();
        let mut to_recheck = BTreeMap::new();
        while left > 0 {
            let change = match grace_ends_at(&changes).filter(|_| !to_recheck.is_empty()) {
                Some(time) => match timeout_at(time, changes.next()).await {
                    Ok(change) => Some(change?),
                    Err(_elapsed) => None,
                },
                None => Some(changes.next().await?),
            };
            let updates = match change {
                Some(Change::Present(resource)) => {
                    vec![(resource.name().to_owned(), Some(resource))]
                }
                Some(Change::Gone(name)) => vec![(name, None)],
                Some(Change::Synced) => unseen.drain(..).map(|name| (name, None)).collect(),
                None => std::mem::take(&mut to_recheck).into_iter().collect(),
            };
            for (name, current) in updates {
                unseen.retain(|other| *other != name);
                to_recheck.remove(&name);
                let key = Key {
                    workspace: workspace.to_owned(),
                    name,
                };
                match self.evaluate(&key, current.as_ref()) {
                    GoalState::MetExceptOffline
                        if grace_ends_at(&changes).is_some_and(|time| Instant::now() < time) =>
                    {
                        to_recheck.insert(key.name, current);
                    }
                    GoalState::Met | GoalState::MetExceptOffline => {
                        self.pending.borrow_mut().remove(&key);
                        met.extend(current);
                        left -= 1;
                    }
                    GoalState::NotYet => {}
                    GoalState::Impossible(why) => {
                        let lines = self
                            .section(&key, format!("{} {why}", R::qualify(&key.name)))
                            .await;
                        return Err(Error::Failed(lines.join("\n")));
                    }
                }
            }
        }
        Ok(met)
    }

    fn evaluate(&self, key: &Key, current: Option<&R>) -> GoalState {
        let mut all = self.pending.borrow_mut();
        let Some(pending) = all.get_mut(key) else {
            return GoalState::NotYet;
        };
        pending.summary = current.map_or("not found".into(), R::summary);
        pending.details = current.map(R::details).unwrap_or_default();
        pending.holds = current.map(R::holds).unwrap_or_default().into();
        R::evaluate(current, &pending.goal)
    }

    async fn show_progress(&self) -> Infallible {
        let progress = Progress::new();
        sleep(REFRESH_INTERVAL / 4).await;
        loop {
            progress.show(self.describe().await);
            sleep(REFRESH_INTERVAL).await;
        }
    }

    async fn describe(&self) -> Vec<String> {
        let heading = |(key, pending): (&Key, &PendingGoal<R::Goal>)| {
            (
                key.clone(),
                format!("waiting for {}: {}", R::qualify(&key.name), pending.summary),
            )
        };
        let shown: Vec<_> = self
            .pending
            .borrow()
            .iter()
            .take(WORKS_SHOWN)
            .map(heading)
            .collect();
        let more = self.pending.borrow().len() - shown.len();
        let sections = shown
            .into_iter()
            .map(async |(key, heading)| self.section(&key, heading).await);
        let mut lines = futures::future::join_all(sections).await.concat();
        if more > 0 {
            lines.push(format!("and for {more} more"));
        }
        lines
    }

    async fn section(&self, key: &Key, heading: String) -> Vec<String> {
        let heard = |pending: &PendingGoal<_>| (pending.details.clone(), pending.holds.clone());
        let (details, holds) = self
            .pending
            .borrow()
            .get(key)
            .map(heard)
            .unwrap_or_default();
        let page = self.unhealthy_assignments(key).await;
        let below = details
            .into_iter()
            .chain(obstacles::lines(page, &holds))
            .map(|line| format!("  {line}"));
        [heading]
            .into_iter()
            .chain(below)
            .map(|line| terminal::clean(&line))
            .collect()
    }

    /// The first page. It only adds detail, so a failure to list is no error.
    async fn unhealthy_assignments(&self, key: &Key) -> v1::ListAssignmentsResponse {
        let request = v1::ListAssignmentsRequest {
            workspace: key.workspace.clone(),
            unhealthy_only: true,
            omit_objects: true,
            ..R::assignments(&key.name)
        };
        let listing = self
            .client
            .call(async |api| api.works().list_assignments(request).await);
        match timeout(EXPLAIN_TIMEOUT, listing).await {
            Ok(Ok(page)) => page,
            _ => v1::ListAssignmentsResponse::default(),
        }
    }
}
