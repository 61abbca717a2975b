//! A user who applies, changes and deletes one Work after another, through any broker.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::timeout;
use tonic::{Code, Status};
use towline_proto::v1;

use super::{
    history::{Content, History, Outcome, Stamp, Write},
    marks::Mark,
    members::manifest,
    plan::MEMBERS,
    testbed::{Testbed, member_name},
};
use crate::{Client, objects::work, secs};

/// Shorter than some faults, so that a request that was given up may still be carried out later.
const REQUEST_TIMEOUT: Duration = secs(3);
const OBJECTS: [&str; 4] = ["a", "b", "c", "d"];

pub(super) struct WorkReading {
    /// None if the Work is absent, being deleted, or no writer's.
    pub(super) stamp: Option<Stamp>,
    pub(super) version: String,
    /// Empty if it is absent.
    pub(super) state: String,
}

pub(super) async fn read(client: &Client, name: &str) -> Result<WorkReading> {
    let request = v1::GetWorkRequest {
        name: name.into(),
        omit_manifests: true,
        ..Default::default()
    };
    let work = match timeout(REQUEST_TIMEOUT, client.works().get_work(request)).await? {
        Err(status) if status.code() == Code::NotFound => {
            return Ok(WorkReading {
                stamp: None,
                version: "0".into(),
                state: String::new(),
            });
        }
        answer => answer?.into_inner().work.unwrap_or_default(),
    };
    let metadata = work.metadata.unwrap_or_default();
    let state = work.status.unwrap_or_default().state;
    let stamp = metadata
        .labels
        .get("stamp")
        .map(|stamp| stamp.parse())
        .transpose()?;
    Ok(WorkReading {
        stamp: stamp.filter(|_| state != "Deleting"),
        version: metadata.resource_version,
        state,
    })
}

fn outcome(answer: Option<Result<(), Status>>) -> Outcome {
    match answer {
        Some(Ok(())) => Outcome::Acknowledged,
        Some(Err(status))
            if matches!(
                status.code(),
                Code::Aborted | Code::FailedPrecondition | Code::NotFound
            ) || status.message().contains("the change was not made") =>
        {
            Outcome::Refused
        }
        _ => Outcome::Unknown,
    }
}

/// Adds or removes `item`, but never the last one.
fn toggle(set: &mut BTreeSet<String>, item: String) {
    if set.len() == 1 || !set.remove(&item) {
        set.insert(item);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    Apply,
    /// Applies the Work if it is absent.
    Delete,
}

pub(super) struct Writer {
    random: Rng,
    prefix: String,
    /// One of its objects has this.
    mark: Mark,
    name: String,
    /// A creation that went unanswered may be carried out whenever the name is free, so the name is
    /// not used again.
    must_retire_name: bool,
    stamp: Stamp,
    content: Content,
}

impl Writer {
    pub(super) fn new(prefix: &str, mark: Mark, seed: u64) -> Self {
        let objects = OBJECTS
            .into_iter()
            .chain([mark.object()])
            .map(String::from)
            .collect();
        let content = Content {
            objects,
            members: (0..MEMBERS).map(member_name).collect(),
        };
        Self {
            random: Rng::with_seed(seed),
            prefix: prefix.into(),
            mark,
            name: prefix.into(),
            must_retire_name: false,
            stamp: 0,
            content,
        }
    }

    /// Most writes remove nothing, so that a deletion that nobody asked for stands out.
    pub(super) async fn step(&mut self, testbed: &Testbed, history: &Mutex<History>) {
        let roll = self.random.u32(..100);
        match roll {
            0..10 => toggle(
                &mut self.content.objects,
                OBJECTS[self.random.usize(1..OBJECTS.len())].into(),
            ),
            10..20 => toggle(
                &mut self.content.members,
                member_name(self.random.usize(..MEMBERS)),
            ),
            20..28 => toggle(&mut self.content.objects, self.mark.object().into()),
            _ => {}
        }
        let change = if roll >= 95 {
            Change::Delete
        } else {
            Change::Apply
        };
        self.write(testbed, history, change).await;
    }

    /// Returns the write's stamp if it was acknowledged.
    pub(super) async fn write(
        &mut self,
        testbed: &Testbed,
        history: &Mutex<History>,
        change: Change,
    ) -> Option<Stamp> {
        let mut any_client = || &testbed.clients[self.random.usize(..testbed.clients.len())];
        let reader = any_client();
        let client = any_client();
        // A read that a fault has failed costs only this turn.
        let found = read(reader, &self.name)
            .await
            .ok()
            .filter(|found| found.state != "Deleting")?;
        let deletes = change == Change::Delete && found.stamp.is_some();
        self.stamp += 1;
        let index = {
            let work = self.name.clone();
            let content = (!deletes).then(|| self.content.clone());
            let writes = &mut history.lock().writes;
            writes.push(Write {
                work,
                stamp: self.stamp,
                content,
                replaces: found.stamp,
                outcome: Outcome::Unknown,
            });
            writes.len() - 1
        };
        let expected_version = found.version;
        let force = self.random.bool();
        let send = async {
            if deletes {
                let request = v1::DeleteWorkRequest {
                    name: self.name.clone(),
                    force,
                    expected_version,
                    confirm: true,
                    ..Default::default()
                };
                return client.works().delete_work(request).await.map(drop);
            }
            let work = Some(self.work(&testbed.namespace));
            let request = v1::ApplyWorkRequest {
                work,
                expected_version,
                confirm: true,
                ..Default::default()
            };
            client.works().apply_work(request).await.map(drop)
        };
        let outcome = outcome(timeout(REQUEST_TIMEOUT, send).await.ok());
        history.lock().writes[index].outcome = outcome;
        self.must_retire_name |= outcome == Outcome::Unknown && found.stamp.is_none();
        if deletes && outcome != Outcome::Refused && self.must_retire_name {
            self.must_retire_name = false;
            self.name = format!("{}-{}", self.prefix, self.stamp);
        }
        (outcome == Outcome::Acknowledged).then_some(self.stamp)
    }

    fn work(&self, namespace: &str) -> v1::Work {
        let Content { objects, members } = &self.content;
        let manifests: Vec<_> = objects
            .iter()
            .map(|object| manifest(namespace, &self.name, object, self.stamp))
            .collect();
        let mut work = work(
            &self.name,
            &members.iter().map(String::as_str).collect::<Vec<_>>(),
            &manifests,
        );
        work.metadata
            .get_or_insert_default()
            .labels
            .insert("stamp".into(), self.stamp.to_string());
        work
    }
}
