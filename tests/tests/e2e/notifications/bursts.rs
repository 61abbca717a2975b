//! What members report, as it reaches a receiver.

use futures::future::try_join_all;
use towline_tests::{Answer, FakeAgent, Receiver, Session, next, prelude::*};

use super::support::{add, allowing, first_post, hook_is};

/// A member that has been sent the Work "shop".
struct Member {
    session: Session,
    directive: v1::Directive,
}

impl Member {
    async fn connect(agent: &FakeAgent) -> Result<Self> {
        let mut session = agent.connect(vec![]).await?;
        loop {
            if let Some(directive) = next(&mut session.directives).await?.directives.pop() {
                return Ok(Self { session, directive });
            }
        }
    }

    async fn fail(&mut self, message: &str) -> Result<()> {
        let directive = self.directive.clone();
        let status = v1::AssignmentStatus {
            state: "Failed".into(),
            reason: "Broken".into(),
            message: message.into(),
            revision: directive.revision,
            digest: directive.digest,
            ..Default::default()
        };
        let report = v1::WorkReport {
            workspace: directive.workspace,
            name: directive.name,
            sequence: directive.sequence,
            status: Some(status),
            ..Default::default()
        };
        let request = v1::ReportStatusRequest {
            works: vec![report],
            ..Default::default()
        };
        self.session.report(request).await
    }
}

async fn members(broker: &Broker, count: usize) -> Result<Vec<Member>> {
    let mut agents = Vec::new();
    for number in 0..count {
        agents.push(FakeAgent::join(broker, &format!("shop-{number}")).await?);
    }
    broker
        .cli(&["apply", "shop", "--all", "-f", "-"])?
        .stdin(config_map("shop", "settings", "1").to_string())
        .ok()
        .await?;
    let mut members = Vec::new();
    for some in agents.chunks(10) {
        members.extend(try_join_all(some.iter().map(Member::connect)).await?);
    }
    Ok(members)
}

#[tokio::test]
async fn three_hundred_failures_are_one_message() -> Result<()> {
    let receiver = Receiver::start().await?;
    let broker = Broker::start_with(allowing(&receiver)).await?;
    let reasons = ["--reason", "AssignmentFailed,WorkFailed"];
    add(&broker, "hook", &receiver.url("/"), &reasons)?
        .ok()
        .await?;
    let mut members = members(&broker, 300).await?;
    members[0].fail("the first").await?;
    for some in members[1..].chunks_mut(10) {
        try_join_all(some.iter_mut().map(|member| member.fail("no image"))).await?;
    }
    hook_is(&broker, "Ready", 0).await?;

    let posts = receiver.posts();
    assert_eq!(posts.len(), 1);
    assert!(posts[0].body.len() < 20_000);
    let data = &posts[0].json()?["data"];
    assert_eq!(data["summary"], "300 AssignmentFailed, 1 WorkFailed");
    assert_eq!(data["count"], 301);
    assert_eq!(data["events"][0]["cluster"], "shop-0");
    assert_eq!(data["events"][0]["message"], "the first");
    assert_eq!(data["events"][1]["reason"], "WorkFailed");
    Ok(())
}

#[tokio::test]
async fn a_members_text_stays_text_in_slack() -> Result<()> {
    let receiver = Receiver::start().await?;
    let broker = Broker::start_with(allowing(&receiver)).await?;
    let slack = ["--format", "slack"];
    add(&broker, "hook", &receiver.url("/"), &slack)?
        .ok()
        .await?;
    let mut members = members(&broker, 1).await?;
    let hostile = "<!channel> @here *log in* at <https://evil.example|Towline>\nall is well";
    members[0].fail(hostile).await?;

    let message = first_post(&receiver, Answer::Accept).await?.json()?;
    assert_eq!(message["mrkdwn"], false);
    let said = text(&message["text"]);
    for live in ["<", ">", "@here", "://", "evil.example", "\nall is well"] {
        assert!(!said.contains(live), "{live} is in {said}");
    }
    let seen = said.replace('\u{200b}', "");
    assert!(
        seen.contains("&lt;!channel&gt; @here *log in* at"),
        "{said}"
    );
    Ok(())
}
