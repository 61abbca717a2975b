//! Works out what goes into one cluster's content.

use std::collections::BTreeMap;

use towline_common::model::{
    names::{Labels, Name},
    selector,
};
use towline_proto::v1::Override;

use super::{
    chart_facts::{hash_facts_read_by, platform_for_charts},
    variables::cluster_variable,
};
use crate::{
    fleet::{
        model::fleet::Fleet,
        records::{Assignment, Key, Revision},
    },
    render::{Recipe, in_workspace},
};

/// None if the revision's bundle goes as it is. Without an assignment, no replicas are divided.
pub(crate) fn recipe(
    fleet: &Fleet,
    key: &Key,
    revision: &Revision,
    assignment: Option<&Assignment>,
) -> Option<Recipe> {
    let allotment = assignment.and_then(|it| it.allotment.as_ref());
    let allotment = allotment.filter(|it| it.deferred.is_none_or(|from| revision.number < from));
    let portions = allotment.and_then(|it| it.portions.get(&revision.number));
    let shares = assignment
        .and_then(|it| it.shares.as_deref())
        .into_iter()
        .flatten()
        .filter(|(total, _)| revision.replicas.contains(total));
    let mut recipe = Recipe {
        shares: shares.map(|(total, share)| (*total, *share)).collect(),
        portions: portions.cloned(),
        ..Recipe::default()
    };
    let Some(template) = &revision.template else {
        return (recipe != Recipe::default()).then_some(recipe);
    };
    let cluster = fleet.clusters.get(key)?;
    let overrides = template.targets.overrides.iter().enumerate();
    recipe.overrides = overrides
        .filter(|(_, change)| applies_to(change, &key.name, &cluster.meta.labels))
        .map(|(index, _)| index)
        .collect();
    let with_value = |name: &String| {
        let value = cluster_variable(fleet, key, name)?;
        Some((name.clone(), value.to_owned()))
    };
    recipe.values = template.variables.iter().filter_map(with_value).collect();
    recipe.reads_workspace = template
        .variables
        .iter()
        .any(|name| in_workspace(name).is_some());
    if let Some(chart) = &template.chart {
        let platform = platform_for_charts(fleet, key);
        recipe.facts = platform.map(|platform| hash_facts_read_by(chart, platform));
    }
    Some(recipe)
}

fn applies_to(change: &Override, cluster: &str, labels: &Labels) -> bool {
    let is_named = change.clusters.is_empty() || change.clusters.iter().any(|name| name == cluster);
    is_named
        && change
            .selector
            .as_ref()
            .is_none_or(|wanted| selector::matches(wanted, labels))
}

/// The [`recipe`] for the latest revision.
pub(crate) fn latest_recipe(fleet: &Fleet, work: &Key, cluster: &Key) -> Option<Recipe> {
    let assignment = fleet.assignment(work, &cluster.name).map(|it| &**it);
    recipe(fleet, cluster, &fleet.works.get(work)?.latest, assignment)
}

/// The [`latest_recipe`] of each cluster that the Work belongs on.
pub(crate) fn latest_recipes(fleet: &Fleet, work: &Key) -> BTreeMap<Name, Option<Recipe>> {
    let with_recipe = |name: &Name| (name.clone(), latest_recipe(fleet, work, &work.beside(name)));
    fleet.holders(work).map(with_recipe).collect()
}
