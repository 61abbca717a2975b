//! Rolls the findings on a Work's objects up into its status on this cluster.

use std::sync::Arc;

use prost::Message;
use towline_common::{
    model::{
        manifest::ObjectId,
        states::{AssignmentState, ObjectState},
        text::{clip, count, some_of},
    },
    runtime::net::MAX_REPORT_BYTES,
};
use towline_proto::v1::{AssignmentStatus, Drift, ObjectStatus};

use crate::executor::decide::{
    apply::{examine::Examination, step::RELEASED_LATER},
    object::finding::Finding,
};

const MAX_OBJECTS: usize = 500;
const MAX_DRIFTS: usize = 20;
/// Leaves room for the rest of the status.
const MAX_OBJECT_BYTES: usize = MAX_REPORT_BYTES - (8 << 10);

/// One object's line in a report.
pub(crate) struct ObjectReport {
    pub(crate) id: Arc<ObjectId>,
    pub(crate) is_namespaced: bool,
    /// False for an object that has left the Work.
    pub(crate) is_wanted: bool,
    pub(crate) finding: Finding,
    pub(crate) examination: Option<Arc<Examination>>,
    pub(crate) drift: Vec<Drift>,
    pub(crate) warning: Option<String>,
}

impl ObjectReport {
    pub(crate) fn wanted(id: Arc<ObjectId>, finding: Finding) -> Self {
        Self {
            is_wanted: true,
            ..Self::leaving(id, finding)
        }
    }

    pub(crate) fn leaving(id: Arc<ObjectId>, finding: Finding) -> Self {
        Self {
            id,
            is_namespaced: true,
            is_wanted: false,
            finding,
            examination: None,
            drift: Vec::new(),
            warning: None,
        }
    }

    fn name(&self) -> ObjectId {
        ObjectId {
            namespace: if self.is_namespaced {
                self.id.namespace.clone()
            } else {
                String::new()
            },
            ..(*self.id).clone()
        }
    }

    fn has_details(&self) -> bool {
        let examined = self.examination.as_ref().is_some_and(|found| {
            !found.feedback.is_empty() || !found.warnings.is_empty() || found.replicas.is_some()
        });
        examined || !self.drift.is_empty() || self.warning.is_some()
    }

    fn status(&self) -> ObjectStatus {
        let (
            ObjectId {
                group,
                kind,
                name,
                namespace,
            },
            examination,
        ) = (self.name(), self.examination.as_deref());
        ObjectStatus {
            group,
            kind,
            namespace,
            name,
            state: self.finding.state.to_string(),
            reason: self.finding.reason.to_string(),
            message: self.finding.message.clone(),
            replicas: examination.and_then(|found| found.replicas),
            feedback: examination
                .map(|found| found.feedback.clone())
                .unwrap_or_default(),
            drift: self.drift.iter().take(MAX_DRIFTS).cloned().collect(),
            warnings: examination
                .into_iter()
                .flat_map(|found| &found.warnings)
                .chain(&self.warning)
                .cloned()
                .collect(),
        }
    }
}

/// `lines` come in the order in which they are applied, and keep it among equals.
pub(crate) fn summarise(mut lines: Vec<ObjectReport>, is_leaving: bool) -> AssignmentStatus {
    lines.sort_by_key(|line| {
        (
            line.finding.state,
            line.finding.reason != RELEASED_LATER,
            !line.has_details(),
        )
    });
    let unsettled = lines
        .iter()
        .take_while(|line| line.finding.state < ObjectState::Kept)
        .count();
    let kept: Vec<_> = lines
        .iter()
        .filter(|line| line.finding.state == ObjectState::Kept)
        .map(ObjectReport::name)
        .collect();
    let drifted = lines
        .iter()
        .find_map(|line| Some((line, line.drift.first()?)));
    let (state, reason, message) = match (lines[..unsettled].first(), drifted) {
        (Some(worst), _) => {
            let state = match worst.finding.state {
                ObjectState::Failed if worst.finding.reason == RELEASED_LATER => {
                    AssignmentState::Diverged
                }
                ObjectState::Failed => AssignmentState::Failed,
                ObjectState::Pending if worst.finding.reason == "Suspended" => {
                    AssignmentState::Pending
                }
                _ => AssignmentState::Progressing,
            };
            let more = if unsettled > 1 {
                format!(" (and {})", count(unsettled - 1, "more object"))
            } else {
                String::new()
            };
            (
                state,
                worst.finding.reason.to_string(),
                format!("{}: {}{more}", worst.name(), worst.finding.message),
            )
        }
        (None, Some((line, drift))) => {
            let by = if drift.manager.is_empty() {
                "was removed".into()
            } else {
                format!("was changed by {}", drift.manager)
            };
            (
                AssignmentState::Healthy,
                "Drifted".into(),
                format!("{}: {} {by}", line.name(), drift.path),
            )
        }
        _ if !kept.is_empty() => (
            AssignmentState::Healthy,
            String::new(),
            format!(
                "{}kept {}",
                if is_leaving { "removed, but " } else { "" },
                some_of(&kept)
            ),
        ),
        _ => (
            AssignmentState::Healthy,
            String::new(),
            if is_leaving {
                "removed".into()
            } else {
                String::new()
            },
        ),
    };
    let mut bytes = 0;
    let objects = lines
        .iter()
        .take(MAX_OBJECTS)
        .map(ObjectReport::status)
        .take_while(|object| {
            bytes += object.encoded_len() + 4;
            bytes <= MAX_OBJECT_BYTES
        });
    let wanted = lines.iter().filter(|line| line.is_wanted);
    AssignmentStatus {
        state: state.to_string(),
        reason,
        message: clip(&message, 2048),
        total_objects: wanted.clone().count() as u32,
        healthy_objects: wanted
            .filter(|line| line.finding.state == ObjectState::Healthy)
            .count() as u32,
        objects: objects.collect(),
        ..AssignmentStatus::default()
    }
}
