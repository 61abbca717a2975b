//! The columns of each kind of list.

use towline_common::model::{
    clock::Time,
    states::{CORDON, RolloutState},
    text::list_some,
};
use towline_proto::v1::{self, token_spec::Kind};

use super::{age, date, pairs, placement, rollout, table, taints, usage};

/// Which columns a table has.
#[derive(Clone, Copy)]
pub(crate) enum Columns {
    Usual,
    Wide,
}

/// A message that can be a row of a table.
pub(crate) trait Row: Sized {
    const COLUMNS: &[&str];
    /// What `-o wide` adds.
    const WIDE: &[&str] = &[];

    /// They follow the usual columns, in a table where some row has a value for them.
    const OPTIONAL: &[&str] = &[];

    /// For the usual columns and the wide ones.
    fn cells(&self, now: Time) -> Vec<String>;

    fn optional_cells(&self) -> Vec<String> {
        Vec::new()
    }

    fn header(columns: Columns) -> Vec<&'static str> {
        match columns {
            Columns::Usual => Self::COLUMNS.to_vec(),
            Columns::Wide => [Self::COLUMNS, Self::WIDE].concat(),
        }
    }

    fn row(&self, columns: Columns, now: Time) -> Vec<String> {
        let mut cells = self.cells(now);
        cells.truncate(Self::header(columns).len());
        cells
    }

    fn table(items: &[Self], columns: Columns, now: Time) -> String {
        let mut header = Self::header(columns);
        let mut rows: Vec<_> = items.iter().map(|item| item.row(columns, now)).collect();
        let optional: Vec<_> = items.iter().map(Self::optional_cells).collect();
        for (index, name) in Self::OPTIONAL.iter().enumerate().rev() {
            if optional.iter().all(|cells| cells[index].is_empty()) {
                continue;
            }
            header.insert(Self::COLUMNS.len(), name);
            for (row, cells) in rows.iter_mut().zip(&optional) {
                row.insert(Self::COLUMNS.len(), cells[index].clone());
            }
        }
        table::render(&header, rows)
    }
}

impl Row for v1::Cluster {
    const COLUMNS: &[&str] = &[
        "NAME",
        "STATE",
        "KUBERNETES",
        "AGENT",
        "NODES",
        "CPU",
        "MEMORY",
        "LAST SEEN",
    ];
    const WIDE: &[&str] = &["TAINTS", "LABELS"];

    fn cells(&self, now: Time) -> Vec<String> {
        let metadata = self.metadata.clone().unwrap_or_default();
        let status = self.status.clone().unwrap_or_default();
        let facts = status.facts.unwrap_or_default();
        let resources = facts.resources.unwrap_or_default();
        let is_cordoned = self
            .spec
            .iter()
            .flat_map(|spec| &spec.taints)
            .any(|taint| taint.key == CORDON);
        let cordoned = if is_cordoned { ",Cordoned" } else { "" };
        let held = if status.holds.is_empty() { "" } else { ",Held" };
        vec![
            metadata.name,
            status.state + cordoned + held,
            facts.kubernetes_version,
            status.agent_version,
            facts
                .nodes
                .map(|nodes| format!("{}/{}", nodes.ready, nodes.total))
                .unwrap_or_default(),
            usage(&resources, "cpu", 1.0, ""),
            usage(&resources, "memory", f64::from(1 << 30), "Gi"),
            age(status.last_seen_time, now),
            taints(self),
            pairs(&metadata.labels),
        ]
    }
}

impl Row for v1::Work {
    const COLUMNS: &[&str] = &[
        "NAME", "STATE", "HEALTHY", "REVISION", "OBJECTS", "ROLLOUT", "AGE",
    ];
    const WIDE: &[&str] = &["PLACEMENT", "LABELS", "MESSAGE"];
    const OPTIONAL: &[&str] = &["CHART", "OWNER", "DEGRADED", "HELD", "HEALTHY BEFORE"];

    fn optional_cells(&self) -> Vec<String> {
        let chart = self.status.as_ref().map(|status| status.chart.clone());
        let owner = self.metadata.as_ref().map(|it| it.owner.clone());
        let clusters = self.status.as_ref().and_then(|status| status.clusters);
        let clusters = clusters.unwrap_or_default();
        let is_rolled_back =
            rollout::of(self).is_some_and(|it| it.state == RolloutState::RolledBack);
        let healthy_before = if is_rolled_back {
            clusters.healthy_before
        } else {
            0
        };
        let counts =
            [clusters.degraded, clusters.held, healthy_before].map(|number| match number {
                0 => String::new(),
                number => number.to_string(),
            });
        let names = [chart.unwrap_or_default(), owner.unwrap_or_default()];
        names.into_iter().chain(counts).collect()
    }

    fn cells(&self, now: Time) -> Vec<String> {
        let metadata = self.metadata.clone().unwrap_or_default();
        let status = self.status.clone().unwrap_or_default();
        let clusters = status.clusters.unwrap_or_default();
        vec![
            metadata.name,
            status.state,
            format!("{}/{}", clusters.healthy, clusters.targets),
            status.revision.to_string(),
            status.objects.to_string(),
            status
                .rollout
                .as_ref()
                .map(rollout::state)
                .unwrap_or_default(),
            age(metadata.create_time, now),
            placement(self),
            pairs(&metadata.labels),
            status.message,
        ]
    }
}

impl Row for v1::Revision {
    const COLUMNS: &[&str] = &[
        "REVISION", "CREATED", "AUTHOR", "OBJECTS", "OUTCOME", "NOTE",
    ];
    const OPTIONAL: &[&str] = &["CHART", "MESSAGE"];

    fn optional_cells(&self) -> Vec<String> {
        vec![self.chart.clone(), self.message.clone()]
    }

    fn cells(&self, _: Time) -> Vec<String> {
        let Self {
            number,
            create_time,
            author,
            objects,
            outcome,
            note,
            ..
        } = self.clone();
        vec![
            number.to_string(),
            date(create_time),
            author,
            objects.to_string(),
            outcome,
            note,
        ]
    }
}

impl Row for v1::Token {
    const COLUMNS: &[&str] = &["ID", "TYPE", "FOR", "STATE", "USED", "EXPIRES", "CREATOR"];

    fn cells(&self, _: Time) -> Vec<String> {
        let metadata = self.metadata.clone().unwrap_or_default();
        let status = self.status.clone().unwrap_or_default();
        let (kind, subject, used) = match self.spec.clone().and_then(|spec| spec.kind) {
            Some(Kind::Join(grant)) => {
                let cluster = if grant.cluster.is_empty() {
                    "any cluster".into()
                } else {
                    grant.cluster
                };
                (
                    "join".into(),
                    cluster,
                    format!("{}/{}", status.used, grant.uses.max(1)),
                )
            }
            Some(Kind::Access(grant)) => (grant.role, grant.user, String::new()),
            None => Default::default(),
        };
        vec![
            metadata.name,
            kind,
            subject,
            status.state,
            used,
            date(status.expire_time),
            status.creator,
        ]
    }
}

impl Row for v1::Workspace {
    const COLUMNS: &[&str] = &["NAME", "AGE"];

    fn cells(&self, now: Time) -> Vec<String> {
        let metadata = self.metadata.clone().unwrap_or_default();
        vec![metadata.name, age(metadata.create_time, now)]
    }
}

impl Row for v1::Event {
    const COLUMNS: &[&str] = &["TIME", "ACTOR", "REASON", "WORK", "CLUSTER", "MESSAGE"];

    fn cells(&self, _: Time) -> Vec<String> {
        let Self {
            time,
            actor,
            reason,
            work,
            cluster,
            message,
            ..
        } = self.clone();
        vec![date(time), actor, reason, work, cluster, message]
    }
}

impl Row for v1::Service {
    const COLUMNS: &[&str] = &["NAME", "TYPE", "PORTS", "READY", "CLUSTERS", "CONFLICT"];
    const WIDE: &[&str] = &["MESSAGE"];

    fn cells(&self, _: Time) -> Vec<String> {
        let spec = self.spec.clone().unwrap_or_default();
        let status = self.status.clone().unwrap_or_default();
        let sum = |count: fn(&v1::ServiceSource) -> u32| {
            status
                .clusters
                .iter()
                .map(|source| u64::from(count(source)))
                .sum::<u64>()
        };
        let source = |source: &v1::ServiceSource| {
            format!(
                "{}{}",
                source.cluster,
                if source.silent { " (silent)" } else { "" }
            )
        };
        vec![
            self.metadata.clone().unwrap_or_default().name,
            spec.r#type,
            list_some(
                spec.ports
                    .iter()
                    .map(|port| format!("{}/{}", port.port, port.protocol)),
            ),
            format!(
                "{}/{}",
                sum(|source| source.ready_endpoints),
                sum(|source| source.endpoints)
            ),
            list_some(status.clusters.iter().map(source)),
            if status.conflict.is_empty() {
                "no"
            } else {
                "yes"
            }
            .into(),
            status.conflict,
        ]
    }
}
