//! Says each change once, with all the clusters that it holds for.

use std::collections::{BTreeMap, HashMap};

use prost::Message;
use towline_common::model::{names::Name, states::DiffProblem};
use towline_proto::v1::{DiffGroup, DiffWorksResponse, ObjectDiff};

/// Of one Work. Past this, objects are listed without their diffs.
const MAX_TEXT_BYTES: usize = 32 << 20;
const MAX_BYTES: usize = 4 * MAX_TEXT_BYTES;
const MESSAGE_BYTES: usize = 64 << 10;

/// What holds for some clusters.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) objects: Vec<ObjectDiff>,
    pub(crate) problem: Option<(DiffProblem, String)>,
}

#[derive(Default)]
pub(crate) struct Groups {
    /// The clusters of each call to `add`.
    lots: Vec<Vec<Name>>,
    /// Each with its lots, by index.
    objects: HashMap<ObjectDiff, Vec<u32>>,
    problems: BTreeMap<(DiffProblem, String), Vec<u32>>,
    bytes: usize,
}

impl Groups {
    pub(crate) fn add(&mut self, clusters: Vec<Name>, findings: Findings) -> Result<(), String> {
        let lot = self.lots.len() as u32;
        self.lots.push(clusters);
        for mut object in findings.objects {
            if self.bytes > MAX_TEXT_BYTES
                && !object.diff.is_empty()
                && !self.objects.contains_key(&object)
            {
                object.diff = format!(
                    "\\ Left out: the diffs are over the limit of {} MiB\n",
                    MAX_TEXT_BYTES >> 20
                );
            }
            let bytes = object.encoded_len() + size_of::<ObjectDiff>();
            let lots = self.objects.entry(object).or_default();
            self.bytes += if lots.is_empty() {
                bytes
            } else {
                size_of_val(&lot)
            };
            lots.push(lot);
        }
        if let Some(problem) = findings.problem {
            self.problems.entry(problem).or_default().push(lot);
        }
        if self.bytes > MAX_BYTES {
            return Err(format!(
                "the list of changes is over the limit of {} MiB; compare fewer Works or clusters at a time",
                MAX_BYTES >> 20
            ));
        }
        Ok(())
    }

    /// The largest group first, and problems last.
    pub(crate) fn into_messages(self) -> Vec<DiffWorksResponse> {
        let names = |lots: &[u32]| {
            let mut names: Vec<_> = lots
                .iter()
                .flat_map(|lot| &self.lots[*lot as usize])
                .map(Name::to_string)
                .collect();
            names.sort();
            names
        };
        let mut by_lots = BTreeMap::<_, Vec<_>>::new();
        for (object, lots) in self.objects {
            by_lots.entry(lots).or_default().push(object);
        }
        let mut groups: Vec<_> = by_lots
            .into_iter()
            .map(|(lots, objects)| (names(&lots), objects))
            .collect();
        groups.sort_by(|(a, _), (b, _)| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));

        let heading = |group| DiffWorksResponse {
            group: Some(group),
            ..Default::default()
        };
        let mut messages = Vec::new();
        for (clusters, mut objects) in groups {
            messages.push(heading(DiffGroup {
                clusters,
                ..DiffGroup::default()
            }));
            objects.sort_by(|a, b| {
                (&a.namespace, &a.kind, &a.name).cmp(&(&b.namespace, &b.kind, &b.name))
            });
            let mut objects = objects.into_iter().peekable();
            while objects.peek().is_some() {
                let (mut batch, mut bytes) = (Vec::new(), 0);
                while let Some(object) = objects.next_if(|_| bytes < MESSAGE_BYTES) {
                    bytes += object.encoded_len();
                    batch.push(object);
                }
                messages.push(DiffWorksResponse {
                    objects: batch,
                    ..Default::default()
                });
            }
        }
        for ((problem, message), lots) in self.problems {
            messages.push(heading(DiffGroup {
                clusters: names(&lots),
                problem: problem.to_string(),
                message,
            }));
        }
        messages
    }
}
