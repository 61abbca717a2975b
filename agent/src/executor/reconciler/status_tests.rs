//! What a Healthy Work reports of checks, repairs and restarts, against a fake API server.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;
use towline_proto::v1::{AssignmentStatus, Check, Directive, PrometheusQuery, Soak};

use crate::executor::testing::{TestAgent, config_map, config_map_path, directive, pack, spec_of};

const QUERY: &str = "/api/v1/namespaces/watch/services/prom:9090/proxy/api/v1/query";

fn measure(agent: &TestAgent, value: &str) {
    let data = json!({"resultType": "scalar", "result": [0, value]});
    let answer = json!({"status": "success", "data": data});
    agent.server.create(QUERY, answer);
}

fn send_soak(agent: &TestAgent, sequence: u64, id: u64) {
    let check = Check {
        name: "errors".into(),
        prometheus: Some(PrometheusQuery {
            service: "watch/prom:9090".into(),
            query: "errors".into(),
        }),
        max: Some(1.0),
        min: None,
    };
    let packed = pack(spec_of(&[config_map("a", "1")]));
    let soaking = Directive {
        sequence,
        soak: Some(Soak {
            id,
            checks: vec![check],
            interval: Duration::from_secs(5).try_into().ok(),
        }),
        ..directive("web", 1, Some(&packed))
    };
    agent.send_directive(soaking, packed);
}

/// Each status that would be sent in the next `seconds`.
pub(super) async fn statuses(agent: &TestAgent, seconds: u64) -> Vec<AssignmentStatus> {
    let mut statuses = Vec::new();
    for _ in 0..seconds * 100 {
        sleep(Duration::from_millis(10)).await;
        let reports = agent.reports.take().works;
        statuses.extend(reports.into_iter().filter_map(|it| it.status));
    }
    statuses
}

/// The states of the check in the next `seconds`, throughout which the Work must be Healthy.
async fn check_states(agent: &TestAgent, seconds: u64) -> Vec<String> {
    let mut states = Vec::new();
    for status in statuses(agent, seconds).await {
        assert_eq!(status.state, "Healthy");
        states.push(status.checks[0].state.clone());
    }
    states
}

#[tokio::test(start_paused = true)]
async fn a_breach_lasts_as_long_as_its_soak_even_across_a_restart() {
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &[config_map("a", "1")]).await;
    let asked = format!("GET {QUERY}");
    agent.server.delay(&asked, Duration::from_secs(1));
    measure(&agent, "0.5");
    send_soak(&agent, 2, 7);
    assert_eq!(check_states(&agent, 12).await, ["Pending", "Passed"]);
    assert_eq!(agent.server.times_of(&asked).len(), 3);
    send_soak(&agent, 3, 7);
    assert_eq!(check_states(&agent, 2).await, ["Pending", "Passed"]);

    measure(&agent, "2");
    assert_eq!(check_states(&agent, 6).await, ["Breached"]);
    measure(&agent, "0.5");
    send_soak(&agent, 4, 7);
    assert_eq!(check_states(&agent, 12).await, ["Breached"]);
    let agent = TestAgent::resume(agent.stop().await).await.unwrap();
    assert_eq!(check_states(&agent, 12).await, ["Breached"]);
    send_soak(&agent, 5, 8);
    assert_eq!(check_states(&agent, 2).await, ["Pending", "Passed"]);

    agent.apply("web", 6, &[config_map("a", "1")]).await;
    let before = agent.server.times_of(&asked).len();
    sleep(Duration::from_secs(30)).await;
    assert_eq!(agent.server.times_of(&asked).len(), before);
}

#[tokio::test(start_paused = true)]
async fn a_prometheus_that_hangs_is_an_error_and_holds_up_no_repair() {
    let agent = TestAgent::start().await;
    agent.apply("web", 1, &[config_map("a", "1")]).await;
    let asked = format!("GET {QUERY}");
    agent.server.delay(&asked, Duration::from_hours(1));
    send_soak(&agent, 2, 7);
    assert_eq!(check_states(&agent, 1).await, ["Pending"]);
    agent.server.delete(&config_map_path("a"));
    assert_eq!(check_states(&agent, 1).await, ["Pending"]);
    assert!(agent.server.get(&config_map_path("a")).is_some());
    assert_eq!(check_states(&agent, 9).await, ["Error"]);
}

#[tokio::test(start_paused = true)]
async fn a_quick_repair_leaves_a_work_healthy_and_a_slow_one_does_not() {
    for (seconds, expected) in [(2, &["Healthy"][..]), (8, &["Progressing", "Healthy"])] {
        let agent = TestAgent::start().await;
        agent.apply("web", 1, &[config_map("a", "1")]).await;
        let delay = Duration::from_secs(seconds);
        agent.server.delay("PATCH /api/v1/namespaces/shop", delay);
        agent.server.delete(&config_map_path("a"));
        let statuses = statuses(&agent, 20).await;
        let states: Vec<_> = statuses.iter().map(|it| &it.state).collect();
        assert_eq!(states, expected);
        let repair = statuses.last().unwrap().last_repair.as_ref().unwrap();
        assert!(repair.message.ends_with("was made again"), "{repair:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restarted_agent_does_not_call_a_work_progressing_before_it_has_looked() {
    for (seconds, expected) in [(2, &["Healthy"][..]), (8, &["Pending", "Healthy"])] {
        let agent = TestAgent::start().await;
        agent.apply("web", 1, &[config_map("a", "1")]).await;
        let server = agent.stop().await;
        server.delay("GET /api/v1/configmaps", Duration::from_secs(seconds));
        let agent = TestAgent::resume(server).await.unwrap();
        let statuses = statuses(&agent, 20).await;
        let states: Vec<_> = statuses.iter().map(|it| &it.state).collect();
        assert_eq!(states, expected);
    }
}
