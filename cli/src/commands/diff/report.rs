//! Turns the broker's stream of differences into text, and keeps the count that decides the exit
//! status.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::{
    manifest::{ObjectId, change::Change},
    states::{ApplyOutcome, DiffProblem},
    text::{count, list_some},
};
use towline_proto::v1::{
    DiffGroup, DiffRevisionsResponse, DiffWorksResponse, ObjectDiff, WorkDiff,
};

use crate::{
    terminal::clean,
    view::{bounds::Extent, shares::shares},
};

const WIDTH: usize = 116;
const BOLD: u8 = 1;
const RED: u8 = 31;
const GREEN: u8 = 32;
const YELLOW: u8 = 33;
const CYAN: u8 = 36;

/// What one message of the stream adds to the output.
pub(super) struct Output {
    /// For standard output.
    pub(super) text: String,
    pub(super) warnings: Vec<String>,
}

/// The state of the output between messages.
#[derive(Default)]
pub(super) struct Report {
    shows_diffs: bool,
    is_coloured: bool,
    text: String,
    /// The Work at hand, and its heading until something has been printed under it.
    work: String,
    heading: Option<String>,
    /// The group at hand.
    clusters: Vec<String>,
    changed_works: usize,
    /// Objects on clusters, by action.
    actions: BTreeMap<String, usize>,
    restarts: usize,
    /// Clusters on which the apply would fail.
    failing: BTreeSet<String>,
    /// Clusters that were asked for a dry run, and gave none.
    unanswered: BTreeSet<String>,
    /// All clusters without a dry run, whatever the reason.
    without_dry_run: BTreeSet<String>,
}

impl Report {
    pub(super) fn new(shows_diffs: bool, is_coloured: bool) -> Self {
        Self {
            shows_diffs,
            is_coloured,
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, message: &DiffWorksResponse) -> Output {
        let mut warnings = Vec::new();
        if let Some(work) = &message.work {
            self.begin_work(work);
            warnings.extend(
                work.warnings
                    .iter()
                    .map(|warning| format!("{}: {warning}", self.work)),
            );
        }
        if let Some(group) = &message.group {
            warnings.extend(self.begin_group(group));
        }
        for object in &message.objects {
            self.write_object(object);
        }
        Output {
            text: std::mem::take(&mut self.text),
            warnings,
        }
    }

    /// It is printed above the first difference.
    pub(super) fn set_heading(&mut self, heading: String) {
        self.heading = Some(heading);
    }

    pub(super) fn add_between_revisions(&mut self, message: &DiffRevisionsResponse) -> String {
        self.write_settings(&message.settings);
        for object in &message.objects {
            self.write_object(object);
        }
        std::mem::take(&mut self.text)
    }

    fn write_settings(&mut self, diff: &str) {
        if !diff.is_empty() {
            self.write_line(2, Some(BOLD), "settings change");
            self.write_diff(4, diff);
        }
    }

    fn write_line(&mut self, indent: usize, colour: Option<u8>, text: &str) {
        if let Some(heading) = self.heading.take() {
            self.write_line(0, Some(BOLD), &heading);
        }
        let text = match (clean(text), colour.filter(|_| self.is_coloured)) {
            (text, Some(colour)) => format!("\x1b[{colour}m{text}\x1b[0m"),
            (text, None) => text,
        };
        self.text.push_str(&format!("{:indent$}{text}\n", ""));
    }

    /// Every name, however many lines that takes.
    fn write_names(&mut self, lead: &str, clusters: &[String]) {
        let mut line = format!("{lead} {}:", count(clusters.len(), "cluster"));
        let mut indent = 2;
        for (index, name) in clusters.iter().enumerate() {
            if line.len() + name.len() + 2 > WIDTH {
                self.write_line(indent, Some(BOLD), &std::mem::take(&mut line));
                indent = 5;
            }
            line.push_str(&format!(
                " {name}{}",
                if index + 1 < clusters.len() { "," } else { "" }
            ));
        }
        self.write_line(indent, Some(BOLD), &line);
    }

    fn write_diff(&mut self, indent: usize, diff: &str) {
        if !self.shows_diffs {
            return;
        }
        for line in diff.lines() {
            let colour = match line.chars().next() {
                Some('+') => Some(GREEN),
                Some('-') => Some(RED),
                Some('@') => Some(CYAN),
                _ => None,
            };
            self.write_line(indent, colour, line);
        }
    }

    fn begin_work(&mut self, work: &WorkDiff) {
        self.work = format!("work/{}", work.name);
        if work.outcome == ApplyOutcome::Unchanged {
            self.heading = Some(format!(
                "{} is unchanged, but clusters differ from it",
                self.work
            ));
        } else {
            self.heading = None;
            self.changed_works += 1;
            self.write_line(
                0,
                Some(BOLD),
                &format!("{} would be {}", self.work, work.outcome),
            );
        }
        self.write_settings(&work.settings);
        for (lead, clusters) in [
            ("gains", &work.gained_clusters),
            ("loses", &work.lost_clusters),
        ] {
            if !clusters.is_empty() {
                self.write_names(lead, clusters);
            }
        }
        if work.outcome != ApplyOutcome::Unchanged {
            for line in shares(&work.shares, Extent::All).lines() {
                self.write_line(2, None, line);
            }
        }
    }

    /// A cluster that could not be asked is no difference, so it gets a warning instead.
    fn begin_group(&mut self, group: &DiffGroup) -> Option<String> {
        let DiffGroup {
            clusters,
            problem,
            message,
        } = group;
        match problem.as_str() {
            "" => {
                self.write_names("on", clusters);
                self.clusters.clone_from(clusters);
            }
            _ if *problem == DiffProblem::RenderFailed => {
                self.write_names("cannot be rendered for", clusters);
                self.write_line(4, Some(RED), message);
                self.failing.extend(clusters.iter().cloned());
            }
            _ => {
                self.without_dry_run.extend(clusters.iter().cloned());
                if *problem == DiffProblem::Unanswered {
                    self.unanswered.extend(clusters.iter().cloned());
                }
                let work = &self.work;
                let names = clusters.join(", ");
                return Some(format!(
                    "{work}: no dry run on {names} ({problem}: {message}); compared with what was last sent instead"
                ));
            }
        }
        None
    }

    fn write_object(&mut self, object: &ObjectDiff) {
        let ObjectDiff {
            kind,
            namespace,
            name,
            action,
            ..
        } = object.clone();
        let id = ObjectId {
            kind,
            namespace,
            name,
            group: String::new(),
        };
        let (sign, colour) = match action.parse() {
            Ok(Change::Create) => ('+', GREEN),
            Ok(Change::Prune) => ('-', RED),
            Ok(Change::Keep | Change::Move) => ('=', CYAN),
            Ok(Change::Conflict | Change::Refused) => ('!', RED),
            _ => ('~', YELLOW),
        };
        if sign == '!' {
            self.failing.extend(self.clusters.iter().cloned());
        }
        let action = action.to_lowercase();
        let restarts = if object.restarts {
            " (restarts its pods)"
        } else {
            ""
        };
        let message = if object.message.is_empty() {
            String::new()
        } else {
            format!(": {}", object.message)
        };
        self.write_line(
            4,
            Some(colour),
            &format!("{sign} {action} {id}{restarts}{message}"),
        );
        if !object.drift.is_empty() {
            self.write_line(8, Some(YELLOW), &format!("drift: {}", object.drift));
        }
        self.write_diff(8, &object.diff);
        *self.actions.entry(action).or_default() += self.clusters.len();
        if object.restarts {
            self.restarts += self.clusters.len();
        }
    }

    pub(super) fn has_differences(&self) -> bool {
        self.changed_works > 0 || !self.actions.is_empty()
    }

    pub(super) fn summary(&self) -> String {
        let mut counts: Vec<_> = self
            .actions
            .iter()
            .map(|(action, objects)| format!("{objects} {action}"))
            .collect();
        if self.restarts > 0 {
            counts.push(format!("{} restart", self.restarts));
        }
        let found = if !counts.is_empty() {
            format!("objects over all clusters: {}", counts.join(", "))
        } else if self.has_differences() || !self.failing.is_empty() {
            "no object would change".into()
        } else {
            "no differences".into()
        };
        match self.without_dry_run.len() {
            0 => found,
            without_dry_run => format!(
                "{found}; {} had no dry run",
                count(without_dry_run, "cluster")
            ),
        }
    }

    pub(super) fn failure(&self) -> Option<String> {
        let failures = [
            ("the apply would fail on", &self.failing),
            ("the dry run failed on", &self.unanswered),
        ];
        let (what, clusters) = failures
            .into_iter()
            .find(|(_, clusters)| !clusters.is_empty())?;
        Some(format!("{what} {}", list_some(clusters)))
    }
}
