//! Turns records into what a database keeps, and back. A row has a kind, a workspace, a key and
//! JSON.

use serde::{Serialize, de::DeserializeOwned};
use towline_common::{model::names::Name, string_enum};

use super::{
    cipher::Cipher,
    database::Row,
    error::{Corruption, DatabaseError, RecordError, StoreError},
};
use crate::fleet::{
    Fleet, Record, RecordKey,
    records::{AssignmentKey, FreezeKey, Key},
};

string_enum! {
    /// In the order in which they are loaded.
    pub(super) enum Kind {
        Authority = "authority",
        RestoreHistory = "lineage",
        Broker = "broker",
        Workspace = "workspace",
        WorkspaceSecrets = "workspace_secrets",
        Credential = "credential",
        Source = "source",
        Notifier = "notifier",
        Freeze = "freeze",
        Token = "token",
        Revocation = "revocation",
        BundleBase = "bundle_base",
        Platform = "platform",
        Cluster = "cluster",
        Secrets = "vault",
        Work = "work",
        Assignment = "assignment",
    }
}

impl Kind {
    /// They hold the CA's key, the salt without which no digest can be checked against a guess,
    /// secret variables, what is fetched with, and the secrets and URLs of webhooks.
    fn is_secret(self) -> bool {
        matches!(
            self,
            Self::Authority
                | Self::Workspace
                | Self::Secrets
                | Self::WorkspaceSecrets
                | Self::Credential
                | Self::Source
                | Self::Notifier
        )
    }
}

/// A secret value is sealed with this, so its form cannot change.
fn path_of(row: &Row) -> String {
    format!("{}/{}/{}", row.kind, row.workspace, row.key)
}

/// Without a record, the row is one that deletes.
fn new_row(
    kind: Kind,
    workspace: &str,
    key: impl Into<String>,
    record: Option<&impl Serialize>,
    cipher: &Cipher,
) -> Result<Row, StoreError> {
    let mut row = Row {
        kind: kind.to_string(),
        workspace: workspace.into(),
        key: key.into(),
        value: None,
    };
    if let Some(record) = record {
        let mut value = serde_json::to_vec(record).map_err(DatabaseError::Serialise)?;
        if kind.is_secret() {
            value = cipher.seal(path_of(&row).as_bytes(), &value);
        }
        row.value = Some(value);
    }
    Ok(row)
}

pub(super) fn encode(fleet: &Fleet, key: &RecordKey, cipher: &Cipher) -> Result<Row, StoreError> {
    match key {
        RecordKey::Authority => new_row(Kind::Authority, "", "", Some(&fleet.authority), cipher),
        RecordKey::RestoreHistory => {
            new_row(Kind::RestoreHistory, "", "", Some(&fleet.restores), cipher)
        }
        RecordKey::Broker(id) => new_row(Kind::Broker, "", id, fleet.brokers.get(id), cipher),
        RecordKey::Token(id) => new_row(Kind::Token, "", id, fleet.tokens.get(id), cipher),
        RecordKey::Revocation(id) => {
            new_row(Kind::Revocation, "", id, fleet.revocations.get(id), cipher)
        }
        RecordKey::BundleBase(digest) => {
            let record = fleet.bundle_bases.get(digest);
            new_row(Kind::BundleBase, "", *digest, record, cipher)
        }
        RecordKey::Platform(digest) => {
            let record = fleet.platforms.get(digest);
            new_row(Kind::Platform, "", *digest, record, cipher)
        }
        RecordKey::Workspace(name) => new_row(
            Kind::Workspace,
            name,
            "",
            fleet.workspaces.get(name),
            cipher,
        ),
        RecordKey::WorkspaceSecrets(name) => {
            let record = fleet.workspace_secrets.get(name);
            new_row(Kind::WorkspaceSecrets, name, "", record, cipher)
        }
        RecordKey::Credential(key) => {
            let record = fleet.credentials.get(key);
            new_row(Kind::Credential, &key.workspace, &*key.name, record, cipher)
        }
        RecordKey::Source(key) => {
            let record = fleet.sources.get(key);
            new_row(Kind::Source, &key.workspace, &*key.name, record, cipher)
        }
        RecordKey::Notifier(key) => {
            let record = fleet.notifiers.get(key);
            new_row(Kind::Notifier, &key.workspace, &*key.name, record, cipher)
        }
        RecordKey::Freeze(key) => {
            let record = fleet.freezes.get(key);
            new_row(Kind::Freeze, &key.workspace, key.name(), record, cipher)
        }
        RecordKey::Cluster(key) => {
            let record = fleet.clusters.get(key);
            new_row(Kind::Cluster, &key.workspace, &*key.name, record, cipher)
        }
        RecordKey::Secrets(key) => {
            let record = fleet.secrets.get(key);
            new_row(Kind::Secrets, &key.workspace, &*key.name, record, cipher)
        }
        RecordKey::Work(key) => {
            let record = fleet.works.get(key);
            new_row(Kind::Work, &key.workspace, &*key.name, record, cipher)
        }
        RecordKey::Assignment(key) => {
            let record = fleet.assignments.get(key);
            let workspace = &key.cluster.workspace;
            // The Work comes first, so that sending one to a whole fleet writes neighbouring rows.
            let name = [&*key.work, &*key.cluster.name].join("@");
            new_row(Kind::Assignment, workspace, name, record, cipher)
        }
    }
}

/// A row without a value is a record that was removed.
pub(super) fn decode(mut row: Row, cipher: &Cipher) -> Result<(Kind, Record), StoreError> {
    let Ok(kind) = row.kind.parse::<Kind>() else {
        return Err(Corruption::UnknownKind(row.kind).into());
    };
    if kind.is_secret()
        && let Some(sealed) = row.value.take()
    {
        let plain = cipher.open(path_of(&row).as_bytes(), sealed);
        row.value = Some(plain.ok_or(StoreError::WrongKey)?);
    }
    let record = parse_record(kind, &row).map_err(|cause| Corruption::Record {
        path: path_of(&row),
        cause,
    })?;
    Ok((kind, record))
}

fn parse_value<T: DeserializeOwned>(row: &Row) -> Result<T, RecordError> {
    let json = row.value.as_deref().unwrap_or(b"null");
    serde_json::from_slice(json).map_err(|error| RecordError::Json(error.column()))
}

fn parse_record(kind: Kind, row: &Row) -> Result<Record, RecordError> {
    let key = |name| Name::label(&row.workspace).map(|workspace| Key { workspace, name });
    let digest = || row.key.parse().map_err(|_| RecordError::Digest);
    Ok(match kind {
        Kind::Authority => Record::Authority(parse_value(row)?),
        Kind::RestoreHistory => Record::RestoreHistory(parse_value(row)?),
        Kind::Broker => Record::Broker(row.key.clone(), parse_value(row)?),
        Kind::Token => Record::Token(row.key.clone(), parse_value(row)?),
        Kind::Revocation => Record::Revocation(row.key.clone(), parse_value(row)?),
        Kind::BundleBase => Record::BundleBase(digest()?, parse_value(row)?),
        Kind::Platform => Record::Platform(digest()?, parse_value(row)?),
        Kind::Workspace => Record::Workspace(Name::label(&row.workspace)?, parse_value(row)?),
        Kind::WorkspaceSecrets => {
            Record::WorkspaceSecrets(Name::label(&row.workspace)?, parse_value(row)?)
        }
        Kind::Credential => Record::Credential(key(Name::subdomain(&row.key)?)?, parse_value(row)?),
        Kind::Source => Record::Source(key(Name::subdomain(&row.key)?)?, parse_value(row)?),
        Kind::Notifier => Record::Notifier(key(Name::subdomain(&row.key)?)?, parse_value(row)?),
        Kind::Freeze => {
            let key = FreezeKey::parse(Name::label(&row.workspace)?, &row.key);
            Record::Freeze(key.ok_or(RecordError::FreezeKey)?, parse_value(row)?)
        }
        Kind::Cluster => Record::Cluster(key(Name::cluster(&row.key)?)?, parse_value(row)?),
        Kind::Secrets => Record::Secrets(key(Name::cluster(&row.key)?)?, parse_value(row)?),
        Kind::Work => Record::Work(key(Name::subdomain(&row.key)?)?, parse_value(row)?),
        Kind::Assignment => {
            let (work, cluster) = row.key.split_once('@').ok_or(RecordError::AssignmentKey)?;
            let key = AssignmentKey {
                cluster: key(Name::cluster(cluster)?)?,
                work: Name::subdomain(work)?,
            };
            Record::Assignment(key, parse_value(row)?)
        }
    })
}
