//! The agent's own Secrets, which are all the storage that it has.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString, List,
    api::core::v1::{Namespace, Secret},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use towline_common::{install::STATE_LABEL, names::Name};

use super::{ApiError, Call, Member, escape};

pub(crate) type Data = BTreeMap<String, Vec<u8>>;

#[derive(Clone)]
pub(crate) struct Secrets {
    pub(crate) member: Member,
    pub(crate) namespace: Name,
}

fn data_of(secret: Secret) -> Data {
    secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect()
}

fn unquoted(error: ApiError) -> ApiError {
    ApiError { message: error.without_values(), ..error }
}

impl Secrets {
    fn collection(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets", self.namespace)
    }

    /// An agent that may not look assumes that whoever installed it made the namespace.
    pub(crate) async fn ensure_namespace(&self) -> Result<(), ApiError> {
        let outcome = match self.member.send(Call::get(format!("/api/v1/namespaces/{}", self.namespace))).await {
            Err(error) if error.code == 404 => {
                let metadata = ObjectMeta { name: Some(self.namespace.to_string()), ..ObjectMeta::default() };
                self.member
                    .send(Call::post("/api/v1/namespaces".into(), &Namespace { metadata, ..Namespace::default() }))
                    .await
            }
            Err(error) if error.code == 403 => return Ok(()),
            other => other,
        };
        outcome.map(drop).or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })
    }

    pub(crate) async fn get(&self, name: &str) -> Result<Option<Data>, ApiError> {
        match self.member.fetch(Call::get(format!("{}/{name}", self.collection()))).await {
            Err(error) if error.is_absence_of(name) => Ok(None),
            other => other.map(|secret| Some(data_of(secret))),
        }
    }

    pub(crate) async fn list(&self, role: &str) -> Result<BTreeMap<String, Data>, ApiError> {
        let (mut all, mut next) = (BTreeMap::new(), String::new());
        loop {
            let path = format!(
                "{}?labelSelector={STATE_LABEL}%3D{role}&limit=16&continue={}",
                self.collection(),
                escape(&next)
            );
            let page: List<Secret> = self.member.fetch(Call::get(path)).await?;
            all.extend(
                page.items
                    .into_iter()
                    .map(|secret| (secret.metadata.name.clone().unwrap_or_default(), data_of(secret))),
            );
            next = page.metadata.continue_.unwrap_or_default();
            if next.is_empty() {
                return Ok(all);
            }
        }
    }

    pub(crate) async fn put(&self, name: &str, role: &str, data: Data) -> Result<(), ApiError> {
        let labels = Some([(STATE_LABEL.to_owned(), role.to_owned())].into());
        let secret = Secret {
            metadata: ObjectMeta { name: Some(name.into()), labels, ..ObjectMeta::default() },
            data: Some(data.into_iter().map(|(key, value)| (key, ByteString(value))).collect()),
            ..Secret::default()
        };
        self.member
            .send(Call::apply(&format!("{}/{name}", self.collection()), &secret))
            .await
            .map(drop)
            .map_err(unquoted)
    }

    pub(crate) async fn delete(&self, name: &str) -> Result<(), ApiError> {
        match self.member.send(Call::delete(format!("{}/{name}", self.collection()), &serde_json::json!({}))).await {
            Err(error) if !error.is_absence_of(name) => Err(unquoted(error)),
            _ => Ok(()),
        }
    }
}
