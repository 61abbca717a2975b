//! What the member exports: each ServiceExport, and the records that stand for its Service.

use std::{collections::BTreeMap, sync::Arc};

use towline_common::model::{
    clock::Time,
    exports::{Content, ServiceId},
    names::Name,
};

use super::objects::Condition;

/// All of the member's ServiceExports at one moment.
pub(super) struct Offer(pub(super) BTreeMap<ServiceId, Export>);

/// A ServiceExport, and what it exports.
pub(super) struct Export {
    pub(super) uid: String,
    pub(super) service_export: ServiceExport,
    pub(super) records: Result<Vec<OfferedRecord>, Unexportable>,
}

/// A Service's definition, or one of its EndpointSlices.
pub(super) struct OfferedRecord {
    /// None for the definition.
    pub(super) slice: Option<Name>,
    pub(super) content: Content,
}

/// What matters of the ServiceExport object itself.
#[derive(Clone)]
pub(super) struct ServiceExport {
    pub(super) created: Time,
    pub(super) generation: i64,
    pub(super) conditions: Arc<[Condition]>,
}

/// Why a ServiceExport is not valid.
#[derive(Clone, Copy)]
pub(super) enum Unexportable {
    NoService,
    ExternalName,
    Imported,
}

impl Offer {
    /// The valid exports that fit in `max_bytes`. The oldest go first, so that a new one never
    /// displaces them.
    pub(super) fn within(&self, max_bytes: usize) -> BTreeMap<&ServiceId, &[OfferedRecord]> {
        let mut exports: Vec<_> = self.0.iter().collect();
        exports.sort_by_key(|(_, export)| export.service_export.created);
        let mut fitting = BTreeMap::new();
        let mut room = max_bytes;
        for (id, export) in exports {
            let Ok(records) = &export.records else {
                continue;
            };
            let cost: usize = records.iter().map(|record| record.content.cost()).sum();
            if cost <= room && !records.iter().any(|record| record.content.is_too_large()) {
                room -= cost;
                fitting.insert(id, records.as_slice());
            }
        }
        fitting
    }
}
