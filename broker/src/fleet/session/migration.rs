//! Brings the clusters of a store of format 1 up to format 2, in which their records have only the
//! facts that decisions read.

use super::update::{DecisiveFacts, ObservedFacts};
use crate::fleet::{
    model::{fleet::Fleet, tx::Tx},
    records::Cluster,
};

/// Returns what it has taken out of the records, which must be stored before they are.
pub(crate) fn split_facts(tx: &mut Tx) -> Vec<ObservedFacts> {
    let fleet = Fleet::clone(tx);
    let mut observed = Vec::new();
    for (key, stored) in &fleet.clusters {
        let Some(encoded) = &stored.agent.unmigrated_facts else {
            continue;
        };
        let mut facts = encoded.decode();
        let mut cluster = Cluster::clone(stored);
        cluster.agent.unmigrated_facts = None;
        let (digest, platform) = DecisiveFacts::take_from(&mut facts).put_in(&mut cluster.agent);
        tx.add_platform(digest, platform);
        tx.put_cluster(key, Some(cluster));
        observed.push(ObservedFacts {
            cluster: key.clone(),
            session: stored.agent.session,
            facts,
        });
    }
    observed
}
