//! The objection to removing a var or a secret without which a Work cannot be rendered.

use std::collections::{BTreeMap, BTreeSet};

use towline_common::model::names::Name;

use crate::{
    fleet::{
        assignment::{recipe::recipe, variables::cluster_variable},
        model::{objection::Objection, tx::Tx},
        records::{Assignment, AssignmentKey, Key, Revision},
    },
    render::is_var_or_secret,
};

/// For clusters whose values, or whose workspace's, `tx` has edited. There is one objection for
/// each Work and variable, however many clusters it has.
pub(super) fn removed_values(tx: &Tx, edited: &[&Key]) -> Vec<Objection> {
    let mut clusters_by_use = BTreeMap::<(Key, &str), Vec<Name>>::new();
    for cluster in edited {
        for (at, assignment) in tx.assignments_on(cluster) {
            for variable in lost_variables(tx, at, assignment) {
                let clusters = clusters_by_use.entry((at.work_key(), variable));
                clusters.or_default().push(cluster.name.clone());
            }
        }
    }
    let objection = |((work, variable), clusters): ((Key, &str), _)| Objection::RemovesValue {
        work: work.name,
        variable: variable.into(),
        clusters,
    };
    clusters_by_use.into_iter().map(objection).collect()
}

/// Of the revision that the cluster has, and of the latest, which it may be waiting for.
fn lost_variables<'a>(
    tx: &'a Tx,
    at: &AssignmentKey,
    assignment: &Assignment,
) -> BTreeSet<&'a str> {
    let mut lost = BTreeSet::new();
    let work = tx.live_work(&at.work_key());
    let Some(work) = work.filter(|_| !assignment.is_leaving()) else {
        return lost;
    };
    let cluster = &at.cluster;
    let is_removed = |variable: &str| {
        is_var_or_secret(variable)
            && cluster_variable(tx, cluster, variable).is_none()
            && cluster_variable(tx.before(), cluster, variable).is_some()
    };
    let assigned = assignment.revision().and_then(|it| work.revision(it));
    for revision in assigned.into_iter().chain([&work.latest]) {
        let variables = revision.template.iter().flat_map(|it| &it.variables);
        for variable in variables {
            if is_removed(variable) && is_required(tx, cluster, revision, variable) {
                lost.insert(variable.as_str());
            }
        }
    }
    lost
}

/// For one of the revision's variables.
fn is_required(tx: &Tx, cluster: &Key, revision: &Revision, variable: &str) -> bool {
    let template = revision.template.as_ref();
    let Some(required) = template.and_then(|template| template.required.as_ref()) else {
        return true;
    };
    if required.everywhere.contains(variable) {
        return true;
    }
    let overrides = recipe(tx, cluster, revision, None).map(|recipe| recipe.overrides);
    let selecting = overrides.iter().flatten();
    selecting
        .filter_map(|index| required.by_override.get(index))
        .any(|variables| variables.contains(variable))
}
