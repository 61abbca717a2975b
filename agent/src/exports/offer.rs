//! What the member exports: each ServiceExport, and the records that stand for its Service.

use std::{collections::BTreeMap, sync::Arc};

use towline_common::model::{
    clock::Time,
    exports::{Content, ServiceId},
    names::Name,
};

use super::objects::Condition;

pub(super) struct Offer(pub(super) BTreeMap<ServiceId, Export>);

pub(super) struct Export {
    pub(super) uid: String,
    pub(super) request: ServiceExport,
    /// By slice, with None for the definition.
    pub(super) records: Result<Vec<(Option<Name>, Content)>, Unexportable>,
}

/// A ServiceExport.
#[derive(Clone)]
pub(super) struct ServiceExport {
    pub(super) created: Time,
    pub(super) generation: i64,
    pub(super) conditions: Arc<[Condition]>,
}

#[derive(Clone, Copy)]
pub(super) enum Unexportable {
    NoService,
    ExternalName,
    Imported,
}

impl Offer {
    /// The valid exports that fit in `max_bytes`. The oldest go first, so that a new one never displaces them.
    pub(super) fn within(
        &self,
        max_bytes: usize,
    ) -> BTreeMap<&ServiceId, &[(Option<Name>, Content)]> {
        let valid = self
            .0
            .iter()
            .filter_map(|(id, it)| Some((it.request.created, id, it.records.as_deref().ok()?)));
        let (mut valid, mut room) = (valid.collect::<Vec<_>>(), max_bytes);
        valid.sort_by_key(|(created, ..)| *created);
        valid.retain(|(.., records)| {
            let cost = records.iter().map(|(_, content)| content.cost()).sum();
            let fits = cost <= room && !records.iter().any(|(_, content)| content.is_too_large());
            room -= if fits { cost } else { 0 };
            fits
        });
        valid
            .into_iter()
            .map(|(_, id, records)| (id, records))
            .collect()
    }
}
