//! Asks for reconciles on account of what Kubernetes does not see: events on a broker, and changes of the directory.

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

#[derive(Clone)]
struct Call {
    kind: TypeId,
    namespace: Option<String>,
    /// Without one, all in the namespace, or all there are.
    name: Option<String>,
}

pub(super) struct Wake(broadcast::Sender<Call>);

impl Wake {
    pub(super) fn new() -> Self {
        Self(broadcast::Sender::new(BACKLOG))
    }

    pub(super) fn some<K: 'static>(&self, namespace: Option<&str>, name: Option<&str>) {
        let call = Call {
            kind: TypeId::of::<K>(),
            namespace: namespace.map(Into::into),
            name: name.map(Into::into),
        };
        // A controller that does not listen yet will start by looking at everything.
        self.0.send(call).ok();
    }

    pub(super) fn all<K: 'static>(&self) {
        self.some::<K>(None, None);
    }

    pub(super) fn hub(&self, name: &str) {
        self.some::<Hub>(None, Some(name));
    }

    pub(super) fn listen<K>(
        &self,
        store: Store<PartialObjectMeta<K>>,
    ) -> impl Stream<Item = ObjectRef<PartialObjectMeta<K>>> + use<K>
    where
        K: Resource<DynamicType = ()> + Clone + 'static,
    {
        let calls = stream::unfold(self.0.subscribe(), |mut calls| async move {
            match calls.recv().await {
                Ok(call) => Some((call, calls)),
                Err(RecvError::Lagged(_)) => Some((
                    Call {
                        kind: TypeId::of::<K>(),
                        namespace: None,
                        name: None,
                    },
                    calls,
                )),
                Err(RecvError::Closed) => None,
            }
        });
        calls.flat_map(
            move |Call {
                      kind,
                      namespace,
                      name,
                  }| {
                stream::iter(match name {
                    _ if kind != TypeId::of::<K>() => Vec::new(),
                    Some(name) => {
                        let mut one = ObjectRef::new(&name);
                        one.namespace = namespace;
                        vec![one]
                    }
                    None => (store.state().iter())
                        .filter(|object| {
                            namespace.is_none() || object.metadata.namespace == namespace
                        })
                        .map(|object| ObjectRef::from_obj(&**object))
                        .collect(),
                })
            },
        )
    }
}
