//! What the scheduler cannot be the oracle for: pods that are promised, headroom, and several workloads.

use serde_json::{Value, json};
use towline_proto::v1::{FitQuery, FitQuestion, PodGroup};

use super::{estimate::answer, lookups::Lookups};
use crate::{facts::census::Census, member::Listener};

fn list(mut listener: impl Listener, objects: impl Iterator<Item = Value>) {
    for (index, mut object) in objects.enumerate() {
        object["metadata"]["uid"] = index.to_string().into();
        listener.listed(&object.to_string());
    }
    listener.end_list("1");
}

/// Its nodes are `n0` and up, with so many CPUs.
fn cluster(nodes: &[u32], pods: &[Value]) -> Census {
    let census = Census::default();
    let node = |(index, cpus): (usize, &u32)| json!({"metadata": {"name": format!("n{index}")}, "status": {"allocatable": {"cpu": cpus.to_string(), "pods": "110"}}});
    list(census.nodes.listener(), nodes.iter().enumerate().map(node));
    list(census.pods.listener(), pods.iter().cloned());
    census
}

fn template(cpus: u32) -> Value {
    json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpus.to_string()}}}]}})
}

fn pod_of(deployment: &str, cpus: u32, node: &str) -> Value {
    let mut pod = template(cpus);
    pod["spec"]["nodeName"] = node.into();
    let owner =
        json!({"kind": "ReplicaSet", "name": format!("{deployment}-5d4f"), "controller": true});
    pod["metadata"] = json!({"namespace": "shop", "labels": {"pod-template-hash": "5d4f"}, "ownerReferences": [owner]});
    pod
}

fn group(name: &str, cpus: u32, given: u32, wanted: u32) -> PodGroup {
    PodGroup {
        namespace: "shop".into(),
        name: name.into(),
        is_job: false,
        template: template(cpus).to_string(),
        given,
        wanted,
    }
}

fn fits(census: &Census, groups: Vec<PodGroup>, rest: FitQuery) -> Vec<u32> {
    let query = FitQuery {
        questions: vec![FitQuestion {
            groups,
            ..FitQuestion::default()
        }],
        ..rest
    };
    answer(census, &Lookups::default(), &query)
        .unwrap()
        .iter()
        .map(|room| room.fits)
        .collect()
}

fn reserving(group: PodGroup) -> FitQuery {
    FitQuery {
        reserved: vec![group],
        ..FitQuery::default()
    }
}

#[test]
fn a_reservation_is_given_back_as_its_pods_appear() {
    for appeared in 0..=3 {
        let census = cluster(&[8], &vec![pod_of("db", 1, "n0"); appeared]);
        assert_eq!(
            fits(
                &census,
                vec![group("web", 1, 0, 99)],
                reserving(group("db", 1, 3, 3))
            ),
            [5]
        );
    }
}

#[test]
fn a_workloads_own_pods_count_as_room_for_it() {
    let census = cluster(
        &[4],
        &[
            pod_of("web", 1, "n0"),
            pod_of("web", 1, "n0"),
            pod_of("db", 1, "n0"),
        ],
    );
    assert_eq!(
        fits(&census, vec![group("web", 1, 2, 99)], FitQuery::default()),
        [3]
    );
}

#[test]
fn small_pods_leave_room_for_a_large_one_that_the_scheduler_sees_last() {
    let census = cluster(&[4, 4], &[]);
    assert_eq!(
        fits(
            &census,
            vec![group("web", 1, 0, 99)],
            reserving(group("db", 4, 1, 1))
        ),
        [1]
    );
}

#[test]
fn workloads_share_the_room_in_proportion_and_one_that_fits_nowhere_holds_up_no_other() {
    let census = cluster(&[9], &[]);
    let groups = vec![
        group("web", 1, 0, 20),
        group("api", 1, 0, 10),
        group("huge", 64, 0, 5),
    ];
    assert_eq!(fits(&census, groups, FitQuery::default()), [6, 3, 0]);
}

#[test]
fn headroom_takes_what_a_new_node_could_run_less_the_pods_that_wait_for_one() {
    let mut waiting = pod_of("db", 2, "");
    waiting["status"] = json!({"conditions": [{"type": "PodScheduled", "status": "False"}]});
    let census = cluster(&[4], &[waiting]);
    let query = FitQuery {
        headroom: [("cpu".into(), "12".into())].into(),
        ..FitQuery::default()
    };
    assert_eq!(
        fits(&census, vec![group("web", 2, 0, 99)], query.clone()),
        [7]
    );
    assert_eq!(fits(&census, vec![group("huge", 6, 0, 99)], query), [0]);
}
