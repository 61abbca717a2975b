//! What the member holds of this broker's imports.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use towline_common::model::{
    bundle::Digest,
    exports::{Content, ServiceId},
    names::Name,
};
use towline_proto::v1::ServiceDefinition;

use super::dirty::DirtySet;
use crate::{
    exports::{
        context::Context,
        labels::{IMPORT_LABEL, IMPORTED_LABEL, SERVICE_LABEL, SOURCE_LABEL},
        objects::{self, Condition, Meta, ObjectKey, Spec, ZoneHints},
        reflector::Reflector,
        served::Served,
    },
    member::escape,
};

/// The kinds of object that make up an import.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Import,
    Service,
    Slice,
}

impl Kind {
    /// An empty namespace is all of them.
    pub(super) fn collection(self, served: &Served, namespace: &str) -> String {
        let (root, plural) = match self {
            Self::Import => (format!("/apis/{}", served.import_api()), "serviceimports"),
            Self::Service => ("/api/v1".into(), "services"),
            Self::Slice => ("/apis/discovery.k8s.io/v1".into(), "endpointslices"),
        };
        if namespace.is_empty() {
            format!("{root}/{plural}")
        } else {
            format!("{root}/namespaces/{namespace}/{plural}")
        }
    }
}

/// What the member gave a derived Service. The IPs are in the order of the families, and a headless
/// one has none.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Addresses {
    pub(super) ips: Vec<String>,
    pub(super) families: Vec<String>,
}

impl Addresses {
    fn of(spec: &Spec) -> Self {
        Self {
            ips: spec.ips(),
            families: spec.ip_families.clone(),
        }
    }
}

/// A ServiceImport on the member.
pub(super) struct Import {
    pub(super) definition: ServiceDefinition,
    pub(super) addresses: Addresses,
    pub(super) generation: i64,
    pub(super) clusters: BTreeSet<Name>,
    pub(super) conditions: Vec<Condition>,
}

/// The Service that gives an import its IP.
pub(super) struct DerivedService {
    import: Name,
    /// The UID of the ServiceImport that owns it.
    pub(super) owner: String,
    pub(super) definition: ServiceDefinition,
    pub(super) addresses: Addresses,
    /// Nobody has given it a selector or another type.
    pub(super) is_plain: bool,
}

/// An imported EndpointSlice.
pub(super) struct Slice {
    import: Name,
    pub(super) owner: String,
    pub(super) service: Option<Name>,
    pub(super) cluster: Option<Name>,
    /// The digest of its ports and endpoints, to compare with the catalog's.
    pub(super) shape: Digest,
    pub(super) zone_hints: ZoneHints,
}

/// Watched only once there is something to import, so that an idle agent does not pay for them.
pub(super) struct PartWatches {
    pub(super) services: Reflector<DerivedService>,
    pub(super) slices: Reflector<Slice>,
    pub(super) namespaces: Reflector<()>,
}

/// The watches of all that carries this broker's import label.
pub(super) struct LiveImports {
    selector: String,
    pub(super) imports: Reflector<Import>,
    pub(super) parts: OnceLock<PartWatches>,
}

/// An observer that marks the import to which a changed object belongs.
fn mark<T>(
    dirty: &Arc<DirtySet>,
    import: fn(&ObjectKey, &T) -> Name,
) -> impl Fn(Option<(&ObjectKey, &T)>) + use<T> {
    let dirty = dirty.clone();
    move |change| match change {
        Some((id, value)) => dirty.mark(ServiceId {
            namespace: id.namespace.clone(),
            name: import(id, value),
        }),
        None => dirty.mark_all(),
    }
}

impl LiveImports {
    pub(super) fn watch(context: &Arc<Context>, broker: &str, dirty: &Arc<DirtySet>) -> Self {
        let selector = format!(
            "?labelSelector={}",
            escape(&format!("{IMPORTED_LABEL}={broker}"))
        );
        let suffix = selector.clone();
        let query = move |served: &Served| Kind::Import.collection(served, "") + &suffix;
        let imports =
            Reflector::watch_served(context, query, import, mark(dirty, |id, _| id.name.clone()));
        Self {
            selector,
            imports,
            parts: OnceLock::new(),
        }
    }

    pub(super) fn watch_parts(&self, context: &Arc<Context>, dirty: &Arc<DirtySet>) {
        self.parts.get_or_init(|| {
            let query = |kind: Kind| kind.collection(&context.served.borrow(), "") + &self.selector;
            let all = dirty.clone();
            PartWatches {
                services: Reflector::watch(
                    context,
                    query(Kind::Service),
                    derived,
                    mark(dirty, |_, it: &DerivedService| it.import.clone()),
                ),
                slices: Reflector::watch(
                    context,
                    query(Kind::Slice),
                    slice,
                    mark(dirty, |_, it: &Slice| it.import.clone()),
                ),
                namespaces: Reflector::watch(
                    context,
                    "/api/v1/namespaces?".into(),
                    |_, _| Some(()),
                    move |_| all.mark_all(),
                ),
            }
        });
    }

    pub(super) fn is_current(&self) -> bool {
        let are_parts_current = self.parts.get().is_none_or(|parts| {
            parts.services.is_current()
                && parts.slices.is_current()
                && parts.namespaces.is_current()
        });
        are_parts_current && self.imports.is_current()
    }

    /// Every cluster that something has been imported from.
    pub(super) fn sources(&self) -> BTreeSet<Name> {
        let mut sources: BTreeSet<_> = self
            .imports
            .entries()
            .values()
            .flat_map(|it| it.value.clusters.clone())
            .collect();
        if let Some(parts) = self.parts.get() {
            let slices = parts.slices.entries();
            sources.extend(slices.values().filter_map(|it| it.value.cluster.clone()));
        }
        sources
    }

    /// Every import of which the member has any part.
    pub(super) fn services(&self) -> BTreeSet<ServiceId> {
        let id = |id: &ObjectKey, name: &Name| ServiceId {
            namespace: id.namespace.clone(),
            name: name.clone(),
        };
        let mut services: BTreeSet<_> = self.imports.entries().keys().cloned().collect();
        if let Some(parts) = self.parts.get() {
            for (key, service) in parts.services.entries().iter() {
                services.insert(id(key, &service.value.import));
            }
            for (key, slice) in parts.slices.entries().iter() {
                services.insert(id(key, &slice.value.import));
            }
        }
        services
    }
}

fn import(meta: &Meta, object: &str) -> Option<Import> {
    let spec = Spec::of(object);
    let status = objects::status(object);
    Some(Import {
        definition: ServiceDefinition {
            ip_family: String::new(),
            ..spec.definition()
        },
        addresses: Addresses::of(&spec),
        generation: meta.generation,
        clusters: status
            .clusters
            .iter()
            .filter_map(|it| Name::label(&it.cluster).ok())
            .collect(),
        conditions: status.conditions,
    })
}

fn derived(meta: &Meta, object: &str) -> Option<DerivedService> {
    let spec = Spec::of(object);
    let mut definition = spec.definition();
    if spec.ip_family_policy != "SingleStack" {
        definition.ip_family.clear();
    }
    let is_plain = spec.r#type == "ClusterIP" && spec.selector.is_empty();
    Some(DerivedService {
        import: meta.label(IMPORT_LABEL)?,
        owner: meta.owner(),
        definition,
        addresses: Addresses::of(&spec),
        is_plain,
    })
}

fn slice(meta: &Meta, object: &str) -> Option<Slice> {
    Some(Slice {
        import: meta.label(IMPORT_LABEL)?,
        owner: meta.owner(),
        service: meta.label(SERVICE_LABEL),
        cluster: meta.label(SOURCE_LABEL),
        shape: Content::of(&objects::slice(object)?).digest,
        zone_hints: objects::zone_hints(object),
    })
}
