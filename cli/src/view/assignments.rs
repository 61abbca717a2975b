//! Assignments as text, down to their objects, with the worst first.

use std::collections::HashMap;

use towline_common::model::{
    states::{AssignmentState, CheckState, HELD, ObjectState},
    text::{count, list_some},
};
use towline_proto::v1;

use super::{
    bounds::{Extent, SHOW_ALL},
    date, format_state, paragraph,
};

/// The most lines that one assignment has among others.
const LINES_OF_ONE: usize = 12;

/// Lower is worse. Clusters that sleep or wait must not crowd out those that are at work.
pub(crate) fn rank(assignment: &v1::Assignment) -> u8 {
    let Some(status) = &assignment.status else {
        return 0;
    };
    let is_doubtful = |check: &v1::CheckResult| check.state != CheckState::Passed;
    match status.state.parse() {
        Ok(AssignmentState::Failed | AssignmentState::Diverged) | Err(_) => 0,
        Ok(AssignmentState::Degraded) => 1,
        Ok(AssignmentState::Progressing) => 2,
        Ok(AssignmentState::Healthy) if status.checks.iter().any(is_doubtful) => 3,
        Ok(AssignmentState::Healthy) if !status.checks.is_empty() => 4,
        Ok(AssignmentState::Pending | AssignmentState::Deleting) if is_held(assignment) => 6,
        Ok(AssignmentState::Pending | AssignmentState::Deleting) => 5,
        Ok(AssignmentState::Unknown) => 7,
        Ok(AssignmentState::Healthy) if status.objects.iter().any(is_notable) => 8,
        Ok(AssignmentState::Healthy) => 9,
    }
}

/// Whether a change waits for a hold to end.
pub(crate) fn is_held(assignment: &v1::Assignment) -> bool {
    assignment.status.iter().any(|status| status.reason == HELD)
}

pub(crate) fn headline(assignment: &v1::Assignment) -> String {
    let (Some(spec), Some(status)) = (&assignment.spec, &assignment.status) else {
        return String::new();
    };
    let state = format_state(&status.state, &status.reason, &status.message);
    format!("{} on {}: {state}", spec.work, spec.cluster)
}

/// With every object.
pub(crate) fn in_full(assignment: &v1::Assignment) -> String {
    let mut lines = summary_lines(assignment);
    if let Some(status) = &assignment.status {
        if let Some(repair) = &status.last_repair {
            let time = date(repair.time);
            lines.push(format!("  last repair, at {time}: {}", repair.message));
        }
        lines.extend(status.objects.iter().flat_map(object_lines));
        let unlisted = (status.total_objects as usize).saturating_sub(status.objects.len());
        if unlisted > 0 {
            lines.push(format!("  and {} not listed", count(unlisted, "object")));
        }
    }
    paragraph(&lines)
}

/// A section for each, without the objects that have nothing to tell. On a screen they get about
/// `room` lines.
pub(crate) fn sections(assignments: &[v1::Assignment], extent: Extent, room: usize) -> Vec<String> {
    let mut sorted: Vec<_> = assignments.iter().collect();
    sorted.sort_by_key(|assignment| rank(assignment));
    let each: Vec<_> = sorted.iter().map(|it| brief_lines(it, extent)).collect();
    let height: usize = each.iter().map(|lines| lines.len() + 1).sum();
    if extent == Extent::All || height <= room {
        return each.iter().map(|lines| paragraph(lines)).collect();
    }

    let mut sections = Vec::new();
    let mut used = 0;
    let mut left = assignments.len();
    for group in group_alike(sorted) {
        let mut lines = brief_lines(group[0], extent);
        let others = group[1..].iter().filter_map(|it| it.spec.as_ref());
        if group.len() > 1 {
            let clusters = list_some(others.map(|spec| &spec.cluster));
            lines.push(format!("  the same state on {clusters}"));
        }
        used += lines.len() + 1;
        if used > room && !sections.is_empty() {
            break;
        }
        sections.push(paragraph(&lines));
        left -= group.len();
    }
    sections.push(match left {
        0 => format!("{SHOW_ALL}\n"),
        _ => format!("and {}; {SHOW_ALL}\n", count(left, "more assignment")),
    });
    sections
}

/// Those of one Work with one cause, so that a common cause does not hide a rare one. The order is
/// kept, and no group is empty.
fn group_alike(assignments: Vec<&v1::Assignment>) -> Vec<Vec<&v1::Assignment>> {
    let mut groups: Vec<Vec<_>> = Vec::new();
    let mut places = HashMap::new();
    for assignment in assignments {
        let (Some(spec), Some(status)) = (&assignment.spec, &assignment.status) else {
            continue;
        };
        let state = format_state(&status.state, &status.reason, &status.message);
        let checks: Vec<_> = status.checks.iter().map(|check| &check.state).collect();
        let cause = (&spec.work, rank(assignment), state, checks);
        let place = *places.entry(cause).or_insert(groups.len());
        if place == groups.len() {
            groups.push(Vec::new());
        }
        groups[place].push(assignment);
    }
    groups
}

fn brief_lines(assignment: &v1::Assignment, extent: Extent) -> Vec<String> {
    let mut lines = summary_lines(assignment);
    let objects = assignment.status.iter().flat_map(|status| &status.objects);
    let mut notable: Vec<_> = objects.filter(|object| is_notable(object)).collect();
    notable.sort_by_key(|object| match object.state.parse() {
        Ok(ObjectState::Failed) => 0,
        Ok(ObjectState::Progressing) => 1,
        Ok(ObjectState::Healthy) => 3,
        _ => 2,
    });
    lines.extend(notable.into_iter().flat_map(object_lines));
    let more = extent.cut(&mut lines, LINES_OF_ONE).len();
    if let Some(spec) = assignment.spec.as_ref().filter(|_| more > 0) {
        lines.push(format!(
            "  and {more} more lines; see `towline status {} --cluster {}`",
            spec.work, spec.cluster
        ));
    }
    lines
}

fn summary_lines(assignment: &v1::Assignment) -> Vec<String> {
    let (Some(spec), Some(status)) = (&assignment.spec, &assignment.status) else {
        return Vec::new();
    };
    let mut lines = vec![headline(assignment)];
    if status.revision != 0 {
        let progress = match status.total_objects {
            0 => String::new(),
            total => format!(
                ": {} of {} healthy",
                status.healthy_objects,
                count(total, "object")
            ),
        };
        // The objects below must not pass for the present when they are not.
        let stale = status.state == AssignmentState::Unknown || status.revision != spec.revision;
        lines.push(if stale {
            format!(
                "  revision {} is wanted; the last report was of revision {}{progress}",
                spec.revision, status.revision
            )
        } else {
            format!("  revision {}{progress}", status.revision)
        });
    }
    lines.extend(status.checks.iter().map(check_line));
    lines
}

fn check_line(check: &v1::CheckResult) -> String {
    let found = match check.value {
        Some(value) if check.message.is_empty() => value.to_string(),
        _ => check.message.clone(),
    };
    let state = format_state(&check.state, "", &found);
    format!("  check {}: {state}", check.name)
}

fn is_notable(object: &v1::ObjectStatus) -> bool {
    object.state != ObjectState::Healthy
        || !(object.drift.is_empty() && object.feedback.is_empty() && object.warnings.is_empty())
}

fn object_lines(object: &v1::ObjectStatus) -> Vec<String> {
    let parts = [&object.kind, &object.namespace, &object.name].map(String::as_str);
    let name = parts
        .into_iter()
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join("/");
    let mut lines = vec![format!(
        "  {name}: {}",
        format_state(&object.state, &object.reason, &object.message)
    )];
    if let Some(replicas) = object.replicas {
        let v1::Replicas {
            desired,
            updated,
            ready,
            available,
        } = replicas;
        lines.push(format!(
            "    replicas: {ready}/{desired} ready, {updated} updated, {available} available"
        ));
    }
    for v1::Drift { path, manager } in &object.drift {
        lines.push(match manager.as_str() {
            "" => format!("    drift: {path}"),
            _ => format!("    drift: {path}, changed by {manager}"),
        });
    }
    for (name, value) in &object.feedback {
        lines.push(format!("    feedback: {name}={value}"));
    }
    for warning in &object.warnings {
        lines.push(format!("    warning: {warning}"));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assignment(cluster: &str, state: AssignmentState, message: &str) -> v1::Assignment {
        v1::Assignment {
            spec: Some(v1::AssignmentSpec {
                work: "shop".into(),
                cluster: cluster.into(),
                ..Default::default()
            }),
            status: Some(v1::AssignmentStatus {
                state: state.to_string(),
                message: message.into(),
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    #[test]
    fn a_common_failure_hides_neither_a_rare_one_nor_what_is_degraded() {
        let common = |number| assignment(&format!("s{number}"), AssignmentState::Failed, "quota");
        let mut all = vec![assignment("a", AssignmentState::Degraded, "")];
        all.extend((0..300).map(common));
        all.push(assignment("z", AssignmentState::Failed, "rare"));
        all.push(assignment("b", AssignmentState::Healthy, ""));
        let expected = [
            "shop on s0: Failed: quota\n  the same state on s1, s2, s3, s4, s5 and 294 more\n",
            "shop on z: Failed: rare\n",
            "shop on a: Degraded\n",
            "and 1 more assignment; `towline status --all` shows all\n",
        ];
        assert_eq!(sections(&all, Extent::Screen, 7), expected);
        assert_eq!(sections(&all, Extent::All, 7).len(), all.len());
    }

    #[test]
    fn a_cluster_that_makes_checks_comes_first_with_their_values() {
        let mut canary = assignment("z", AssignmentState::Healthy, "");
        canary.status.as_mut().unwrap().checks = vec![v1::CheckResult {
            name: "errors".into(),
            state: CheckState::Passed.to_string(),
            value: Some(0.25),
            message: String::new(),
        }];
        let all = [assignment("a", AssignmentState::Healthy, ""), canary];
        let first = "shop on z: Healthy\n  check errors: Passed: 0.25\n";
        assert_eq!(sections(&all, Extent::Screen, 20)[0], first);
    }
}
