//! The freezes that the agent obeys, and which Works each covers.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use towline_common::model::text::clip;
use towline_proto::v1::FreezeOrder;

use crate::{deadline::Deadline, work::WorkKey};

/// An order that comes again with an end this close to the known one is no news.
const SAME_END: Duration = Duration::from_secs(2);

/// One order of the broker's.
#[derive(Debug)]
pub(crate) struct Freeze {
    /// Without `ends_in`.
    pub(crate) order: FreezeOrder,
    /// A running agent goes by its monotonic clock, so that a step of the other ends no freeze.
    pub(crate) end: Option<Deadline>,
}

impl Freeze {
    pub(crate) fn received(mut order: FreezeOrder) -> Self {
        let end = order.ends_in.take().map(Deadline::after);
        Self { order, end }
    }

    pub(crate) fn stops_repair(&self) -> bool {
        self.order.freeze.as_ref().is_some_and(|it| it.stop_repair)
    }

    pub(crate) fn ends_at(&self) -> Option<Instant> {
        self.end.map(|end| end.at)
    }

    /// Such as "a freeze by ana (payments are down)".
    pub(crate) fn describe(&self) -> String {
        let Some(freeze) = &self.order.freeze else {
            return "a freeze".into();
        };
        let author = clip(&freeze.author, 128);
        format!("a freeze by {author} ({})", clip(&freeze.reason, 512))
    }

    /// The same for one Work alone. It is no record of the broker's, so it has no sequence.
    pub(crate) fn narrowed_to(&self, work: &WorkKey) -> Self {
        let mut freeze = self.order.freeze.clone().unwrap_or_default();
        freeze.scope.get_or_insert_default().work = work.name.to_string();
        let order = FreezeOrder {
            workspace: work.workspace.to_string(),
            freeze: Some(freeze),
            ..FreezeOrder::default()
        };
        Self {
            order,
            end: self.end,
        }
    }

    fn lasts_at(&self, now: Instant) -> bool {
        self.ends_at().is_none_or(|end| now < end)
    }

    /// `owner` is the workspace that the cluster has joined.
    fn covers(&self, work: &WorkKey, owner: &str) -> bool {
        let workspace = self.order.workspace.as_str();
        let scope = self.order.freeze.as_ref().and_then(|it| it.scope.as_ref());
        match scope.map_or("", |scope| scope.work.as_str()) {
            "" => workspace == owner || *workspace == *work.workspace,
            name => *workspace == *work.workspace && *name == *work.name,
        }
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let has_same_end = match (self.ends_at(), other.ends_at()) {
            (Some(ours), Some(theirs)) => ours.max(theirs) - ours.min(theirs) <= SAME_END,
            (ours, theirs) => ours == theirs,
        };
        self.order == other.order && has_same_end
    }
}

/// The broker's last list. Those that have run out stay in it, and count for nothing.
#[derive(Debug, Clone, Default)]
pub(crate) struct Freezes {
    pub(crate) list: Vec<Arc<Freeze>>,
    /// The agent's identity when the list came.
    pub(crate) identity: String,
}

impl Freezes {
    pub(crate) fn received(orders: Vec<FreezeOrder>, identity: &str) -> Self {
        let list = orders.into_iter().map(Freeze::received).map(Arc::new);
        Self {
            list: list.collect(),
            identity: identity.into(),
        }
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let mut pairs = self.list.iter().zip(&other.list);
        self.list.len() == other.list.len()
            && (self.list.is_empty() || self.identity == other.identity)
            && pairs.all(|(ours, theirs)| ours.is_same_as(theirs))
    }

    /// These, and those that are new in `next`.
    pub(crate) fn joined_with(&self, next: &Self) -> Self {
        if self.list.is_empty() {
            return next.clone();
        }
        let is_new = |it: &&Arc<Freeze>| !self.list.iter().any(|known| known.is_same_as(it));
        let new = next.list.iter().filter(is_new);
        Self {
            list: self.list.iter().chain(new).cloned().collect(),
            identity: self.identity.clone(),
        }
    }

    /// The strictest of those that cover a Work, and of these the one that lasts longest.
    pub(crate) fn on(&self, work: &WorkKey, owner: &str, now: Instant) -> Option<&Arc<Freeze>> {
        let covering = self
            .list
            .iter()
            .filter(|freeze| freeze.lasts_at(now) && freeze.covers(work, owner));
        covering.max_by_key(|it| (it.stops_repair(), it.end.is_none(), it.ends_at()))
    }

    /// For the hello: those that last, each with the time that it has left. One without a sequence
    /// is no record that a store could have lost, and there may be one for each Work.
    pub(crate) fn orders(&self, now: Instant) -> Vec<FreezeOrder> {
        let order = |freeze: &Arc<Freeze>| FreezeOrder {
            ends_in: freeze.ends_at().and_then(|end| (end - now).try_into().ok()),
            ..freeze.order.clone()
        };
        let lasting = self.list.iter().filter(|freeze| freeze.lasts_at(now));
        let recorded = lasting.filter(|freeze| freeze.order.sequence > 0);
        recorded.map(order).collect()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use towline_proto::v1;

    use super::*;

    /// An empty `work` is all of them.
    pub(crate) fn order(workspace: &str, work: &str, stop_repair: bool) -> FreezeOrder {
        let scope = v1::FreezeScope {
            work: work.into(),
            ..Default::default()
        };
        FreezeOrder {
            workspace: workspace.into(),
            freeze: Some(v1::Freeze {
                scope: Some(scope),
                author: "ana".into(),
                reason: "payments are down".into(),
                stop_repair,
                ..Default::default()
            }),
            sequence: 1,
            ..Default::default()
        }
    }

    pub(crate) fn ending_in(seconds: u64, order: FreezeOrder) -> FreezeOrder {
        FreezeOrder {
            ends_in: Duration::from_secs(seconds).try_into().ok(),
            ..order
        }
    }

    #[test]
    fn only_the_owners_freeze_of_all_works_reaches_beyond_its_workspace() {
        let covered = |workspace, work| {
            let freezes = Freezes::received(vec![order(workspace, work, false)], "");
            [("host", "web"), ("host", "db"), ("guest", "web")].map(|(workspace, name)| {
                let key = WorkKey::parse(workspace, name).unwrap();
                freezes.on(&key, "host", Instant::now()).is_some()
            })
        };
        assert_eq!(covered("host", ""), [true, true, true]);
        assert_eq!(covered("host", "web"), [true, false, false]);
        assert_eq!(covered("guest", ""), [false, false, true]);
        assert_eq!(covered("guest", "web"), [false, false, true]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_strictest_freeze_counts_until_it_runs_out() {
        let lasting = order("team", "", false);
        let strict = order("team", "web", true);
        let orders = vec![ending_in(60, strict.clone()), lasting.clone()];
        let freezes = Freezes::received(orders, "");
        let key = WorkKey::parse("team", "web").unwrap();
        let sooner = Instant::now() + Duration::from_secs(45);
        let later = Instant::now() + Duration::from_secs(60);
        assert!(freezes.on(&key, "team", sooner).unwrap().stops_repair());
        assert!(!freezes.on(&key, "team", later).unwrap().stops_repair());
        assert_eq!(
            freezes.orders(sooner),
            [ending_in(15, strict), lasting.clone()]
        );
        assert_eq!(freezes.orders(later), [lasting]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_that_comes_again_is_news_only_if_it_differs() {
        let list =
            |seconds| Freezes::received(vec![ending_in(seconds, order("team", "", true))], "");
        let first = list(60);
        tokio::time::advance(Duration::from_secs(20)).await;
        assert!(first.is_same_as(&list(41)));
        assert!(!first.is_same_as(&list(60)));
        assert!(!first.is_same_as(&Freezes::default()));
    }
}
