//! Asks for reconciles on account of what Kubernetes does not see: events on a broker, and changes
//! of the directory.

use std::any::TypeId;

use futures::{Stream, StreamExt, stream};
use kube::{
    Resource,
    core::PartialObjectMeta,
    runtime::reflector::{ObjectRef, Store},
};
use tokio::sync::broadcast::{self, error::RecvError};

use super::resources::Hub;

/// A listener that falls further behind looks at everything instead.
const BACKLOG: usize = 4096;

/// Asks for some resources of one kind to be reconciled.
#[derive(Clone)]
struct Trigger {
    kind: TypeId,
    namespace: Option<String>,
    /// Without one, all in the namespace, or all there are.
    name: Option<String>,
}

/// Carries triggers to every controller, which picks out those of its kind.
pub(super) struct Triggers(broadcast::Sender<Trigger>);

impl Triggers {
    pub(super) fn new() -> Self {
        Self(broadcast::Sender::new(BACKLOG))
    }

    pub(super) fn enqueue<K: 'static>(&self, namespace: Option<&str>, name: Option<&str>) {
        let trigger = Trigger {
            kind: TypeId::of::<K>(),
            namespace: namespace.map(Into::into),
            name: name.map(Into::into),
        };
        // A controller that does not listen yet will start by looking at everything.
        let _ = self.0.send(trigger);
    }

    pub(super) fn enqueue_all<K: 'static>(&self) {
        self.enqueue::<K>(None, None);
    }

    pub(super) fn enqueue_hub(&self, name: &str) {
        self.enqueue::<Hub>(None, Some(name));
    }

    pub(super) fn listen<K>(
        &self,
        store: Store<PartialObjectMeta<K>>,
    ) -> impl Stream<Item = ObjectRef<PartialObjectMeta<K>>> + use<K>
    where
        K: Resource<DynamicType = ()> + Clone + 'static,
    {
        let triggers = stream::unfold(self.0.subscribe(), |mut triggers| async move {
            match triggers.recv().await {
                Ok(trigger) => Some((trigger, triggers)),
                Err(RecvError::Lagged(_)) => Some((
                    Trigger {
                        kind: TypeId::of::<K>(),
                        namespace: None,
                        name: None,
                    },
                    triggers,
                )),
                Err(RecvError::Closed) => None,
            }
        });
        triggers.flat_map(move |trigger| stream::iter(trigger.targets(&store)))
    }
}

impl Trigger {
    fn targets<K>(self, store: &Store<PartialObjectMeta<K>>) -> Vec<ObjectRef<PartialObjectMeta<K>>>
    where
        K: Resource<DynamicType = ()> + Clone + 'static,
    {
        if self.kind != TypeId::of::<K>() {
            return Vec::new();
        }
        if let Some(name) = &self.name {
            let mut target = ObjectRef::new(name);
            target.namespace = self.namespace;
            return vec![target];
        }
        store
            .state()
            .iter()
            .filter(|object| {
                self.namespace.is_none() || object.metadata.namespace == self.namespace
            })
            .map(|object| ObjectRef::from_obj(&**object))
            .collect()
    }
}
