//! What an operator does to a [`World`]: freezes, pins, windows and variables.

use std::time::Duration;

use towline_proto::v1;

use super::world::{World, key};
use crate::{
    api::{error::ApiError, views::works::work_view},
    fleet::{
        brake::checks::Confirmed,
        cluster::apply::{ClusterDraft, apply_clusters},
        freeze::{FreezeDraft, read_scope, set_freeze, thaw},
        hold::window::read_windows,
        pin::{PinDraft, pin, revision_to_pin, unpin},
        records::{AssignmentKey, ClusterSettings},
        work::migration::summary_of,
    },
};

/// Of each hour, from its start.
pub(super) const OPEN_FOR: Duration = Duration::from_mins(20);

pub(super) fn at(cluster: &str, work: &str) -> AssignmentKey {
    AssignmentKey::new(&key(work), &key(cluster).name)
}

/// "all", "cluster:NAME", "work:NAME", or else a selector.
pub(super) fn scope(text: &str) -> v1::FreezeScope {
    let mut scope = v1::FreezeScope::default();
    match text.split_once(':') {
        Some(("cluster", name)) => scope.cluster = name.into(),
        Some((_, name)) => scope.work = name.into(),
        None if text == "all" => scope.all = true,
        None => scope.label_selector = text.into(),
    }
    scope
}

impl World {
    pub(super) fn freeze(&mut self, text: &str, duration: Option<Duration>) {
        self.set_freeze(text, duration, false);
    }

    pub(super) fn stop_repair(&mut self, text: &str) {
        self.set_freeze(text, None, true);
    }

    fn set_freeze(&mut self, text: &str, duration: Option<Duration>, stop_repair: bool) {
        let draft = FreezeDraft {
            scope: read_scope(Some(scope(text))).unwrap(),
            reason: "an incident".into(),
            stop_repair,
            duration,
        };
        self.commit(|tx| set_freeze(tx, &key("a").workspace, draft))
            .unwrap();
    }

    pub(super) fn thaw(&mut self, text: &str) -> Result<(), ApiError> {
        let scope = read_scope(Some(scope(text))).unwrap();
        self.commit(|tx| thaw(tx, &key("a").workspace, &scope))
    }

    /// Returns the revision that it is pinned to.
    pub(super) fn pin(
        &mut self,
        cluster: &str,
        work: &str,
        revision: Option<u32>,
    ) -> Result<u32, ApiError> {
        let at = at(cluster, work);
        let pinned = revision_to_pin(&self.fleet, &at, revision)?.clone();
        let summary = summary_of(&self.content(pinned.digest));
        let draft = PinDraft {
            at,
            revision,
            reason: String::new(),
            summary: summary.map(|summary| (pinned.digest, summary)),
        };
        self.commit(|tx| pin(tx, draft, Confirmed::No))?;
        Ok(pinned.number)
    }

    pub(super) fn unpin(&mut self, cluster: &str, work: &str) -> Result<(), ApiError> {
        self.commit(|tx| unpin(tx, &at(cluster, work)))
    }

    fn edit_settings(&mut self, cluster: &str, edit: impl FnOnce(&mut ClusterSettings)) {
        let record = &self.fleet.clusters[&key(cluster)];
        let mut settings = record.settings.clone();
        edit(&mut settings);
        let draft = ClusterDraft {
            key: key(cluster),
            labels: record.meta.labels.clone(),
            settings: Some(settings),
            expected_version: String::new(),
        };
        self.commit(|tx| apply_clusters(tx, &[draft], Confirmed::Yes))
            .unwrap();
    }

    /// Gives it a window that is open for [`OPEN_FOR`], or none.
    pub(super) fn set_hourly_window(&mut self, cluster: &str, has_one: bool) {
        let window = v1::Window {
            cron: "0 * * * *".into(),
            duration: format!("{}s", OPEN_FOR.as_secs()),
            time_zone: String::new(),
        };
        let windows = read_windows(has_one.then_some(window).into_iter().collect()).unwrap();
        self.edit_settings(cluster, |settings| settings.windows = windows);
    }

    /// Sets `${cluster.vars.size}`.
    pub(super) fn set_size(&mut self, cluster: &str, size: u32) {
        self.edit_settings(cluster, |settings| {
            settings.vars.insert("size".into(), size.to_string());
        });
    }

    pub(super) fn work_status(&self, work: &str) -> v1::WorkStatus {
        let view = work_view(&self.fleet, &key(work), &self.fleet.works[&key(work)]);
        view.status.unwrap()
    }

    /// The state and the reason of an assignment.
    pub(super) fn standing(&self, cluster: &str, work: &str) -> String {
        let status = self.assignment(cluster, work).status.unwrap();
        format!("{} {}", status.state, status.reason)
            .trim_end()
            .into()
    }

    /// Those since the last call that start with one of `prefixes`.
    pub(super) fn take_events(&mut self, prefixes: &[&str]) -> Vec<String> {
        let reasons = self.changes.events.drain(..).map(|event| event.reason);
        reasons
            .filter(|reason| prefixes.iter().any(|prefix| reason.starts_with(prefix)))
            .collect()
    }
}
