//! Records as rows: a kind, a workspace, a key and JSON.

use serde::{Serialize, de::DeserializeOwned};
use towline_common::{model::names::Name, string_enum};

use super::{Cipher, Row, StoreError};
use crate::fleet::{
    Fleet, Record, RecordKey,
    records::{AssignmentKey, Key},
};

string_enum! {
    /// In the order in which they are loaded.
    pub(super) enum Kind {
        Authority = "authority",
        Lineage = "lineage",
        Broker = "broker",
        Workspace = "workspace",
        Token = "token",
        Revocation = "revocation",
        Cluster = "cluster",
        Vault = "vault",
        Work = "work",
        Assignment = "assignment",
    }
}

impl Kind {
    /// They hold the CA's key, the salt without which no digest can be checked against a guess, and clusters' secrets.
    fn is_secret(self) -> bool {
        matches!(self, Self::Authority | Self::Workspace | Self::Vault)
    }
}

fn place(row: &Row) -> String {
    format!("{}/{}/{}", row.kind, row.workspace, row.key)
}

pub(super) fn encode(fleet: &Fleet, key: &RecordKey, cipher: &Cipher) -> Result<Row, StoreError> {
    fn json(record: Option<&impl Serialize>) -> Result<Option<Vec<u8>>, StoreError> {
        record
            .map(serde_json::to_vec)
            .transpose()
            .map_err(|error| StoreError::Database(error.to_string()))
    }
    let (kind, workspace, key, value) = match key {
        RecordKey::Authority => (
            Kind::Authority,
            "",
            String::new(),
            json(Some(&fleet.authority))?,
        ),
        RecordKey::Workspace(name) => (
            Kind::Workspace,
            &**name,
            String::new(),
            json(fleet.workspaces.get(name))?,
        ),
        RecordKey::Lineage => (
            Kind::Lineage,
            "",
            String::new(),
            json(Some(&fleet.lineage))?,
        ),
        RecordKey::Broker(id) => (Kind::Broker, "", id.clone(), json(fleet.brokers.get(id))?),
        RecordKey::Vault(key) => (
            Kind::Vault,
            &*key.workspace,
            key.name.to_string(),
            json(fleet.vaults.get(key))?,
        ),
        RecordKey::Token(id) => (Kind::Token, "", id.clone(), json(fleet.tokens.get(id))?),
        RecordKey::Revocation(id) => (
            Kind::Revocation,
            "",
            id.clone(),
            json(fleet.revocations.get(id))?,
        ),
        RecordKey::Cluster(key) => (
            Kind::Cluster,
            &*key.workspace,
            key.name.to_string(),
            json(fleet.clusters.get(key))?,
        ),
        RecordKey::Work(key) => (
            Kind::Work,
            &*key.workspace,
            key.name.to_string(),
            json(fleet.works.get(key))?,
        ),
        // The Work comes first, so that sending one to a whole fleet writes neighbouring rows.
        RecordKey::Assignment(key) => (
            Kind::Assignment,
            &*key.cluster.workspace,
            format!("{}@{}", key.work, key.cluster.name),
            json(fleet.assignments.get(key))?,
        ),
    };
    let mut row = Row {
        kind: kind.to_string(),
        workspace: workspace.into(),
        key,
        value,
    };
    if kind.is_secret() {
        row.value = row
            .value
            .as_ref()
            .map(|plain| cipher.seal(place(&row).as_bytes(), plain));
    }
    Ok(row)
}

/// A row without a value is a record that was removed.
pub(super) fn decode(kind: Kind, mut row: Row, cipher: &Cipher) -> Result<Record, StoreError> {
    fn json<T: DeserializeOwned>(value: &Option<Vec<u8>>) -> Result<T, String> {
        let text = value.as_deref().unwrap_or(b"null");
        serde_json::from_slice(text)
            .map_err(|error| format!("unreadable at byte {}", error.column()))
    }
    let mut value = row.value.take();
    if kind.is_secret() {
        value = value
            .map(|sealed| {
                cipher
                    .open(place(&row).as_bytes(), sealed)
                    .ok_or(StoreError::WrongKey)
            })
            .transpose()?;
    }
    let key = |name| {
        Ok::<_, String>(Key {
            workspace: Name::label(&row.workspace).map_err(|error| error.to_string())?,
            name,
        })
    };
    let record = || {
        Ok(match kind {
            Kind::Authority => Record::Authority(json(&value)?),
            Kind::Workspace => Record::Workspace(
                Name::label(&row.workspace).map_err(|error| error.to_string())?,
                json(&value)?,
            ),
            Kind::Lineage => Record::Lineage(json(&value)?),
            Kind::Broker => Record::Broker(row.key.clone(), json(&value)?),
            Kind::Vault => Record::Vault(
                key(Name::cluster(&row.key).map_err(|error| error.to_string())?)?,
                json(&value)?,
            ),
            Kind::Token => Record::Token(row.key.clone(), json(&value)?),
            Kind::Revocation => Record::Revocation(row.key.clone(), json(&value)?),
            Kind::Cluster => Record::Cluster(
                key(Name::cluster(&row.key).map_err(|error| error.to_string())?)?,
                json(&value)?,
            ),
            Kind::Work => Record::Work(
                key(Name::subdomain(&row.key).map_err(|error| error.to_string())?)?,
                json(&value)?,
            ),
            Kind::Assignment => {
                let (work, cluster) = row
                    .key
                    .split_once('@')
                    .ok_or("the key is not WORK@CLUSTER")?;
                Record::Assignment(
                    AssignmentKey {
                        cluster: key(Name::cluster(cluster).map_err(|error| error.to_string())?)?,
                        work: Name::subdomain(work).map_err(|error| error.to_string())?,
                    },
                    json(&value)?,
                )
            }
        })
    };
    record().map_err(|problem: String| StoreError::Corrupt(format!("{}: {problem}", place(&row))))
}
