//! The APIs that the member serves, from aggregated discovery, which a dead API does not fail.

use serde::Deserialize;
use towline_proto::v1::ServedApi;

use crate::member::{ApiError, Call, Member};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
     application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

#[derive(Deserialize)]
struct Groups {
    #[serde(default)]
    items: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    metadata: Metadata,
    #[serde(default)]
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Metadata {
    /// The core group has none.
    name: Option<String>,
}

#[derive(Deserialize)]
struct Version {
    version: String,
    #[serde(default)]
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resource {
    response_kind: Option<Kind>,
}

#[derive(Deserialize)]
struct Kind {
    kind: String,
}

/// Sorted, so that an unchanged answer is an equal one.
pub(super) async fn served(member: &Member) -> Result<Vec<ServedApi>, ApiError> {
    let mut apis = Vec::new();
    for path in ["/api", "/apis"] {
        let groups: Groups = member.fetch(Call::get(path).accepting(AGGREGATED)).await?;
        for group in groups.items {
            let prefix = match group.metadata.name {
                Some(name) => format!("{name}/"),
                None => String::new(),
            };
            for Version { version, resources } in group.versions {
                let mut kinds: Vec<_> = resources
                    .into_iter()
                    .filter_map(|resource| Some(resource.response_kind?.kind))
                    .collect();
                kinds.sort();
                apis.push(ServedApi {
                    group_version: format!("{prefix}{version}"),
                    kinds,
                });
            }
        }
    }
    apis.sort_by(|a, b| a.group_version.cmp(&b.group_version));
    Ok(apis)
}
