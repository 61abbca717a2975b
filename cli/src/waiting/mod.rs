//! Waits for Works and clusters to reach a goal, saying meanwhile what stands in the way.

mod goals;

use std::{cell::RefCell, collections::BTreeMap, convert::Infallible, time::Duration};

use futures::future::try_join_all;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use towline_common::model::{states::AssignmentState, text::clip};
use towline_proto::v1;

use self::goals::Verdict;
pub(crate) use self::goals::{Awaited, ClusterGoal, WorkGoal, ended};
use crate::{
    client::Client,
    error::{Error, Result},
    follow::{Change, Changes},
    terminal::{self, Progress},
    view::explain,
};

const REFRESH: Duration = Duration::from_secs(1);
/// What the explanation may add to a timeout.
const EXPLAINING: Duration = Duration::from_secs(2);
/// After the broker was away, every cluster is silent until it has dialled again. That is not being offline.
const REDIALLING: Duration = Duration::from_secs(30);
const WORKS_SHOWN: usize = 5;
const CLUSTERS_SHOWN: usize = 8;

/// The workspace and the name.
type Key = (String, String);

struct Open<G> {
    goal: G,
    summary: String,
    details: Vec<String>,
}

struct Waiter<'a, R: Awaited> {
    client: &'a Client,
    open: RefCell<BTreeMap<Key, Open<R::Goal>>>,
}

/// Ends when every goal is met, when one never can be, or at the limit.
pub(crate) async fn until<R: Awaited>(
    client: &Client,
    goals: impl IntoIterator<Item = (Key, R::Goal)>,
    limit: Duration,
) -> Result<()> {
    reach::<R>(client, goals, limit).await.map(drop)
}

/// As [`until`], and gives the resources as they were when they met their goals.
pub(crate) async fn reach<R: Awaited>(
    client: &Client,
    goals: impl IntoIterator<Item = (Key, R::Goal)>,
    limit: Duration,
) -> Result<Vec<R>> {
    let unheard = |goal| Open {
        goal,
        summary: "no word from the broker".into(),
        details: Vec::new(),
    };
    let open = goals.into_iter().map(|(key, goal)| (key, unheard(goal)));
    let waiter = Waiter::<R> {
        client,
        open: RefCell::new(open.collect()),
    };
    let mut workspaces: Vec<_> = waiter
        .open
        .borrow()
        .keys()
        .map(|(workspace, _)| workspace.clone())
        .collect();
    workspaces.dedup();
    tokio::select! {
        met = try_join_all(workspaces.iter().map(|workspace| waiter.watch(workspace))) => Ok(met?.concat()),
        never = waiter.show_progress() => match never {},
        () = sleep(limit) => {
            let lines = waiter.describe().await.join("\n");
            Err(Error::Failed(format!("timed out after {limit:?}\n{lines}")))
        }
    }
}

impl<R: Awaited> Waiter<'_, R> {
    fn names(&self, workspace: &str) -> Vec<String> {
        self.open
            .borrow()
            .keys()
            .filter(|key| key.0 == workspace)
            .map(|key| key.1.clone())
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
        let redialled =
            |changes: &Changes<R>| changes.last_failure().map(|failure| failure + REDIALLING);
        // `doubtful` holds those to judge again once agents have had the time to dial.
        let (mut met, mut doubtful) = (Vec::new(), BTreeMap::new());
        while left > 0 {
            let change = match redialled(&changes).filter(|_| !doubtful.is_empty()) {
                Some(time) => timeout_at(time, changes.next()).await.ok().transpose()?,
                None => Some(changes.next().await?),
            };
            let news = match change {
                Some(Change::Present(resource)) => {
                    vec![(resource.name().to_owned(), Some(resource))]
                }
                Some(Change::Gone(name)) => vec![(name, None)],
                Some(Change::Synced) => unseen.drain(..).map(|name| (name, None)).collect(),
                None => std::mem::take(&mut doubtful).into_iter().collect(),
            };
            for (name, current) in news {
                unseen.retain(|other| *other != name);
                doubtful.remove(&name);
                let key = (workspace.to_owned(), name);
                match self.judge(&key, current.as_ref()) {
                    Verdict::MetByThoseAwake
                        if redialled(&changes).is_some_and(|time| Instant::now() < time) =>
                    {
                        doubtful.insert(key.1, current);
                    }
                    Verdict::Met | Verdict::MetByThoseAwake => {
                        self.open.borrow_mut().remove(&key);
                        met.extend(current);
                        left -= 1;
                    }
                    Verdict::NotYet => {}
                    Verdict::Never(why) => {
                        let lines = self
                            .section(&key, format!("{} {why}", R::title_of(&key.1)))
                            .await;
                        return Err(Error::Failed(lines.join("\n")));
                    }
                }
            }
        }
        Ok(met)
    }

    fn judge(&self, key: &Key, current: Option<&R>) -> Verdict {
        let mut all = self.open.borrow_mut();
        let Some(open) = all.get_mut(key) else {
            return Verdict::NotYet;
        };
        open.summary = current.map_or("not found".into(), R::summary);
        open.details = current.map(R::details).unwrap_or_default();
        R::judge(current, &open.goal)
    }

    async fn show_progress(&self) -> Infallible {
        let progress = Progress::new();
        sleep(REFRESH / 4).await;
        loop {
            progress.show(self.describe().await);
            sleep(REFRESH).await;
        }
    }

    async fn describe(&self) -> Vec<String> {
        let heading = |(key, open): (&Key, &Open<R::Goal>)| {
            (
                key.clone(),
                format!("waiting for {}: {}", R::title_of(&key.1), open.summary),
            )
        };
        let shown: Vec<_> = self
            .open
            .borrow()
            .iter()
            .take(WORKS_SHOWN)
            .map(heading)
            .collect();
        let more = self.open.borrow().len() - shown.len();
        let sections = shown
            .into_iter()
            .map(async |(key, heading)| self.section(&key, heading).await);
        let mut lines = futures::future::join_all(sections).await.concat();
        lines.extend((more > 0).then(|| format!("and for {more} more")));
        lines
    }

    async fn section(&self, key: &Key, heading: String) -> Vec<String> {
        let details = self
            .open
            .borrow()
            .get(key)
            .map(|open| open.details.clone())
            .unwrap_or_default();
        let below = details
            .into_iter()
            .chain(self.obstacles(key).await)
            .map(|line| format!("  {line}"));
        [heading]
            .into_iter()
            .chain(below)
            .map(|line| terminal::clean(&line))
            .collect()
    }

    /// The assignments that are not Healthy, failures first. They only add detail, so a failure to list is no error.
    async fn obstacles(&self, (workspace, name): &Key) -> Vec<String> {
        let (workspace, of) = (workspace.clone(), R::assignments(name));
        let request = v1::ListAssignmentsRequest {
            workspace,
            unhealthy_only: true,
            omit_objects: true,
            ..of
        };
        let listing = self
            .client
            .call(async |link| link.works().list_assignments(request).await);
        let Ok(Ok(mut page)) = timeout(EXPLAINING, listing).await else {
            return Vec::new();
        };
        // Clusters that sleep or wait for their turn must not crowd out those that are at work.
        page.assignments.sort_by_key(|assignment| {
            match assignment
                .status
                .as_ref()
                .map(|status| status.state.parse())
            {
                Some(Ok(AssignmentState::Failed | AssignmentState::Diverged)) => 0,
                Some(Ok(AssignmentState::Progressing)) => 1,
                Some(Ok(AssignmentState::Unknown)) => 3,
                _ => 2,
            }
        });
        let line = |assignment| clip(&explain::assignment_line(assignment), 600);
        let mut lines: Vec<_> = page
            .assignments
            .iter()
            .take(CLUSTERS_SHOWN)
            .map(line)
            .collect();
        lines.extend(
            (page.assignments.len() > CLUSTERS_SHOWN)
                .then(|| "and more; see `towline status`".into()),
        );
        lines
    }
}
