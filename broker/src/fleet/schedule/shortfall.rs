//! Says how much of a Work has found no room, and what stands in its way.

use std::collections::BTreeMap;

use towline_common::model::{
    names::Name,
    quantity::Quantity,
    text::{clip, count, list_some},
};
use towline_proto::v1::Room;

use super::{
    displaced::is_cooling,
    knowledge::{Knowledge, NoEstimate},
    situation::Situation,
    sketch::Sketch,
};
use crate::fleet::records::Shortfall;

const MAX_CAUSES: usize = 4;
const MAX_MESSAGE_BYTES: usize = 2048;

/// By resource, in thousandths.
pub(super) fn requests_of(room: &Room) -> BTreeMap<&str, i128> {
    let amounts = room.requests.split(',').filter_map(|it| it.split_once('='));
    let read = amounts.filter_map(|(name, amount)| Some((name, Quantity::parse(amount)?.milli)));
    read.filter(|(_, milli)| (1..1 << 64).contains(milli))
        .collect()
}

/// Such as "5 pods of Deployment/shop/web (cpu=2500m, memory=5Gi)".
pub(super) fn describe_pods(
    situation: &Situation<'_>,
    knowledge: &Knowledge,
    workload: &str,
    pods: u32,
) -> String {
    let room = situation
        .ranked()
        .find_map(|it| knowledge.room(it.name, workload));
    let amounts = room.into_iter().flat_map(requests_of);
    let amounts: Vec<_> = amounts
        .map(|(name, milli)| {
            format!(
                "{name}={}",
                Quantity {
                    milli: milli * i128::from(pods)
                }
            )
        })
        .collect();
    match amounts.is_empty() {
        true => format!("{} of {workload}", count(pods, "pod")),
        false => format!(
            "{} of {workload} ({})",
            count(pods, "pod"),
            amounts.join(", ")
        ),
    }
}

/// The first workload of which a cluster cannot take as many as it would have to, with that number.
fn first_short<'a>(
    situation: &Situation<'_>,
    knowledge: &'a Knowledge,
    cluster: &Name,
) -> Option<(&'a str, u32, &'a Room)> {
    let workloads = knowledge
        .demand(cluster, situation.revision)?
        .workloads
        .iter();
    let rooms = workloads.filter_map(|it| Some((it, knowledge.room(cluster, &it.key)?)));
    let short = rooms.filter(|(workload, room)| room.fits < workload.replicas);
    let (workload, room) = short.min_by_key(|(workload, _)| situation.divides(workload))?;
    Some((&workload.key, workload.replicas, room))
}

/// What one more whole copy lacks on the cluster that comes nearest.
pub(super) fn describe_copy(
    situation: &Situation<'_>,
    knowledge: &Knowledge,
    sketch: &Sketch,
) -> Option<String> {
    let others = situation
        .ranked()
        .filter(|it| !sketch.members.contains_key(it.name));
    let short = others.filter_map(|it| first_short(situation, knowledge, it.name));
    let (workload, wanted, room) = short.min_by_key(|(_, wanted, room)| wanted - room.fits)?;
    Some(format!(
        "the nearest lacks room for {}",
        describe_pods(situation, knowledge, workload, wanted - room.fits)
    ))
}

fn obstacle(
    situation: &Situation<'_>,
    knowledge: &Knowledge,
    sketch: &Sketch,
    cluster: &Name,
) -> Option<String> {
    if !situation.is_up(cluster) {
        return Some(NoEstimate::NotReady.to_string());
    }
    if is_cooling(situation, sketch, cluster) {
        return Some(sketch.schedule.displaced[cluster].trouble.to_string());
    }
    if let Some(Err(problem)) = knowledge
        .demands
        .get(&(cluster.clone(), situation.revision))
    {
        return Some(problem.to_string());
    }
    match knowledge.estimates.get(cluster)? {
        Err(problem) => Some(problem.to_string()),
        Ok(_) => first_short(situation, knowledge, cluster)
            .map(|(.., room)| format!("bound by {}", room.bound)),
    }
}

/// `missing` is said first. Clusters that have the Work count only if it is replicas that are missing.
pub(super) fn shortfall(
    situation: &Situation<'_>,
    knowledge: &Knowledge,
    sketch: &Sketch,
    missing: String,
    is_of_replicas: bool,
) -> Shortfall {
    let mut causes = BTreeMap::<_, Vec<_>>::new();
    for cluster in situation
        .ranked()
        .filter(|it| is_of_replicas || !sketch.members.contains_key(it.name))
    {
        if let Some(obstacle) = obstacle(situation, knowledge, sketch, cluster.name) {
            causes.entry(obstacle).or_default().push(cluster.name);
        }
    }
    let Situation {
        fleet, key, work, ..
    } = *situation;
    let has_joined = |name: Name| {
        fleet
            .clusters
            .get(&key.beside(&name))
            .is_some_and(|it| it.is_active_member())
    };
    let named = work
        .placement()
        .clusters
        .iter()
        .filter_map(|name| Name::cluster(name).ok());
    let absent: Vec<_> = named.filter(|name| !has_joined(name.clone())).collect();
    if !absent.is_empty() {
        causes.insert("it has not joined".into(), absent.iter().collect());
    }
    let has_prospects = !causes.is_empty() || is_of_replicas && situation.ranked().next().is_some();
    let mut message = missing;
    let mut causes: Vec<_> = causes.into_iter().collect();
    causes.sort_by_key(|(_, clusters)| std::cmp::Reverse(clusters.len()));
    for (cause, mut clusters) in causes.into_iter().take(MAX_CAUSES) {
        clusters.sort();
        message += &format!("; {}: {cause}", list_some(clusters));
    }
    Shortfall {
        message: clip(&message, MAX_MESSAGE_BYTES),
        has_prospects,
    }
}
