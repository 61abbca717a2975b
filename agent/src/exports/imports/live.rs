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

use super::Due;
use crate::{
    exports::{
        Context, IMPORT_LABEL, IMPORTED_LABEL, SERVICE_LABEL, SOURCE_LABEL,
        read::{self, Condition, Hinting, Key, Meta, Spec},
        served::Served,
        table::{Health, Table},
    },
    member::escape,
};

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

/// What the member gave a derived Service. The IPs are in the order of the families, and a headless one has none.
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

pub(super) struct Import {
    pub(super) definition: ServiceDefinition,
    pub(super) addresses: Addresses,
    pub(super) generation: i64,
    pub(super) clusters: BTreeSet<Name>,
    pub(super) conditions: Vec<Condition>,
}

/// The Service that gives an import its IP.
pub(super) struct Derived {
    import: Name,
    pub(super) owner: String,
    pub(super) definition: ServiceDefinition,
    pub(super) addresses: Addresses,
    /// Nobody has given it a selector or another type.
    pub(super) is_plain: bool,
}

pub(super) struct Slice {
    import: Name,
    pub(super) owner: String,
    pub(super) service: Option<Name>,
    pub(super) cluster: Option<Name>,
    pub(super) shape: Digest,
    pub(super) hinting: Hinting,
}

/// Watched only once there is something to import, so that an idle agent does not pay for them.
pub(super) struct Parts {
    pub(super) services: Table<Derived>,
    pub(super) slices: Table<Slice>,
    pub(super) namespaces: Table<()>,
}

pub(super) struct Live {
    selector: String,
    pub(super) imports: Table<Import>,
    pub(super) parts: OnceLock<Parts>,
}

fn mark<T>(due: &Arc<Due>, import: fn(&Key, &T) -> Name) -> impl Fn(Option<(&Key, &T)>) + use<T> {
    let due = due.clone();
    move |change| match change {
        Some((id, value)) => due.mark(ServiceId {
            namespace: id.namespace.clone(),
            name: import(id, value),
        }),
        None => due.mark_all(),
    }
}

impl Live {
    pub(super) fn watch(context: &Arc<Context>, broker: &str, due: &Arc<Due>) -> Self {
        let selector = format!(
            "?labelSelector={}",
            escape(&format!("{IMPORTED_LABEL}={broker}"))
        );
        let suffix = selector.clone();
        let query = move |served: &Served| Kind::Import.collection(served, "") + &suffix;
        let imports =
            Table::watch_served(context, query, import, mark(due, |id, _| id.name.clone()));
        Self {
            selector,
            imports,
            parts: OnceLock::new(),
        }
    }

    pub(super) fn watch_parts(&self, context: &Arc<Context>, due: &Arc<Due>) {
        self.parts.get_or_init(|| {
            let query = |kind: Kind| kind.collection(&context.served.borrow(), "") + &self.selector;
            let all = due.clone();
            Parts {
                services: Table::watch(
                    context,
                    query(Kind::Service),
                    derived,
                    mark(due, |_, it: &Derived| it.import.clone()),
                ),
                slices: Table::watch(
                    context,
                    query(Kind::Slice),
                    slice,
                    mark(due, |_, it: &Slice| it.import.clone()),
                ),
                namespaces: Table::watch(
                    context,
                    "/api/v1/namespaces?".into(),
                    |_, _| Some(()),
                    move |_| all.mark_all(),
                ),
            }
        });
    }

    pub(super) fn is_current(&self) -> bool {
        let parts = self.parts.get().map(|it| {
            [
                it.services.health(),
                it.slices.health(),
                it.namespaces.health(),
            ]
        });
        parts
            .into_iter()
            .flatten()
            .chain([self.imports.health()])
            .all(|health| health == Health::Current)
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
            sources.extend(
                parts
                    .slices
                    .entries()
                    .values()
                    .filter_map(|slice| slice.value.cluster.clone()),
            );
        }
        sources
    }

    /// Every import of which the member has any part.
    pub(super) fn services(&self) -> BTreeSet<ServiceId> {
        let id = |id: &Key, name: &Name| ServiceId {
            namespace: id.namespace.clone(),
            name: name.clone(),
        };
        let mut services: BTreeSet<_> = self.imports.entries().keys().cloned().collect();
        if let Some(parts) = self.parts.get() {
            services.extend(
                parts
                    .services
                    .entries()
                    .iter()
                    .map(|(key, it)| id(key, &it.value.import)),
            );
            services.extend(
                parts
                    .slices
                    .entries()
                    .iter()
                    .map(|(key, it)| id(key, &it.value.import)),
            );
        }
        services
    }
}

fn import(meta: &Meta, object: &str) -> Option<Import> {
    let (spec, status) = (Spec::of(object), read::status(object));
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

fn derived(meta: &Meta, object: &str) -> Option<Derived> {
    let spec = Spec::of(object);
    let mut definition = spec.definition();
    if spec.ip_family_policy != "SingleStack" {
        definition.ip_family.clear();
    }
    let is_plain = spec.r#type == "ClusterIP" && spec.selector.is_empty();
    Some(Derived {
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
        shape: Content::of(&read::slice(object)?).digest,
        hinting: read::hinting(object),
    })
}
