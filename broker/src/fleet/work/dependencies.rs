//! Ties a revision to those of the Works that it depends on, and refuses cycles.

use std::collections::{BTreeMap, HashSet};

use towline_common::model::{Invalid, names::Name};

use super::draft::Draft;
use crate::fleet::{
    model::{fleet::Fleet, tx::Tx},
    records::{Dependency, Key},
};

const MAX_SHOWN_IN_CYCLE: usize = 20;

/// Ties a new revision to those that its dependencies are at, once the whole apply has been made.
pub(crate) fn record_dependencies(tx: &mut Tx, before: &Fleet, draft: &Draft) {
    let old = before.live_work(&draft.key);
    if old.is_some_and(|old| old.latest.digest == draft.bundle.digest) {
        return;
    }
    let mut dependencies = BTreeMap::new();
    for name in &draft.spec.depends_on {
        if let Ok(name) = Name::subdomain(name)
            && let Some(work) = tx.live_work(&draft.key.beside(&name))
        {
            let dependency = Dependency {
                uid: work.meta.uid.clone(),
                revision: work.latest.number,
            };
            dependencies.insert(name, dependency);
        }
    }
    if !dependencies.is_empty() {
        tx.edit_work(&draft.key, |work| work.latest.dependencies = dependencies);
    }
}

/// A Work on the path of the walk.
struct Visit {
    key: Key,
    /// The index in its `depends_on` that comes next.
    next: usize,
}

/// Walks depth first without recursion, as a chain of dependencies may be as long as there are
/// Works.
pub(crate) fn check_cycles(
    fleet: &Fleet,
    start: &Key,
    acyclic: &mut HashSet<Key>,
) -> Result<(), Invalid> {
    let visit = |key| Visit { key, next: 0 };
    let mut path = vec![visit(start.clone())];
    let mut on_path = HashSet::from([start.clone()]);
    while let Some(mut current) = path.pop() {
        let Some(next) = nth_dependency(fleet, &current.key, current.next) else {
            on_path.remove(&current.key);
            acyclic.insert(current.key);
            continue;
        };
        current.next += 1;
        path.push(current);
        if acyclic.contains(&next) {
            continue;
        }
        if on_path.contains(&next) {
            return Err(cycle_error(&path, &next.name));
        }
        on_path.insert(next.clone());
        path.push(visit(next));
    }
    Ok(())
}

fn nth_dependency(fleet: &Fleet, key: &Key, index: usize) -> Option<Key> {
    let name = fleet.live_work(key)?.spec.depends_on.get(index)?;
    Some(key.beside(&Name::subdomain(name).ok()?))
}

fn cycle_error(path: &[Visit], repeated: &str) -> Invalid {
    let cycle: Vec<_> = path
        .iter()
        .map(|visit| &*visit.key.name)
        .skip_while(|name| *name != repeated)
        .take(MAX_SHOWN_IN_CYCLE)
        .collect();
    let problem = format!("this makes a cycle: {} -> {repeated}", cycle.join(" -> "));
    Invalid::new("spec.dependsOn", problem)
}
