//! Keeps the offer current. Only namespaces with a ServiceExport are watched, and only exported
//! Services are kept.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
};

use tokio::sync::Notify;
use towline_common::model::{
    exports::{Content, ServiceId},
    names::Name,
};
use towline_proto::v1::ServiceDefinition;

use super::{
    context::Context,
    labels::{IMPORTED_LABEL, SERVICE_LABEL, SOURCE_LABEL},
    objects::{self, Meta, ObjectKey, Spec},
    offer::{Export, Offer, OfferedRecord, ServiceExport, Unexportable},
    reflector::{Reflector, ReflectorState},
    served::Served,
};
use crate::member::escape;

/// The exported Services of one namespace.
struct NamespaceWatch {
    names: Arc<BTreeSet<Name>>,
    services: Reflector<Result<ServiceDefinition, Unexportable>>,
    slices: Reflector<ExportedSlice>,
}

struct ExportedSlice {
    service: Name,
    content: Content,
}

/// An observer that only says that something has changed.
fn wake<T>(changed: &Arc<Notify>) -> impl Fn(Option<(&ObjectKey, &T)>) + use<T> {
    let changed = changed.clone();
    move |_| changed.notify_one()
}

impl NamespaceWatch {
    fn start(
        context: &Arc<Context>,
        namespace: &Name,
        names: BTreeSet<Name>,
        changed: &Arc<Notify>,
    ) -> Self {
        let names = Arc::new(names);
        let of_services = names.clone();
        let service = move |meta: &Meta, object: &str| {
            if !of_services.contains(&meta.id()?.name) {
                return None;
            }
            Some(exportable_definition(meta, object))
        };
        let of_slices = names.clone();
        let slice = move |meta: &Meta, object: &str| {
            let service = meta
                .label(SERVICE_LABEL)
                .filter(|name| of_slices.contains(name))?;
            let content = Content::of(&objects::slice(object)?);
            Some(ExportedSlice { service, content })
        };
        // What any implementation has imported is never exported again.
        let selector = format!("{SERVICE_LABEL},!{SOURCE_LABEL}");
        let slices = format!(
            "/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices?labelSelector={}",
            escape(&selector)
        );
        Self {
            names,
            services: Reflector::watch(
                context,
                format!("/api/v1/namespaces/{namespace}/services?"),
                service,
                wake(changed),
            ),
            slices: Reflector::watch(context, slices, slice, wake(changed)),
        }
    }
}

fn exportable_definition(meta: &Meta, service: &str) -> Result<ServiceDefinition, Unexportable> {
    if meta.has_label(IMPORTED_LABEL) {
        return Err(Unexportable::Imported);
    }
    let spec = Spec::of(service);
    if spec.r#type == "ExternalName" {
        return Err(Unexportable::ExternalName);
    }
    Ok(spec.definition())
}

pub(super) async fn keep_current(context: &Arc<Context>) -> Infallible {
    let changed = Arc::new(Notify::new());
    let service_export = |meta: &Meta, object: &str| {
        let conditions = objects::status(object).conditions.into();
        let service_export = ServiceExport {
            created: meta.created(),
            generation: meta.generation,
            conditions,
        };
        meta.deletion_timestamp.is_none().then_some(service_export)
    };
    let query = |served: &Served| format!("/apis/{}/serviceexports?", served.export_api());
    let service_exports = Reflector::watch_served(context, query, service_export, wake(&changed));
    let mut watched = BTreeMap::<Name, NamespaceWatch>::new();
    loop {
        changed.notified().await;
        let mut wanted = BTreeMap::<Name, BTreeSet<Name>>::new();
        let mut watch_states = vec![service_exports.watch_state()];
        for id in service_exports.entries().keys() {
            wanted
                .entry(id.namespace.clone())
                .or_default()
                .insert(id.name.clone());
        }
        watched.retain(|namespace, _| wanted.contains_key(namespace));
        // What is left in `wanted` needs a new watch.
        wanted.retain(|namespace, names| {
            watched
                .get(namespace)
                .is_none_or(|watched| *watched.names != *names)
        });

        for watch in watched.values() {
            watch_states.push(watch.services.watch_state());
            watch_states.push(watch.slices.watch_state());
        }
        if watch_states.contains(&ReflectorState::Failed) {
            context
                .offer
                .send_if_modified(|offer| offer.take().is_some());
        } else if watch_states.contains(&ReflectorState::Loading) {
            continue;
        } else if wanted.is_empty() || context.offer.borrow().is_some() {
            // An export that is not watched yet is left out. Only in a first offer would that
            // withdraw it.
            context
                .offer
                .send_replace(Some(Arc::new(assemble(&service_exports, &watched))));
        }
        for (namespace, names) in wanted {
            watched.insert(
                namespace.clone(),
                NamespaceWatch::start(context, &namespace, names, &changed),
            );
        }
    }
}

fn assemble(
    service_exports: &Reflector<ServiceExport>,
    watched: &BTreeMap<Name, NamespaceWatch>,
) -> Offer {
    let mut exports = BTreeMap::new();
    for (id, entry) in service_exports.entries().iter() {
        let Some(watched) = watched
            .get(&id.namespace)
            .filter(|it| it.names.contains(&id.name))
        else {
            continue;
        };
        let service = watched
            .services
            .entries()
            .get(id)
            .map_or(Err(Unexportable::NoService), |it| it.value.clone());
        let export_time = Some(entry.value.created.into());
        let records = service.map(|service| {
            let definition = ServiceDefinition {
                export_time,
                ..service
            };
            vec![OfferedRecord {
                slice: None,
                content: Content::of(&definition),
            }]
        });
        exports.insert(
            id.clone(),
            Export {
                uid: entry.uid.clone(),
                service_export: entry.value.clone(),
                records,
            },
        );
    }
    for watched in watched.values() {
        for (id, entry) in watched.slices.entries().iter() {
            let service = ServiceId {
                namespace: id.namespace.clone(),
                name: entry.value.service.clone(),
            };
            if let Some(export) = exports.get_mut(&service)
                && let Ok(records) = &mut export.records
            {
                records.push(OfferedRecord {
                    slice: Some(id.name.clone()),
                    content: entry.value.content.clone(),
                });
            }
        }
    }
    Offer(exports)
}
