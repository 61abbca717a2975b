//! Works out what goes into one cluster's content, and records the content once it has been rendered.

// SHIM
pub(crate) use self::RenderRequest as Wanted;

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use towline_common::model::{
    bundle::{Digest, Packed},
    names::Name,
    selector,
    states::AssignmentState,
};
use towline_proto::v1::Override;

use super::{
    Fleet, Tx,
    assigning::Shares,
    events::Event,
    records::{
        Assignment, AssignmentKey, Desired, Key, RenderState, Rendering, Report, Revision, Work,
    },
};
use crate::render::Recipe;

/// Content that an assignment waits for.
pub(crate) struct RenderRequest {
    pub(crate) inputs: Digest,
    pub(crate) template: Digest,
    /// None if the revision's bundle goes as it is.
    pub(crate) recipe: Option<Recipe>,
}

/// `Ok(None)` is the revision's own bundle.
pub(crate) type RenderResult = Result<Option<Packed>, String>;

impl Work {
    /// Whether two clusters may get different content from the latest revision.
    pub(crate) fn is_rendered(&self) -> bool {
        self.latest.template.is_some() || self.divides_replicas()
    }

    pub(crate) fn divides_replicas(&self) -> bool {
        self.placement().divide_replicas.is_some()
    }
}

impl Assignment {
    /// The last revision that the cluster has been able to start on.
    fn started(&self) -> Option<u32> {
        let ordered = if let Desired::Run { revision, .. } = self.order {
            Some(revision)
        } else {
            None
        };
        let is_unsupported = |report: &Report| {
            report.state == AssignmentState::Failed
                && report.status.decode().reason == "Unsupported"
        };
        if ordered == self.revision()
            && (self.waits_for_dependency() || self.answer().is_some_and(is_unsupported))
        {
            return self.previous;
        }
        ordered.or(self.revision())
    }

    /// Remembers what the cluster comes from, as it is about to be given `next`.
    fn note_succession(&mut self, next: Option<&Revision>, latest: u32) {
        let current = self.revision();
        if current == next.map(|revision| revision.number) {
            return;
        }
        // An earlier revision brings objects back, and what later ones said of those must follow.
        if let Some(earlier) = next.filter(|next| next.number < latest) {
            self.settled = self.settled.min(earlier.created.0);
        }
        self.missed_rollback_to = self.unanswered_rollback();
        self.previous = self
            .started()
            .filter(|started| next.is_some_and(|next| *started < next.number));
        let content = next.map(|revision| revision.restores.unwrap_or(revision.number));
        self.rollback_to =
            content.filter(|content| current.is_some_and(|current| current > *content));
    }
}

impl Fleet {
    fn recipe(&self, key: &Key, revision: &Revision, shares: &Shares) -> Option<Recipe> {
        let shares = shares
            .iter()
            .flat_map(|shares| shares.iter())
            .filter(|(total, _)| revision.replicas.contains(total));
        let mut recipe = Recipe {
            shares: shares.map(|(total, share)| (*total, *share)).collect(),
            ..Recipe::default()
        };
        let Some(template) = &revision.template else {
            return Some(recipe).filter(|recipe| !recipe.shares.is_empty());
        };
        let cluster = self.clusters.get(key)?;
        let selects = |change: &Override| {
            (change.clusters.is_empty() || change.clusters.iter().any(|name| *name == *key.name))
                && change
                    .selector
                    .as_ref()
                    .is_none_or(|wanted| selector::matches(wanted, &cluster.meta.labels))
        };
        let overrides = template.targets.overrides.iter().enumerate();
        recipe.overrides = overrides
            .filter(|(_, change)| selects(change))
            .map(|(index, _)| index)
            .collect();
        let value = |name: &String| Some((name.clone(), self.variable(key, name)?.to_owned()));
        recipe.values = template.variables.iter().filter_map(value).collect();
        Some(recipe)
    }

    /// `variable` is what follows `${cluster.`.
    pub(super) fn variable(&self, key: &Key, variable: &str) -> Option<&str> {
        let (key, cluster) = self.clusters.get_key_value(key)?;
        let value = match variable.split_once('.') {
            None => return key.name.rsplit('/').next(),
            Some(("labels", name)) => cluster.meta.labels.get(name),
            Some(("claims", name)) => self.claims(key)?.get(name),
            Some(("vars", name)) => cluster.settings.vars.get(name),
            Some(("secrets", name)) => self.vaults.get(key)?.0.get(name),
            Some(_) => None,
        };
        value.map(String::as_str)
    }

    /// For the latest revision. None if its bundle goes as it is.
    pub(crate) fn recipe_for(&self, work: &Key, cluster: &Key) -> Option<Recipe> {
        let assignment = self
            .assignments
            .get(&AssignmentKey::new(work, &cluster.name));
        self.recipe(
            cluster,
            &self.works.get(work)?.latest,
            &assignment.and_then(|it| it.shares.clone()),
        )
    }

    /// [`Self::recipe_for`] each cluster that the Work belongs on.
    pub(crate) fn recipes(&self, work: &Key) -> BTreeMap<Name, Option<Recipe>> {
        let chosen = self
            .assignments_of(work, Name::default())
            .filter(|(_, assignment)| !assignment.is_leaving());
        chosen
            .map(|(key, _)| {
                (
                    key.cluster.name.clone(),
                    self.recipe_for(work, &key.cluster),
                )
            })
            .collect()
    }

    /// What waits to be rendered on the clusters that sort after `cluster`.
    pub(crate) fn unrendered_after(
        &self,
        cluster: Option<&Key>,
    ) -> impl Iterator<Item = &AssignmentKey> {
        let first = cluster.map(|cluster| AssignmentKey {
            cluster: cluster.clone(),
            work: Name::default(),
        });
        let rest = self.unrendered.range((
            first.map_or(Bound::Unbounded, Bound::Included),
            Bound::Unbounded,
        ));
        rest.skip_while(move |key| Some(&key.cluster) == cluster)
    }

    pub(crate) fn wanted(&self, key: &AssignmentKey) -> Option<RenderRequest> {
        let assignment = self
            .assignments
            .get(key)
            .filter(|assignment| assignment.awaits_rendering())?;
        let rendering = assignment.rendering.as_ref()?;
        let revision = self
            .works
            .get(&key.work_key())?
            .revision(rendering.revision)?;
        let recipe = self.recipe(&key.cluster, revision, &assignment.shares);
        Some(RenderRequest {
            inputs: rendering.inputs,
            template: revision.digest,
            recipe,
        })
    }
}

impl Tx {
    /// Points an assignment at a revision: at once if its content is at hand, and else once it has been rendered.
    pub(super) fn give(
        &self,
        key: &AssignmentKey,
        next: &mut Assignment,
        work: &Work,
        revision: Option<u32>,
    ) {
        let revision = revision.and_then(|number| work.revision(number));
        next.note_succession(revision, work.latest.number);
        let Some(revision) = revision else {
            let was_told = next.order != Desired::Wait { was_told: false };
            return (next.order, next.rendering) = (Desired::Wait { was_told }, None);
        };
        let recipe = self.recipe(&key.cluster, revision, &next.shares);
        let may_go_now = next.digest() == Some(revision.digest)
            || !self.defers_content && !next.awaits_rendering();
        if recipe.is_none() && may_go_now {
            return (next.order, next.rendering) = (
                Desired::Run {
                    revision: revision.number,
                    digest: revision.digest,
                },
                None,
            );
        }
        let salt = self
            .workspaces
            .get(&key.cluster.workspace)
            .map(|workspace| workspace.salt);
        let inputs = Digest::of(
            serde_json::json!([salt, revision.digest, recipe])
                .to_string()
                .as_bytes(),
        );
        let known = next
            .rendering
            .as_ref()
            .filter(|rendering| rendering.inputs == inputs);
        let takes_claims = revision
            .template
            .iter()
            .flat_map(|it| &it.variables)
            .any(|name| name.starts_with("claims."));
        let state = match known.map(|rendering| &rendering.state) {
            _ if takes_claims
                && self
                    .clusters
                    .get(&key.cluster.host())
                    .is_some_and(|it| it.link.facts.is_none()) =>
            {
                RenderState::AwaitsClaims
            }
            None | Some(RenderState::AwaitsClaims) => RenderState::NotYet,
            Some(state) => state.clone(),
        };
        if let (RenderState::Done, Some(digest)) = (&state, next.digest()) {
            next.order = Desired::Run {
                revision: revision.number,
                digest,
            };
        }
        // A revision that has been taken back must not reach the cluster while the earlier one is being rendered.
        if matches!(next.order, Desired::Run { revision: ordered, .. } if ordered > revision.number)
        {
            next.order = Desired::Wait { was_told: true };
        }
        next.rendering = Some(Arc::new(Rendering {
            revision: revision.number,
            inputs,
            state,
        }));
    }
}

/// A result is dropped if its assignment has moved on meanwhile.
pub(crate) fn record(tx: &mut Tx, key: &AssignmentKey, inputs: Digest, result: &RenderResult) {
    let Some(wanted) = tx.wanted(key).filter(|wanted| wanted.inputs == inputs) else {
        return;
    };
    let mut next = (*tx.assignments[key]).clone();
    let revision = next.revision().unwrap_or_default();
    let rendering = |state| {
        Some(Arc::new(Rendering {
            revision,
            inputs,
            state,
        }))
    };
    match result {
        Ok(None) => {
            (next.order, next.rendering) = (
                Desired::Run {
                    revision,
                    digest: wanted.template,
                },
                None,
            )
        }
        Ok(Some(bundle)) => {
            (next.order, next.rendering) = (
                Desired::Run {
                    revision,
                    digest: bundle.digest,
                },
                rendering(RenderState::Done),
            );
            tx.add_bundle(bundle.clone());
        }
        Err(problem) => {
            let mut problem = problem.clone();
            tx.scrub(&key.cluster, &mut problem);
            tx.note(
                Event::new("AssignmentFailed", &problem)
                    .on_work(&key.work_key())
                    .on_cluster(&key.cluster),
            );
            next.rendering = rendering(RenderState::Failed(problem));
        }
    }
    tx.issue(key, next, false);
}

#[cfg(test)]
mod tests {
    use towline_proto::v1::{ClusterFacts, WorkSpec};

    use super::*;
    use crate::fleet::{
        links::{self, StatusUpdate},
        records::Encoded,
        views,
        world::{World, key, spec},
    };

    #[test]
    fn a_round_of_rendering_resumes_at_the_start_of_a_cluster() {
        let mut world = World::with_clusters(&["a", "b"]);
        let rendered = |object| WorkSpec {
            substitute: true,
            ..spec("", &[object])
        };
        world
            .apply_all(
                [("first", rendered("one")), ("last", rendered("two"))],
                false,
            )
            .unwrap();
        let after = key("a");
        let rest = world
            .fleet
            .unrendered_after(Some(&after))
            .map(|at| format!("{}@{}", at.work, at.cluster.name));
        assert_eq!(rest.collect::<Vec<_>>(), ["first@b", "last@b"]);
    }

    #[test]
    fn content_that_takes_claims_waits_for_the_first_facts_and_does_not_fail() {
        let mut world = World::with_clusters(&["a"]);
        world
            .apply_spec(
                "web",
                WorkSpec {
                    substitute: true,
                    ..spec("", &["'${cluster.claims.zone}'"])
                },
                false,
            )
            .unwrap();
        let at = AssignmentKey::new(&key("web"), &key("a").name);
        let reason = |world: &mut World| {
            world.render();
            views::assignment(&world.fleet, &at, &world.fleet.assignments[&at])
                .status
                .unwrap()
                .reason
        };
        assert_eq!(reason(&mut world), "AwaitingClaims");
        let facts = Some((
            Encoded::new(&ClusterFacts::default()),
            [("zone".into(), "north".into())].into(),
        ));
        let (identity, session) = world.agents["a"].clone();
        world
            .change(|tx| {
                links::report(
                    tx,
                    &identity,
                    session,
                    StatusUpdate {
                        facts,
                        ..StatusUpdate::default()
                    },
                )
            })
            .unwrap();
        assert_eq!(reason(&mut world), "Delivering");
    }
}
