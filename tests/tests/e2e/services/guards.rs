//! What a scripted agent cannot make the broker do: speak for others, reach another workspace, or
//! pass on bad records.

use futures::channel::mpsc::{UnboundedSender, unbounded};
use prost::Message;
use tonic::{Code, Streaming};
use towline_proto::v1::export_service_client::ExportServiceClient;
use towline_tests::{Applicant, FakeAgent, Session, next, prelude::*, refused};

struct Stream {
    requests: UnboundedSender<v1::SyncServicesRequest>,
    responses: Streaming<v1::SyncServicesResponse>,
    /// The cluster and Service of each record that has come.
    seen: Vec<(String, String)>,
}

impl Stream {
    async fn open(fake_agent: &FakeAgent, session: u64) -> Result<Self> {
        let (requests, outbound) = unbounded();
        requests.unbounded_send(v1::SyncServicesRequest {
            session,
            ..Default::default()
        })?;
        let mut responses = fake_agent
            .client
            .agents()
            .sync_services(outbound)
            .await?
            .into_inner();
        while !next(&mut responses).await?.complete {}
        Ok(Self {
            requests,
            responses,
            seen: Vec::new(),
        })
    }

    async fn read_until(
        &mut self,
        is_enough: impl Fn(&v1::SyncServicesResponse) -> bool,
    ) -> Result<()> {
        loop {
            let message = next(&mut self.responses).await?;
            self.seen.extend(
                message
                    .records
                    .iter()
                    .map(|record| (record.cluster.clone(), record.service.clone())),
            );
            if is_enough(&message) {
                return Ok(());
            }
        }
    }

    async fn export(&mut self, records: Vec<v1::ExportRecord>) -> Result<()> {
        self.requests.unbounded_send(v1::SyncServicesRequest {
            records,
            complete: true,
            ..Default::default()
        })?;
        self.read_until(|message| message.accepted).await
    }

    async fn hear_of(&mut self, service: &str) -> Result<()> {
        self.read_until(|message| {
            message
                .records
                .iter()
                .any(|record| record.service == service)
        })
        .await
    }
}

async fn connect(
    broker: &Broker,
    workspace: &str,
    name: &str,
) -> Result<(FakeAgent, Session, Stream)> {
    let admin = broker.client_as(
        Some(&broker.client()?.access_token(workspace, "admin").await?),
        None,
    )?;
    let fake_agent = Applicant::new()?
        .join(
            broker,
            &admin.join_token(v1::JoinGrant::default()).await?,
            name,
        )
        .await?;
    let session = fake_agent.connect(Vec::new()).await?;
    let stream = Stream::open(&fake_agent, session.number).await?;
    Ok((fake_agent, session, stream))
}

fn record(service: &str, slice: &str, content: &impl Message) -> v1::ExportRecord {
    let namespace = "shop".into();
    let content = content.encode_to_vec().into();
    v1::ExportRecord {
        namespace,
        service: service.into(),
        cluster: "us-1".into(),
        slice: slice.into(),
        content,
    }
}

fn headless(service: &str) -> v1::ExportRecord {
    record(
        service,
        "",
        &v1::ServiceDefinition {
            r#type: "Headless".into(),
            ..Default::default()
        },
    )
}

fn endpoints(address: &str, count: usize) -> v1::ExportRecord {
    let endpoints = vec![
        v1::ServiceEndpoint {
            address: address.into(),
            ..Default::default()
        };
        count
    ];
    record(
        "web",
        "web-1",
        &v1::ServiceSlice {
            address_type: "IPv4".into(),
            endpoints,
            ports: Vec::new(),
        },
    )
}

/// One a page.
async fn names(client: &Client, workspace: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    let mut request = v1::ListServicesRequest::default();
    (request.workspace, request.page_size) = (workspace.into(), 1);
    loop {
        let page = ExportServiceClient::new(client.transport())
            .list_services(request.clone())
            .await?
            .into_inner();
        names.extend(
            page.services
                .into_iter()
                .filter_map(|service| Some(service.metadata?.name)),
        );
        if page.next_page_token.is_empty() {
            return Ok(names);
        }
        request.page_token = page.next_page_token;
    }
}

#[tokio::test]
async fn a_member_speaks_for_itself_and_nothing_crosses_a_workspace_even_when_shared() -> Result<()>
{
    let broker = Broker::start().await?;
    let admin = broker.client()?;
    admin.create_workspace("guest").await?;
    let (eu_agent, _eu_session, mut eu) = connect(&broker, "default", "eu-1").await?;
    let (_us, us_session, mut us) = connect(&broker, "default", "us-1").await?;
    let (_lodger, _lodger_session, mut lodger) = connect(&broker, "guest", "us-1").await?;
    broker
        .cli(&[
            "cluster",
            "share",
            "eu-1",
            "--with",
            "guest",
            "--service-account",
            "shop/lodger",
        ])?
        .ok()
        .await?;
    broker
        .cli(&["-w", "guest", "cluster", "accept", "default/eu-1"])?
        .ok()
        .await?;

    // Every record names us-1.
    us.export(vec![headless("db")]).await?;
    eu.export(vec![headless("web"), record("db", "", &())])
        .await?;
    lodger.export(vec![headless("theirs")]).await?;
    lodger.hear_of("theirs").await?;
    us.export(vec![headless("last")]).await?;
    eu.hear_of("last").await?;
    eu.seen.sort();
    assert_eq!(
        eu.seen,
        [("eu-1", "web"), ("us-1", "db"), ("us-1", "last")].map(|(a, b)| (a.into(), b.into()))
    );
    assert_eq!(lodger.seen, [("us-1".into(), "theirs".into())]);
    assert_eq!(
        names(&admin, "default").await?,
        ["shop/db", "shop/last", "shop/web"]
    );

    let viewer = broker.client_as(Some(&admin.access_token("guest", "viewer").await?), None)?;
    assert_eq!(names(&viewer, "").await?, ["shop/theirs"]);
    refused(
        names(&viewer, "default").await,
        Code::PermissionDenied,
        &["only in workspace"],
    )?;
    refused(
        Stream::open(&eu_agent, us_session.number).await,
        Code::FailedPrecondition,
        &["no open session"],
    )
}

#[tokio::test]
async fn a_bad_or_unfinished_batch_is_refused_whole_and_the_last_good_one_stays() -> Result<()> {
    let broker = Broker::start_with(Options::new().args(["--max-export-bytes", "65536"])).await?;
    let (fake_agent, session, mut first) = connect(&broker, "default", "eu-1").await?;
    first.export(vec![headless("web")]).await?;
    let withdrawal = record("web", "", &());
    first.requests.unbounded_send(v1::SyncServicesRequest {
        records: vec![withdrawal.clone()],
        ..Default::default()
    })?;
    let _second = Stream::open(&fake_agent, session.number).await?;
    refused(
        first.read_until(|_| false).await,
        Code::Aborted,
        &["a newer stream"],
    )?;

    let portless = v1::ServiceDefinition {
        r#type: "ClusterSetIP".into(),
        ..Default::default()
    };
    let port = v1::ServicePort {
        protocol: "TCP".into(),
        port: 80,
        app_protocol: "a b".into(),
        ..Default::default()
    };
    let garbled = v1::ServiceDefinition {
        ports: vec![port],
        ..portless.clone()
    };
    let cases = [
        (
            vec![record("api", "", &garbled)],
            Code::InvalidArgument,
            "ports.appProtocol",
        ),
        (
            vec![headless("../web")],
            Code::InvalidArgument,
            "records.service",
        ),
        (
            vec![record("api", "", &portless)],
            Code::InvalidArgument,
            "ports",
        ),
        (
            vec![endpoints("fd00::1", 1)],
            Code::InvalidArgument,
            "not an IPv4 address",
        ),
        (
            vec![endpoints("10.1.0.1", 1001)],
            Code::InvalidArgument,
            "at most 1000",
        ),
        (
            vec![endpoints("10.1.0.1", 30_000)],
            Code::ResourceExhausted,
            "256 KiB",
        ),
        (
            (0..200)
                .map(|index| headless(&format!("s{index}")))
                .collect(),
            Code::ResourceExhausted,
            "65536 bytes",
        ),
    ];
    for (records, code, words) in cases {
        let mut stream = Stream::open(&fake_agent, session.number).await?;
        refused(
            stream
                .export([vec![withdrawal.clone()], records].concat())
                .await,
            code,
            &[words],
        )?;
        assert_eq!(names(&broker.client()?, "").await?, ["shop/web"]);
    }
    Ok(())
}
