//! Gives one cluster its share of a Work's replicas, autoscalers' bounds and disruption budgets.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_common::model::{
    manifest::{ObjectId, items},
    names::Labels,
    selector,
    states::REPLICA_SHARE_ANNOTATION,
};
use towline_proto::v1::{LabelRequirement, LabelSelector, WorkSpec};

use super::workloads::{Divisible, find_divisible, is_autoscaler, whole_number};

/// One cluster's part of one workload. It is stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Portion {
    #[serde(rename = "replicas")]
    pub(crate) replicas: u32,
    /// The bounds of its autoscaler. Both are 0 if the cluster is to have none.
    #[serde(rename = "min", default)]
    pub(crate) min: u32,
    #[serde(rename = "max", default)]
    pub(crate) max: u32,
}

impl Portion {
    pub(crate) fn of(replicas: u32) -> Self {
        Self {
            replicas,
            ..Self::default()
        }
    }

    /// The replicas that its manifest gets.
    pub(crate) fn pods(self) -> u32 {
        match self.max {
            0 => self.replicas,
            max => self.replicas.max(self.min).min(max),
        }
    }
}

/// By the workload's name, as [`ObjectId`] displays it before any variable is replaced.
pub(crate) type Portions = BTreeMap<String, Portion>;

#[derive(Default)]
pub(super) struct Division {
    workloads: BTreeMap<ObjectId, (Divisible, Portion)>,
}

fn is_budget(id: &ObjectId) -> bool {
    id.is("policy", "PodDisruptionBudget")
}

impl Division {
    /// `shares` has the cluster's share of each number of replicas.
    pub(super) fn by_totals(
        spec: &WorkSpec,
        chart: &[String],
        shares: &BTreeMap<u32, u32>,
    ) -> Self {
        let with_share = |(id, divisible): (ObjectId, Divisible)| {
            let share = *shares.get(&divisible.written.unwrap_or(1))?;
            Some((
                id,
                (
                    Divisible {
                        autoscaler: None,
                        ..divisible
                    },
                    Portion::of(share),
                ),
            ))
        };
        Self {
            workloads: find_divisible(spec, chart)
                .into_iter()
                .filter_map(with_share)
                .collect(),
        }
    }

    /// Fails with a workload that has no portion.
    pub(super) fn by_workloads(
        spec: &WorkSpec,
        chart: &[String],
        portions: &Portions,
    ) -> Result<Self, Box<ObjectId>> {
        let with_portion =
            |(id, divisible): (ObjectId, Divisible)| match portions.get(&id.to_string()) {
                Some(portion) => Ok((id, (divisible, *portion))),
                None => Err(Box::new(id)),
            };
        let workloads = find_divisible(spec, chart).into_iter().map(with_portion);
        Ok(Self {
            workloads: workloads.collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn may_change(&self, id: &ObjectId) -> bool {
        self.workloads.contains_key(id)
            || !self.workloads.is_empty() && (is_autoscaler(id) || is_budget(id))
    }

    fn scaled_by(&self, id: &ObjectId) -> Option<Portion> {
        let mut workloads = self.workloads.values().filter(|_| is_autoscaler(id));
        let found = workloads.find(|(it, _)| it.autoscaler.as_ref().is_some_and(|it| it.id == *id));
        found.map(|(_, portion)| *portion)
    }

    /// An autoscaler's maximum cannot be 0.
    pub(super) fn leaves_out(&self, id: &ObjectId) -> bool {
        self.scaled_by(id).is_some_and(|portion| portion.max == 0)
    }

    pub(super) fn apply(&self, id: &ObjectId, object: &mut Value) {
        if let Some((divisible, portion)) = self.workloads.get(id) {
            set_replicas(object, divisible, *portion);
        } else if let Some(portion) = self.scaled_by(id) {
            object["spec"]["minReplicas"] = portion.min.into();
            object["spec"]["maxReplicas"] = portion.max.into();
        } else if is_budget(id)
            && let Some(spec) = object.get_mut("spec")
        {
            self.divide_budget(&id.namespace, spec);
        }
    }

    /// It is rounded so that a budget which lets a node be drained still does on every cluster.
    fn divide_budget(&self, namespace: &str, spec: &mut Value) {
        let Some(wanted) = read_selector(&spec["selector"]) else {
            return;
        };
        let mut total = 0;
        let mut share = 0;
        for (id, (divisible, portion)) in &self.workloads {
            let labels = Labels::deserialize(&divisible.labels).unwrap_or_default();
            if id.namespace == namespace && selector::matches(&wanted, &labels) {
                total += u128::from(divisible.total());
                share += u128::from(portion.replicas);
            }
        }
        if total == 0 {
            return;
        }
        if let Some(least) = whole_number(&spec["minAvailable"]) {
            spec["minAvailable"] = ((u128::from(least) * share / total) as u64).into();
        }
        if let Some(most) = whole_number(&spec["maxUnavailable"]) {
            spec["maxUnavailable"] =
                ((u128::from(most) * share.max(1)).div_ceil(total) as u64).into();
        }
    }
}

fn set_replicas(object: &mut Value, divisible: &Divisible, portion: Portion) {
    if let Some((parent, field)) = divisible.pointer.rsplit_once('/')
        && let Some(Value::Object(parent)) = object.pointer_mut(parent)
    {
        parent.insert(
            field.replace("~1", "/").replace("~0", "~"),
            portion.pods().into(),
        );
    }
    if divisible.autoscaler.is_some()
        && let annotations @ (Value::Null | Value::Object(_)) =
            &mut object["metadata"]["annotations"]
    {
        annotations[REPLICA_SHARE_ANNOTATION] = portion.replicas.to_string().into();
    }
}

fn read_selector(written: &Value) -> Option<LabelSelector> {
    written.as_object()?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let requirement = |it: &Value| LabelRequirement {
        key: text(&it["key"]),
        operator: text(&it["operator"]),
        values: items(&it["values"]).map(text).collect(),
    };
    Some(LabelSelector {
        match_labels: Labels::deserialize(&written["matchLabels"]).unwrap_or_default(),
        match_expressions: items(&written["matchExpressions"])
            .map(requirement)
            .collect(),
    })
}
