//! Whether a workload that looks available has stayed up for long enough to be believed.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::time::Instant;
use towline_common::model::{manifest::items, text::count};

use crate::executor::decide::object::finding::{CHECKING, Finding};

/// A container that crashed has proved itself after this long, however long its last run was.
const LONGEST_PROOF_SECONDS: i64 = 300;
/// Times are in whole seconds, and a kubelet takes a moment to report an exit.
const MARGIN_SECONDS: i64 = 3;
const RECHECK_DELAY: Duration = Duration::from_secs(2);

fn seconds(time: &Value) -> Option<i64> {
    time.as_str()?.parse().ok().map(Timestamp::as_second)
}

/// What a workload's pods say of crashes. Its size does not follow their number.
#[derive(Default)]
pub(crate) struct Crashes {
    /// The latest time that the cluster has written, in seconds. The agent's own clock may be
    /// wrong.
    clock: i64,
    restarts: u64,
    /// The crashed container that takes longest to prove itself.
    worst: Option<Crash>,
    /// A container that is down, though its workload does not say so yet.
    down: Option<String>,
}

struct Crash {
    /// When the container will have proved itself, in the cluster's seconds.
    due: i64,
    what: String,
}

/// Tells a new crash from one that has been allowed for.
#[derive(Clone, Copy, PartialEq)]
struct KnownCrash {
    restarts: u64,
    due: i64,
}

impl Crashes {
    pub(crate) fn new(workload: &Value) -> Self {
        let writes = items(&workload["metadata"]["managedFields"])
            .filter_map(|entry| seconds(&entry["time"]));
        Self {
            clock: writes.max().unwrap_or_default(),
            ..Self::default()
        }
    }

    pub(crate) fn add(&mut self, pod: &Value, settle: Duration) {
        let status = &pod["status"];
        if status["phase"] != "Running" || !pod["metadata"]["deletionTimestamp"].is_null() {
            return;
        }
        let sidecars = items(&status["initContainerStatuses"])
            .filter(|it| it["state"]["terminated"]["exitCode"] != 0);
        for container in items(&status["containerStatuses"]).chain(sidecars) {
            let name = format!(
                "container {} of pod {}",
                container["name"].as_str().unwrap_or_default(),
                pod["metadata"]["name"].as_str().unwrap_or_default()
            );
            self.restarts += container["restartCount"].as_u64().unwrap_or_default();
            let Some(started) = seconds(&container["state"]["running"]["startedAt"]) else {
                self.down = Some(format!("{name} is not running"));
                continue;
            };
            self.clock = self.clock.max(started);
            let exit = &container["lastState"]["terminated"];
            // The runtime loses track of a container when its node restarts, which is no fault of
            // the container's.
            if exit.is_null()
                || matches!(
                    exit["reason"].as_str(),
                    Some("Unknown" | "ContainerStatusUnknown")
                )
            {
                continue;
            }
            let run = seconds(&exit["finishedAt"])
                .zip(seconds(&exit["startedAt"]))
                .map_or(0, |(to, from)| to - from);
            let proof = (run + run / 10 + MARGIN_SECONDS).min(LONGEST_PROOF_SECONDS);
            let due = started.saturating_add(proof.max(settle.as_secs().cast_signed()));
            if self.worst.as_ref().is_none_or(|worst| due > worst.due) {
                let after = count(run.max(0), "second");
                let what = format!("{name} exited with {} after {after}", exit["exitCode"]);
                self.worst = Some(Crash { due, what });
            }
        }
    }
}

/// Whether the workload controls this pod, and made it from its present template. Others may share
/// its selector.
pub(crate) fn is_of_template(workload: &Value, pod: &Value) -> bool {
    let metadata = &workload["metadata"];
    let labels = &pod["metadata"]["labels"];
    let Some(owner) =
        items(&pod["metadata"]["ownerReferences"]).find(|owner| owner["controller"] == true)
    else {
        return false;
    };
    if owner["uid"] != metadata["uid"] {
        // A Deployment's pods belong to its ReplicaSets, and it is not available while an old one
        // has any.
        let names = metadata["name"]
            .as_str()
            .zip(labels["pod-template-hash"].as_str());
        return names.is_some_and(|(name, hash)| owner["name"] == format!("{name}-{hash}"));
    }
    let agree =
        |wanted: &Value, found: &Value| wanted.is_null() || found.is_null() || wanted == found;
    agree(
        &workload["status"]["updateRevision"],
        &labels["controller-revision-hash"],
    ) && agree(
        &metadata["annotations"]["deprecated.daemonset.template.generation"],
        &labels["pod-template-generation"],
    )
}

pub(crate) enum PodCheck {
    Seen(Crashes),
    /// The workload's own status has to do.
    Forbidden,
    Unavailable(String),
}

#[derive(Debug, PartialEq)]
pub(crate) enum SettleStep {
    Settled,
    /// The pods are to be read then.
    CheckAt(Instant),
}

/// Why a workload's pods are read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SettleReason {
    Changed,
    /// It had settled, and was then unavailable.
    Dipped,
    /// It had settled, and then the agent was not watching.
    Unwatched,
}

/// One unbroken stretch in which a workload is available.
pub(crate) struct Settling {
    settle: Duration,
    reason: SettleReason,
    forgiven: i64,
    since: Instant,
    /// It has settled once a read of its pods that began at this time or later finds nothing new.
    until: Instant,
    next: SettleStep,
    known_crash: Option<KnownCrash>,
    problem: Option<Finding>,
}

impl Settling {
    /// One that has settled before waits only for a crash that it has not been `forgiven`.
    pub(crate) fn new(now: Instant, settle: Duration, reason: SettleReason, forgiven: i64) -> Self {
        let until = if reason == SettleReason::Changed {
            now + settle
        } else {
            now
        };
        Self {
            settle,
            reason,
            forgiven,
            since: now,
            until,
            next: SettleStep::CheckAt(now),
            known_crash: None,
            problem: None,
        }
    }

    /// Once it has settled: the time by which every crash that it has seen was made up for.
    pub(crate) fn forgiven(&self) -> i64 {
        self.known_crash.map_or(self.forgiven, |crash| crash.due)
    }

    pub(crate) fn next(&self) -> &SettleStep {
        &self.next
    }

    pub(crate) fn has_problem(&self) -> bool {
        self.problem.is_some()
    }

    pub(crate) fn finding(&self) -> Finding {
        self.problem.clone().unwrap_or_else(|| {
            if self.reason == SettleReason::Unwatched {
                return Finding::progressing(CHECKING, "its pods have not been looked at yet");
            }
            let time = count(self.settle.as_secs(), "second");
            Finding::progressing(
                "Settling",
                format!("it is available, and must stay so for {time}"),
            )
        })
    }

    pub(crate) fn learn(&mut self, pod_check: PodCheck, asked: Instant, now: Instant) {
        let problem = match pod_check {
            PodCheck::Unavailable(error) => Some(Finding::progressing(
                "Settling",
                format!("its pods cannot be read: {error}"),
            )),
            PodCheck::Seen(Crashes {
                down: Some(what), ..
            }) => Some(Finding::progressing("Crashed", what)),
            PodCheck::Seen(crashes) => {
                self.allow_for(crashes, now);
                None
            }
            PodCheck::Forbidden if self.reason == SettleReason::Unwatched => None,
            PodCheck::Forbidden => {
                self.until = self.until.max(self.since + self.settle);
                None
            }
        };
        self.next = match problem {
            Some(_) => SettleStep::CheckAt(now + RECHECK_DELAY),
            None if asked >= self.until => SettleStep::Settled,
            None => SettleStep::CheckAt(self.until),
        };
        self.problem = problem.or(self.problem.take());
    }

    fn allow_for(&mut self, crashes: Crashes, now: Instant) {
        let Crashes {
            clock,
            restarts,
            worst,
            ..
        } = crashes;
        let Some(Crash { due, what }) = worst.filter(|worst| worst.due > clock.max(self.forgiven))
        else {
            return;
        };
        let crash = Some(KnownCrash { restarts, due });
        if self.known_crash != crash {
            self.known_crash = crash;
            self.until = self
                .until
                .max(now + Duration::from_secs(due.abs_diff(clock)));
        }
        self.problem = Some(Finding::progressing(
            "Crashed",
            format!("{what}, and has yet to show that it stays up"),
        ));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SETTLE: Duration = Duration::from_secs(10);

    fn time(second: i64) -> String {
        Timestamp::from_second(second).unwrap().to_string()
    }

    /// A container that ran for `run` seconds, and was started again `ago` seconds before its
    /// workload's last write.
    fn crashed(restarts: u32, run: i64, ago: i64) -> PodCheck {
        let exit = json!({"exitCode": 1, "startedAt": time(0), "finishedAt": time(run)});
        let container = json!({
            "restartCount": restarts,
            "state": {"running": {"startedAt": time(run)}},
            "lastState": {"terminated": exit},
        });
        let mut crashes =
            Crashes::new(&json!({"metadata": {"managedFields": [{"time": time(run + ago)}]}}));
        crashes.add(
            &json!({"status": {"phase": "Running", "containerStatuses": [container]}}),
            SETTLE,
        );
        PodCheck::Seen(crashes)
    }

    /// The seconds until it settles, if each read of its pods finds what `pod_check` gives for that
    /// second.
    fn settles_after(had_settled: bool, pod_check: impl Fn(u64) -> PodCheck) -> Option<u64> {
        let start = Instant::now();
        let mut settling = Settling::new(
            start,
            SETTLE,
            if had_settled {
                SettleReason::Dipped
            } else {
                SettleReason::Changed
            },
            0,
        );
        let mut elapsed = 0;
        for _ in 0..50 {
            let SettleStep::CheckAt(at) = *settling.next() else {
                return Some(elapsed);
            };
            elapsed = (at - start).as_secs();
            settling.learn(pod_check(elapsed), at, at);
        }
        None
    }

    #[test]
    fn a_change_waits_for_the_settle_time_and_a_harmless_dip_does_not() {
        let sound = |_| PodCheck::Seen(Crashes::default());
        assert_eq!(settles_after(false, sound), Some(10));
        assert_eq!(settles_after(true, sound), Some(0));
        assert_eq!(settles_after(true, |_| PodCheck::Forbidden), Some(10));
        assert_eq!(
            settles_after(false, |_| PodCheck::Unavailable(String::new())),
            None
        );
    }

    #[test]
    fn a_crashed_container_must_outlast_its_last_run_or_five_minutes() {
        assert_eq!(settles_after(true, |_| crashed(1, 60, 0)), Some(69));
        assert_eq!(settles_after(true, |_| crashed(1, 86_400, 0)), Some(300));
        assert_eq!(settles_after(true, |_| crashed(1, 86_400, 3600)), Some(0));
    }

    #[test]
    fn a_crash_that_has_been_made_up_for_does_not_count_again_after_a_restart() {
        let now = Instant::now();
        let mut first = Settling::new(now, SETTLE, SettleReason::Unwatched, 0);
        first.learn(crashed(1, 60, 0), now, now);
        assert_ne!(*first.next(), SettleStep::Settled);
        let mut second = Settling::new(now, SETTLE, SettleReason::Unwatched, first.forgiven());
        second.learn(crashed(1, 60, 0), now, now);
        assert_eq!(*second.next(), SettleStep::Settled);
    }

    #[test]
    fn a_container_that_keeps_crashing_never_settles() {
        assert_eq!(
            settles_after(false, |second| crashed(1 + second as u32 / 4, 4, 0)),
            None
        );
    }

    #[test]
    fn pods_of_another_workload_or_template_do_not_count() {
        let pod = |owner: &str, labels: Value| {
            let owners = json!([{"controller": true, "name": owner, "uid": owner}]);
            json!({"metadata": {"labels": labels, "ownerReferences": owners}})
        };
        let web = json!({"metadata": {"name": "web", "uid": "web"}});
        assert!(is_of_template(
            &web,
            &pod("web-abc", json!({"pod-template-hash": "abc"}))
        ));
        assert!(!is_of_template(
            &web,
            &pod("web-old-abc", json!({"pod-template-hash": "abc"}))
        ));
        let db =
            json!({"metadata": {"name": "db", "uid": "db"}, "status": {"updateRevision": "db-2"}});
        assert!(is_of_template(
            &db,
            &pod("db", json!({"controller-revision-hash": "db-2"}))
        ));
        assert!(!is_of_template(
            &db,
            &pod("db", json!({"controller-revision-hash": "db-1"}))
        ));
    }
}
