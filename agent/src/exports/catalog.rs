//! The workspace's exports as the broker last told them. It outlives the session, so an outage
//! empties nothing.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;
use towline_common::model::{
    Invalid,
    bundle::Digest,
    exports::{Content, Merged, RecordId, ServiceId, merge},
    names::Name,
};
use towline_proto::v1::{ExportRecord, ServiceDefinition, ServiceSlice};

/// Every cluster's exported Services, from which this member's imports are made.
pub(super) struct Catalog {
    pub(super) records: BTreeMap<RecordId, Record>,
    /// Clusters that the member had imports from when the agent started, and that the broker has
    /// not yet spoken of. What came from them stays as it is. None until the member has been read.
    pub(super) awaited: Option<BTreeSet<Name>>,
    /// A whole batch has come since the start. Before that, nothing is written.
    pub(super) is_synced: bool,
    /// None while batches are coming.
    pub(super) disconnected_since: Option<Instant>,
    /// The member's own name.
    pub(super) cluster: Name,
    /// The most that the broker takes of one cluster's exports.
    pub(super) max_bytes: usize,
}

/// One cluster's definition of a Service, or one of its EndpointSlices.
pub(super) struct Record {
    pub(super) content: Content,
    pub(super) part: Part,
}

pub(super) enum Part {
    Definition(Box<ServiceDefinition>),
    /// `shape` is the digest of as much as this release understands, which is what the member
    /// should hold.
    Slice {
        is_ipv4: bool,
        shape: Digest,
    },
}

impl Default for Catalog {
    fn default() -> Self {
        Self {
            records: BTreeMap::new(),
            awaited: None,
            is_synced: false,
            disconnected_since: Some(Instant::now()),
            cluster: Name::default(),
            max_bytes: usize::MAX,
        }
    }
}

/// None withdraws the record.
pub(super) fn read(record: ExportRecord) -> Result<(RecordId, Option<Record>), Invalid> {
    let id = RecordId::of(&record)?;
    let Some(content) = Content::from_bytes(record.content) else {
        return Ok((id, None));
    };
    let part = match id.slice {
        None => content.decode().map(Part::Definition),
        Some(_) => content.decode().map(|slice: ServiceSlice| Part::Slice {
            is_ipv4: slice.address_type == "IPv4",
            shape: Content::of(&slice).digest,
        }),
    };
    let part = part.map_err(|error| Invalid::new("content", error.to_string()))?;
    Ok((id, Some(Record { content, part })))
}

impl Catalog {
    /// `settled` names the awaited clusters that the broker has now spoken of.
    pub(super) fn apply_batch(
        &mut self,
        changes: Vec<(RecordId, Option<Record>)>,
        settled: &BTreeSet<String>,
    ) {
        for (id, record) in changes {
            match record {
                Some(record) => self.records.insert(id, record),
                None => self.records.remove(&id),
            };
        }
        if let Some(awaited) = &mut self.awaited {
            awaited.retain(|cluster| !settled.contains(&**cluster));
        }
        self.is_synced = true;
        self.disconnected_since = None;
    }

    pub(super) fn awaits(&self, cluster: &Name) -> bool {
        self.awaited
            .as_ref()
            .is_none_or(|awaited| awaited.contains(cluster))
    }

    pub(super) fn records_of(
        &self,
        service: &ServiceId,
    ) -> impl Iterator<Item = (&RecordId, &Record)> {
        self.records
            .range(RecordId::lower_bound(service)..)
            .take_while(move |(id, _)| id.service == *service)
    }

    pub(super) fn merged(&self, service: &ServiceId) -> Option<Merged> {
        let definitions = self
            .records_of(service)
            .filter_map(|(id, record)| match &record.part {
                Part::Definition(definition) => Some((&id.cluster, &**definition)),
                Part::Slice { .. } => None,
            });
        merge(definitions)
    }
}
