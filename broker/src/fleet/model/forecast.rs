//! What a chart has rendered, as decisions see it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use towline_common::model::manifest::ObjectId;

use crate::fleet::records::{AssignmentKey, Key, Place, RunningChart};

/// The objects of one output of helm, under the rules of one revision.
pub(crate) struct ChartObjects {
    pub(crate) ids: BTreeSet<ObjectId>,
    pub(crate) places: BTreeSet<Place>,
    /// The numbers of replicas that its workloads ask for.
    pub(crate) replicas: BTreeSet<u32>,
    pub(crate) divides_by_workload: bool,
    pub(crate) running: RunningChart,
}

/// What a change would give the clusters on which it was tried, by Work. A decision cannot run helm,
/// so this is made before it.
pub(crate) type Forecast = Arc<BTreeMap<Key, WorkForecast>>;

#[derive(Default)]
pub(crate) struct WorkForecast {
    pub(crate) samples: Vec<Sample>,
    /// What the Work's chart gave those clusters before.
    pub(crate) had: BTreeSet<ObjectId>,
    /// Those of them that at least one of the clusters loses.
    pub(crate) dropped: BTreeSet<ObjectId>,
    /// It could not be rendered for some of the clusters that it was to be tried on.
    pub(crate) is_partial: bool,
    /// The failures that the renderer is going to meet too.
    pub(crate) warnings: Vec<String>,
}

/// One cluster, which stands for those that are like it.
pub(crate) struct Sample {
    pub(crate) at: AssignmentKey,
    /// None if the revision has no chart.
    pub(crate) objects: Option<Arc<ChartObjects>>,
}

impl WorkForecast {
    pub(crate) fn outputs(&self) -> impl Iterator<Item = &ChartObjects> {
        self.samples.iter().filter_map(|it| it.objects.as_deref())
    }

    /// What the chart gives any of the clusters.
    pub(crate) fn wanted(&self) -> BTreeSet<&ObjectId> {
        self.outputs().flat_map(|objects| &objects.ids).collect()
    }
}
