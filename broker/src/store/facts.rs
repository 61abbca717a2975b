//! Writes and reads the facts that no decision reads. They are in no commit and no log.

use std::collections::HashMap;

use prost::Message;
use towline_proto::v1::ClusterFacts;

use super::{
    Store,
    database::FactsRow,
    error::{Corruption, StoreError},
};
use crate::fleet::{records::Key, session::update::ObservedFacts};

/// So that no statement is large, and none keeps SQLite's writer waiting long.
const ROWS_AT_ONCE: usize = 200;

impl Store {
    /// At most one entry for each cluster. After an error, some may have been written.
    pub(crate) fn write_facts(&self, observed: &[ObservedFacts]) -> Result<(), StoreError> {
        // Brokers that lock rows in one order cannot deadlock.
        let mut sorted: Vec<_> = observed.iter().collect();
        sorted.sort_by_key(|it| &it.cluster);
        for part in sorted.chunks(ROWS_AT_ONCE) {
            let rows: Vec<_> = part.iter().copied().map(to_row).collect();
            self.database.write_facts(&rows)?;
        }
        Ok(())
    }

    pub(crate) fn facts(&self, clusters: &[Key]) -> Result<HashMap<Key, ClusterFacts>, StoreError> {
        let mut found = HashMap::new();
        for part in clusters.chunks(ROWS_AT_ONCE) {
            for row in self.database.facts(part)? {
                let (cluster, facts) = read_row(&row)?;
                found.insert(cluster, facts);
            }
        }
        Ok(found)
    }
}

fn to_row(observed: &ObservedFacts) -> FactsRow {
    FactsRow {
        workspace: observed.cluster.workspace.to_string(),
        cluster: observed.cluster.name.to_string(),
        session: observed.session,
        value: observed.facts.encode_to_vec(),
    }
}

pub(super) fn read_row(row: &FactsRow) -> Result<(Key, ClusterFacts), StoreError> {
    let cluster = Key::parse_host(&row.workspace, &row.cluster).ok();
    let facts = ClusterFacts::decode(&row.value[..]).ok();
    Ok(cluster.zip(facts).ok_or(Corruption::Facts)?)
}
