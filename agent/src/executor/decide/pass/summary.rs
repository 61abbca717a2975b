//! Rolls the findings on a Work's objects up into its status on this cluster.

use std::sync::Arc;

use prost::Message;
use towline_common::{
    model::{
        manifest::ObjectId,
        states::{AssignmentState, ObjectState},
        text::{clip, count, list_some},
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
        let ObjectId {
            group,
            kind,
            name,
            namespace,
        } = self.name();
        let examination = self.examination.as_deref();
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

/// What a status says of the whole Work.
struct Headline {
    state: AssignmentState,
    reason: String,
    message: String,
}

/// `reports` come in the order in which they are applied, and keep it among equals.
pub(crate) fn summarise(mut reports: Vec<ObjectReport>, is_leaving: bool) -> AssignmentStatus {
    reports.sort_by_key(|it| {
        (
            it.finding.state,
            it.finding.reason != RELEASED_LATER,
            !it.has_details(),
        )
    });
    let headline = worst_object(&reports)
        .or_else(|| first_drift(&reports))
        .unwrap_or_else(|| all_healthy(&reports, is_leaving));
    let wanted = reports.iter().filter(|it| it.is_wanted);
    let healthy = wanted
        .clone()
        .filter(|it| it.finding.state == ObjectState::Healthy);
    AssignmentStatus {
        state: headline.state.to_string(),
        reason: headline.reason,
        message: clip(&headline.message, 2048),
        total_objects: wanted.count() as u32,
        healthy_objects: healthy.count() as u32,
        objects: objects_that_fit(&reports),
        ..AssignmentStatus::default()
    }
}

/// `reports` are sorted, the worst first.
fn worst_object(reports: &[ObjectReport]) -> Option<Headline> {
    let unsettled = reports.partition_point(|it| it.finding.state < ObjectState::Kept);
    let worst = reports[..unsettled].first()?;
    let state = match worst.finding.state {
        ObjectState::Failed if worst.finding.reason == RELEASED_LATER => AssignmentState::Diverged,
        ObjectState::Failed => AssignmentState::Failed,
        ObjectState::Pending if worst.finding.reason == "Suspended" => AssignmentState::Pending,
        _ => AssignmentState::Progressing,
    };
    let mut message = format!("{}: {}", worst.name(), worst.finding.message);
    if unsettled > 1 {
        message += &format!(" (and {})", count(unsettled - 1, "more object"));
    }
    Some(Headline {
        state,
        reason: worst.finding.reason.to_string(),
        message,
    })
}

fn first_drift(reports: &[ObjectReport]) -> Option<Headline> {
    let drifted = reports.iter().find(|it| !it.drift.is_empty())?;
    let Drift { path, manager } = &drifted.drift[0];
    let message = if manager.is_empty() {
        format!("{}: {path} was removed", drifted.name())
    } else {
        format!("{}: {path} was changed by {manager}", drifted.name())
    };
    Some(Headline {
        state: AssignmentState::Healthy,
        reason: "Drifted".into(),
        message,
    })
}

fn all_healthy(reports: &[ObjectReport], is_leaving: bool) -> Headline {
    let kept = reports
        .iter()
        .filter(|it| it.finding.state == ObjectState::Kept);
    let kept: Vec<_> = kept.map(ObjectReport::name).collect();
    let message = match &kept[..] {
        [] if is_leaving => "removed".into(),
        [] => String::new(),
        _ if is_leaving => format!("removed, but kept {}", list_some(&kept)),
        _ => format!("kept {}", list_some(&kept)),
    };
    Headline {
        state: AssignmentState::Healthy,
        reason: String::new(),
        message,
    }
}

fn objects_that_fit(reports: &[ObjectReport]) -> Vec<ObjectStatus> {
    let mut objects = Vec::new();
    let mut bytes = 0;
    for report in reports.iter().take(MAX_OBJECTS) {
        let object = report.status();
        bytes += object.encoded_len() + 4;
        if bytes > MAX_OBJECT_BYTES {
            break;
        }
        objects.push(object);
    }
    objects
}
