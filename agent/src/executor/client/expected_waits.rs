//! Finds out whether an object that is not Healthy waits by design, which only its class or its
//! definition can tell.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::OnceCell, time::Instant};
use towline_common::model::{
    manifest::{ObjectId, split_api_version},
    states::ObjectState,
};

use super::ObjectClient;
use crate::{
    executor::decide::{health::custom::definition::can_have_status, object::finding::Finding},
    member::{ApiError, Call, Member, Resource, escape},
};

/// A definition is large, and thousands of objects may ask about it.
const DEFINITION_TTL: Duration = Duration::from_secs(10);

/// Remembers what definitions say, by API version and kind. Those who ask about one kind share one
/// read, and wait for no other kind's.
#[derive(Default)]
pub(crate) struct ExpectedWaits(Mutex<HashMap<(String, String), DefinitionCell>>);

type DefinitionCell = Arc<OnceCell<Definition>>;

struct Definition {
    allows_status: bool,
    read_at: Instant,
}

impl ExpectedWaits {
    /// What stands in place of the object's health, if it waits by design. `agent` has the agent's
    /// own rights. Any object but a PersistentVolumeClaim is taken for a custom resource that lacks
    /// a status, as `examine::may_wait_by_design` picks no other.
    pub(crate) async fn find(
        &self,
        agent: &Member,
        client: &ObjectClient<'_>,
        id: &ObjectId,
        live: &Value,
    ) -> Option<Finding> {
        let healthy = |reason, message| Finding::new(ObjectState::Healthy, reason, message);
        if id.is("", "PersistentVolumeClaim") {
            let waits = waits_for_consumer(agent, client, id, live).await;
            return waits.then(|| {
                healthy(
                    "WaitingForConsumer",
                    "it gets its volume when a pod first uses it",
                )
            });
        }
        let allows_status = self.allows_status(agent, client).await;
        (!allows_status).then(|| healthy("NeverHasStatus", "its definition allows it no status"))
    }

    async fn allows_status(&self, agent: &Member, client: &ObjectClient<'_>) -> bool {
        let resource = &client.resource;
        let cell = self.cell_for(resource);
        let read_definition = || async {
            let path = format!(
                "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}",
                escape(&resource.definition_name())
            );
            let version = split_api_version(&resource.api_version).1;
            let allows_status = match read(agent, client, path).await {
                Ok(definition) => can_have_status(&definition, version),
                // An object is not called Healthy on a guess.
                Err(_) => true,
            };
            Definition {
                allows_status,
                read_at: Instant::now(),
            }
        };
        cell.get_or_init(read_definition).await.allows_status
    }

    fn cell_for(&self, resource: &Resource) -> DefinitionCell {
        let mut known = self.0.lock();
        known.retain(|_, cell| {
            cell.get()
                .is_none_or(|it| it.read_at.elapsed() < DEFINITION_TTL)
        });
        let key = (resource.api_version.clone(), resource.kind.clone());
        known.entry(key).or_default().clone()
    }
}

async fn waits_for_consumer(
    agent: &Member,
    client: &ObjectClient<'_>,
    id: &ObjectId,
    claim: &Value,
) -> bool {
    let older_spelling =
        claim["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"].as_str();
    let class = older_spelling
        .or(claim["spec"]["storageClassName"].as_str())
        .unwrap_or_default();
    if class.is_empty() {
        return false;
    }
    match read(
        agent,
        client,
        format!("/apis/storage.k8s.io/v1/storageclasses/{}", escape(class)),
    )
    .await
    {
        Ok(class) => class["volumeBindingMode"] == "WaitForFirstConsumer",
        Err(error) if error.code == 403 => {
            let events = client
                .events_of(id, claim["metadata"]["uid"].as_str().unwrap_or_default())
                .await;
            events
                .iter()
                .any(|event| event["reason"] == "WaitForFirstConsumer")
        }
        Err(_) => false,
    }
}

/// Either the agent or the Work's account may be the one that has the right.
async fn read(agent: &Member, client: &ObjectClient<'_>, path: String) -> Result<Value, ApiError> {
    match agent.fetch(Call::get(&path)).await {
        Err(error) if error.code == 403 => client.member.fetch(Call::get(path)).await,
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use serde_json::json;
    use towline_common::model::names::Name;

    use super::*;
    use crate::{
        executor::{
            decide::object::ownership::Owner,
            testing::{api_server::FakeApiServer, member_of},
        },
        work::WorkKey,
    };

    const SLOW: Duration = Duration::from_secs(5);

    fn definition_path(plural: &str) -> String {
        format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.example.test")
    }

    /// Widgets and Gadgets have no status, and the definition of Widgets is slow to read.
    struct Fixture {
        server: FakeApiServer,
        member: Member,
        waits: ExpectedWaits,
    }

    impl Fixture {
        fn new() -> Self {
            let server = FakeApiServer::default();
            let version = json!({"name": "v1", "schema": {"openAPIV3Schema": {"type": "object"}}});
            for plural in ["widgets", "gadgets"] {
                server.create(
                    &definition_path(plural),
                    json!({"spec": {"versions": [version]}}),
                );
            }
            server.delay(&format!("GET {}", definition_path("widgets")), SLOW);
            Self {
                member: member_of(&server),
                server,
                waits: ExpectedWaits::default(),
            }
        }

        /// Returns how long the answer took.
        async fn ask_about(&self, kind: &str) -> Duration {
            let owner = Owner {
                broker: "broker".into(),
                agent: Name::label("agent").unwrap(),
                work: WorkKey::default(),
            };
            let client = ObjectClient {
                member: &self.member,
                owner: &owner,
                resource: Resource::for_test("example.test/v1", kind),
            };
            let id = ObjectId {
                group: "example.test".into(),
                kind: kind.into(),
                namespace: "shop".into(),
                name: "a".into(),
            };
            let began = Instant::now();
            let found = self
                .waits
                .find(&self.member, &client, &id, &Value::Null)
                .await;
            assert_eq!(found.unwrap().reason, "NeverHasStatus");
            began.elapsed()
        }

        fn reads_of(&self, plural: &str) -> usize {
            let reads = format!("GET {}", definition_path(plural));
            self.server.times_of(&reads).len()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_definition_is_read_once_until_it_is_stale() {
        let fixture = Fixture::new();
        join_all((0..20).map(|_| fixture.ask_about("Widget"))).await;
        assert_eq!(fixture.ask_about("Widget").await, Duration::ZERO);
        assert_eq!(fixture.reads_of("widgets"), 1);

        tokio::time::sleep(DEFINITION_TTL).await;
        fixture.ask_about("Widget").await;
        assert_eq!(fixture.reads_of("widgets"), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_read_holds_up_no_other_kind() {
        let fixture = Fixture::new();
        let waited = join_all(["Widget", "Gadget"].map(|kind| fixture.ask_about(kind))).await;
        assert_eq!(waited, [SLOW, Duration::ZERO]);
    }
}
