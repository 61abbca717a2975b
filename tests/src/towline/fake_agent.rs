//! The agent's side of the protocol, spoken step by step, for what a real agent would never send.
//! It needs no cluster.

use anyhow::{Context, Result, bail};
use futures::channel::mpsc::{UnboundedSender, unbounded};
use rcgen::{CertificateParams, KeyPair};
use tonic::Streaming;
use towline_proto::v1::{self, register_response::Step};

use crate::{Broker, Client, Identity, next, sandbox::unique};

/// A key, and a made-up cluster that wants to join with it. Refusals downcast to a
/// [`tonic::Status`].
pub struct Applicant {
    key: KeyPair,
    pub member_uid: String,
    /// What its signing requests ask for.
    pub requested: CertificateParams,
}

impl Applicant {
    pub fn new() -> Result<Self> {
        Ok(Self {
            key: KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
            member_uid: unique("member"),
            requested: CertificateParams::default(),
        })
    }

    /// In hex, as in [`crate::Certificate`].
    pub fn public_key(&self) -> String {
        hex::encode(rcgen::PublicKeyData::subject_public_key_info(&self.key))
    }

    /// In PEM.
    pub fn private_key(&self) -> String {
        self.key.serialize_pem()
    }

    pub fn csr(&self) -> Result<String> {
        Ok(self.requested.serialize_request(&self.key)?.pem()?)
    }

    pub async fn register(
        &self,
        broker: &Broker,
        token: &str,
        name: &str,
    ) -> Result<Streaming<v1::RegisterResponse>> {
        let join_token = token.into();
        let cluster_name = name.into();
        let member_uid = self.member_uid.clone();
        let request = v1::RegisterRequest {
            join_token,
            cluster_name,
            member_uid,
            csr: self.csr()?,
        };
        Ok(broker
            .client_as(None, None)?
            .agents()
            .register(request)
            .await?
            .into_inner())
    }

    /// Requires a certificate at once.
    pub async fn join(&self, broker: &Broker, token: &str, name: &str) -> Result<FakeAgent> {
        let step = next(&mut self.register(broker, token, name).await?)
            .await?
            .step;
        let Some(Step::Credential(credential)) = step else {
            bail!("no certificate came, but {step:?}")
        };
        let identity = Identity {
            certificate: credential.certificate.clone(),
            key: self.key.serialize_pem(),
        };
        let client = broker.client_as(None, Some(&identity))?;
        Ok(FakeAgent {
            client,
            identity,
            member_uid: self.member_uid.clone(),
            credential,
        })
    }
}

/// A cluster that has joined.
pub struct FakeAgent {
    /// It shows the cluster's certificate, and no token.
    pub client: Client,
    pub identity: Identity,
    pub member_uid: String,
    pub credential: v1::Credential,
}

impl FakeAgent {
    /// Joins the default workspace with a new token.
    pub async fn join(broker: &Broker, name: &str) -> Result<Self> {
        let token = broker
            .client()?
            .join_token(v1::JoinGrant::default())
            .await?;
        Applicant::new()?.join(broker, &token, name).await
    }

    /// Asks for a certificate for the applicant's key.
    pub async fn renew(&self, applicant: &Applicant) -> Result<v1::Credential> {
        let request = v1::RenewCertificateRequest {
            csr: applicant.csr()?,
            member_uid: self.member_uid.clone(),
        };
        self.client
            .agents()
            .renew_certificate(request)
            .await?
            .into_inner()
            .credential
            .context("no credential")
    }

    /// Opens a session, after which the cluster is Ready. It sends no heartbeats.
    pub async fn connect(&self, held: Vec<v1::HeldWork>) -> Result<Session> {
        self.connect_with(held, &[]).await
    }

    /// The same, for an agent that can do more than apply Works and report on them.
    pub async fn connect_with(
        &self,
        held: Vec<v1::HeldWork>,
        more_capabilities: &[&str],
    ) -> Result<Session> {
        let capabilities = ["work.v1", "work.v2", "status.v1"]
            .iter()
            .chain(more_capabilities);
        let capabilities = capabilities.map(|name| name.to_string()).collect();
        let hello = v1::Hello {
            agent_version: "puppet".into(),
            member_uid: self.member_uid.clone(),
            capabilities,
        };
        let (hellos, outbound) = unbounded();
        hellos.unbounded_send(v1::SyncWorkRequest {
            hello: Some(hello),
            held,
            held_complete: true,
            wanted: Vec::new(),
            freezes: Vec::new(),
        })?;
        let mut directives = self.client.agents().sync_work(outbound).await?.into_inner();
        let number = next(&mut directives)
            .await?
            .welcome
            .context("no welcome")?
            .session;

        let (reports, outbound) = unbounded();
        let answers = self
            .client
            .agents()
            .report_status(outbound)
            .await?
            .into_inner();
        let mut session = Session {
            number,
            directives,
            _hellos: hellos,
            reports,
            answers,
        };
        session
            .report(v1::ReportStatusRequest {
                caught_up: true,
                ..Default::default()
            })
            .await?;
        Ok(session)
    }
}

/// It ends when dropped.
pub struct Session {
    pub number: u64,
    /// What the broker sends after its welcome.
    pub directives: Streaming<v1::SyncWorkResponse>,
    _hellos: UnboundedSender<v1::SyncWorkRequest>,
    reports: UnboundedSender<v1::ReportStatusRequest>,
    answers: Streaming<v1::ReportStatusResponse>,
}

impl Session {
    /// Returns once the broker has recorded the report.
    pub async fn report(&mut self, report: v1::ReportStatusRequest) -> Result<()> {
        self.reports.unbounded_send(v1::ReportStatusRequest {
            session: self.number,
            ..report
        })?;
        next(&mut self.answers).await.map(drop)
    }
}
