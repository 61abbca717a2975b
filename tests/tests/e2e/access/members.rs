//! A member speaks only for itself: it neither reads another cluster's work nor reports on it.

use tonic::Code;
use towline_tests::{FakeAgent, Session, next, prelude::*, refused};

/// Reads until the bundle of `work` is whole. Returns its directive, and fails if any other Work is
/// mentioned.
async fn receives_only(session: &mut Session, work: &str) -> Result<v1::Directive> {
    let mut directives = Vec::new();
    loop {
        let message = next(&mut session.directives).await?;
        directives.extend(message.directives);
        ensure!(
            directives.iter().all(|directive| directive.name == work),
            "{directives:?}"
        );
        ensure!(
            message.chunks.iter().all(|chunk| chunk.name == work),
            "another Work's bundle came"
        );
        if message.chunks.iter().any(|chunk| chunk.last) {
            return directives
                .pop()
                .context("a bundle came without a directive");
        }
    }
}

fn report(directive: &v1::Directive, state: &str) -> v1::ReportStatusRequest {
    let v1::Directive {
        workspace,
        name,
        sequence,
        revision,
        digest,
        ..
    } = directive.clone();
    let status = Some(v1::AssignmentStatus {
        state: state.into(),
        revision,
        digest,
        ..Default::default()
    });
    let works = vec![v1::WorkReport {
        workspace,
        name,
        sequence,
        status,
        removed: false,
    }];
    v1::ReportStatusRequest {
        works,
        ..Default::default()
    }
}

#[tokio::test]
async fn a_member_neither_gets_nor_reports_on_another_clusters_work() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    let owner = FakeAgent::join(&broker, "eu-1").await?;
    let nosy = FakeAgent::join(&broker, "us-1").await?;
    client
        .apply(work(
            "theirs",
            &["eu-1"],
            &[config_map("shop", "theirs", "1")],
        ))
        .await?;
    let mut owners_session = owner.connect(vec![]).await?;
    let directive = receives_only(&mut owners_session, "theirs").await?;
    owners_session
        .report(report(&directive, "Progressing"))
        .await?;

    let stale = v1::HeldWork {
        workspace: "default".into(),
        name: "theirs".into(),
        ..Default::default()
    };
    let mut session = nosy.connect(vec![stale]).await?;
    client
        .apply(work("ours", &["us-1"], &[config_map("shop", "ours", "1")]))
        .await?;
    receives_only(&mut session, "ours").await?;

    session.report(report(&directive, "Healthy")).await?;
    let in_their_session = v1::ReportStatusRequest {
        session: owners_session.number,
        ..report(&directive, "Healthy")
    };
    let mut answers = nosy
        .client
        .agents()
        .report_status(futures::stream::iter([in_their_session]))
        .await?
        .into_inner();
    refused(
        next(&mut answers).await,
        Code::FailedPrecondition,
        &["session"],
    )?;
    assert_eq!(
        client.assignment("theirs", "eu-1").await?.state,
        "Progressing"
    );
    assert!(
        client.assignment("theirs", "us-1").await.is_err(),
        "a report made an assignment"
    );

    owners_session.report(report(&directive, "Healthy")).await?;
    client.work_is("theirs", "Healthy").await.map(drop)
}

#[tokio::test]
async fn a_member_cannot_attract_work_with_its_claims() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    let member = FakeAgent::join(&broker, "eu-1").await?;
    let facts = v1::ClusterFacts {
        claims: [("env".into(), "prod".into())].into(),
        ..Default::default()
    };
    let mut session = member.connect(vec![]).await?;
    session
        .report(v1::ReportStatusRequest {
            facts: Some(facts),
            ..Default::default()
        })
        .await?;

    let manifests = documents(&[config_map("shop", "app", "1")]);
    broker
        .cli(&["apply", "app", "-f", "-", "-l", "env=prod"])?
        .stdin(manifests)
        .ok()
        .await?;
    assert_eq!(
        client
            .work_is("app", "Pending")
            .await?
            .clusters
            .unwrap_or_default()
            .targets,
        0
    );
    assert!(client.cluster_metadata("eu-1").await?.labels.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_certificate_is_refused_on_a_cluster_that_it_was_not_made_for() -> Result<()> {
    let broker = Broker::start().await?;
    let mut member = FakeAgent::join(&broker, "eu-1").await?;
    let holder = std::mem::replace(&mut member.member_uid, "another-cluster".into());
    refused(
        member.connect(vec![]).await,
        Code::Unauthenticated,
        &["eu-1", &holder],
    )?;
    refused(
        member.renew(&towline_tests::Applicant::new()?).await,
        Code::Unauthenticated,
        &["eu-1", &holder],
    )
}
