//! Says each change once, with all the clusters that it holds for.

use std::collections::{BTreeMap, HashMap};

use prost::Message;
use towline_common::model::{names::Name, states::DiffProblem};
use towline_proto::v1::{DiffGroup, DiffWorksResponse, ObjectDiff};

/// Of one Work. Past this, objects are listed without their diffs.
const MAX_TEXT_BYTES: usize = 32 << 20;
const MAX_BYTES: usize = 4 * MAX_TEXT_BYTES;
/// A message takes no more objects once it is this large.
const MESSAGE_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
#[error(
    "the list of changes is over the limit of {} MiB; compare fewer Works or clusters at a time",
    MAX_BYTES >> 20
)]
pub(crate) struct TooManyChanges;

/// What holds for some clusters.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) objects: Vec<ObjectDiff>,
    /// Why the clusters could not be asked or rendered for, and the message that says so.
    pub(crate) problem: Option<(DiffProblem, String)>,
}

/// An index into [`Groups::cluster_sets`].
type SetIndex = u32;

/// The findings of one Work, each kept once.
#[derive(Default)]
pub(crate) struct Groups {
    /// The clusters of each call to `add`.
    cluster_sets: Vec<Vec<Name>>,
    objects: HashMap<ObjectDiff, Vec<SetIndex>>,
    problems: BTreeMap<(DiffProblem, String), Vec<SetIndex>>,
    /// Roughly the memory that `objects` takes.
    bytes: usize,
}

impl Groups {
    pub(crate) fn add(
        &mut self,
        clusters: Vec<Name>,
        findings: Findings,
    ) -> Result<(), TooManyChanges> {
        let set = self.cluster_sets.len() as SetIndex;
        self.cluster_sets.push(clusters);
        for object in findings.objects {
            self.add_object(set, object);
        }
        if let Some(problem) = findings.problem {
            self.problems.entry(problem).or_default().push(set);
        }
        if self.bytes > MAX_BYTES {
            return Err(TooManyChanges);
        }
        Ok(())
    }

    fn add_object(&mut self, set: SetIndex, mut object: ObjectDiff) {
        if self.bytes > MAX_TEXT_BYTES
            && !object.diff.is_empty()
            && !self.objects.contains_key(&object)
        {
            object.diff = format!(
                "\\ Left out: the diffs are over the limit of {} MiB\n",
                MAX_TEXT_BYTES >> 20
            );
        }
        let object_bytes = object.encoded_len() + size_of::<ObjectDiff>();
        let sets = self.objects.entry(object).or_default();
        if sets.is_empty() {
            self.bytes += object_bytes;
        } else {
            self.bytes += size_of::<SetIndex>();
        }
        sets.push(set);
    }

    /// The largest group first, and problems last.
    pub(crate) fn into_messages(self) -> Vec<DiffWorksResponse> {
        let mut objects_by_sets = BTreeMap::<_, Vec<_>>::new();
        for (object, sets) in self.objects {
            objects_by_sets.entry(sets).or_default().push(object);
        }
        let mut groups: Vec<_> = objects_by_sets
            .into_iter()
            .map(|(sets, objects)| (sorted_names(&self.cluster_sets, &sets), objects))
            .collect();
        groups.sort_by(|(a, _), (b, _)| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));

        let mut messages = Vec::new();
        for (clusters, objects) in groups {
            messages.push(heading(DiffGroup {
                clusters,
                ..DiffGroup::default()
            }));
            messages.extend(
                in_batches(objects)
                    .into_iter()
                    .map(|objects| DiffWorksResponse {
                        objects,
                        ..Default::default()
                    }),
            );
        }
        for ((problem, message), sets) in self.problems {
            messages.push(heading(DiffGroup {
                clusters: sorted_names(&self.cluster_sets, &sets),
                problem: problem.to_string(),
                message,
            }));
        }
        messages
    }
}

fn sorted_names(cluster_sets: &[Vec<Name>], chosen: &[SetIndex]) -> Vec<String> {
    let clusters = chosen.iter().flat_map(|&set| &cluster_sets[set as usize]);
    let mut names: Vec<_> = clusters.map(Name::to_string).collect();
    names.sort();
    names
}

fn heading(group: DiffGroup) -> DiffWorksResponse {
    DiffWorksResponse {
        group: Some(group),
        ..Default::default()
    }
}

/// Sorts the objects, and splits them into batches of about [`MESSAGE_BYTES`].
pub(super) fn in_batches(mut objects: Vec<ObjectDiff>) -> Vec<Vec<ObjectDiff>> {
    objects.sort_by(|a, b| (&a.namespace, &a.kind, &a.name).cmp(&(&b.namespace, &b.kind, &b.name)));
    let mut batches = Vec::new();
    let mut batch = Vec::new();
    let mut bytes = 0;
    for object in objects {
        bytes += object.encoded_len();
        batch.push(object);
        if bytes >= MESSAGE_BYTES {
            batches.push(std::mem::take(&mut batch));
            bytes = 0;
        }
    }
    if !batch.is_empty() {
        batches.push(batch);
    }
    batches
}
