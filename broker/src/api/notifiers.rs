//! `NotifierService`.

use tonic::{Request, Status};
use towline_common::model::{AtField, clock::Time, names::Name};
use towline_proto::v1::{self, notifier_service_server::NotifierService};

use super::{
    paging,
    request::{Reply, authenticated, optional, reply},
    views::metadata::metadata_view,
};
use crate::{
    auth::Caller,
    fleet::{
        notifier::{
            Addition, Subscription, add_notifier, delete_notifier, notifier, reasons, record_test,
        },
        records::{Key, Notifier, NotifierFormat, NotifierSpec},
        within,
    },
    notifications::{Courier, Message, SigningKey, new_secret},
    state::State,
};

pub(crate) struct NotifierApi {
    pub(crate) state: State,
    pub(crate) courier: Courier,
}

impl NotifierApi {
    fn key(&self, caller: &Caller, workspace: &str, name: &str) -> Result<Key, Status> {
        Ok(Key {
            workspace: caller.workspace(&self.state.fleet(), workspace)?,
            name: Name::subdomain(name).at("name")?,
        })
    }

    async fn checked_spec(&self, request: &v1::AddNotifierRequest) -> Result<NotifierSpec, Status> {
        let format = optional(&request.format, str::parse).at("format")?;
        let reasons = reasons::parse(&request.reasons)?;
        SigningKey::parse(&request.secret).at("secret")?;
        let host = self.courier.fetcher.check_receiver(&request.url).await;
        Ok(NotifierSpec {
            url: request.url.clone(),
            host: host.at("url")?,
            format: format.unwrap_or(NotifierFormat::CloudEvents),
            secret: request.secret.clone(),
            reasons,
        })
    }
}

fn notifier_view(key: &Key, Notifier { meta, spec, status }: &Notifier) -> v1::Notifier {
    v1::Notifier {
        metadata: metadata_view(key, meta),
        host: spec.host.clone(),
        format: spec.format.to_string(),
        reasons: spec.reasons.iter().cloned().collect(),
        default_reasons: spec.reasons == reasons::default_set(),
        signed: !spec.secret.is_empty(),
        status: Some(v1::NotifierStatus {
            state: status.state().to_string(),
            since: Some(status.since.into()),
            message: status.failure.clone().unwrap_or_default(),
            backlog: status.backlog,
            last_delivery_time: status.last_delivery.map(Into::into),
            lost: status.lost,
        }),
    }
}

#[tonic::async_trait]
impl NotifierService for NotifierApi {
    async fn add_notifier(
        &self,
        request: Request<v1::AddNotifierRequest>,
    ) -> Reply<v1::AddNotifierResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let key = self.key(&caller, &request.workspace, &request.name)?;
        let spare_secret = new_secret();
        let addition = Addition {
            spec: self.checked_spec(&request).await?,
            spare_secret: spare_secret.clone(),
            replace: request.replace,
        };
        let is_dry_run = request.validate_only;
        let written = self.state.write(caller.intent(is_dry_run), move |tx| {
            let outcome = add_notifier(tx, &key, addition)?;
            let added = notifier(tx, &key)?;
            let shows_secret = added.spec.secret == spare_secret && !is_dry_run;
            Ok(v1::AddNotifierResponse {
                notifier: Some(notifier_view(&key, added)),
                outcome: outcome.to_string(),
                secret: if shows_secret {
                    spare_secret
                } else {
                    String::new()
                },
            })
        });
        reply(written.await?)
    }

    async fn list_notifiers(
        &self,
        request: Request<v1::ListNotifiersRequest>,
    ) -> Reply<v1::ListNotifiersResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let fleet = self.state.fleet();
        let workspace = caller.workspace(&fleet, &request.workspace)?;
        let after = paging::after(&request.page_token)?;
        let found = within(&fleet.notifiers, &workspace, after)
            .map(|(key, notifier)| (&key.name, notifier_view(key, notifier)));
        let (notifiers, next_page_token) = paging::page(found, request.page_size);
        reply(v1::ListNotifiersResponse {
            notifiers,
            next_page_token,
        })
    }

    async fn test_notifier(
        &self,
        request: Request<v1::TestNotifierRequest>,
    ) -> Reply<v1::TestNotifierResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let key = self.key(&caller, &request.workspace, &request.name)?;
        let fleet = self.state.fleet();
        let tested = notifier(&fleet, &key)?;
        if request.validate_only {
            return reply(v1::TestNotifierResponse::default());
        }
        let intent = caller.intent(false);
        let message = Message::test(&key, &intent.actor, Time::now());
        let outcome = self.courier.deliver(&fleet, &tested.spec, &message).await;

        let subscription = Subscription::of(&key, tested);
        let failure = outcome.as_ref().err().map(ToString::to_string);
        let written = self.state.write(intent, move |tx| {
            record_test(tx, &subscription, failure);
            Ok(())
        });
        written.await?;
        if let Err(error) = outcome {
            let name = &key.name;
            let host = &tested.spec.host;
            let problem = format!("notifier {name:?} cannot deliver to {host}: {error}");
            return Err(Status::failed_precondition(problem));
        }
        reply(v1::TestNotifierResponse {
            message_id: message.id,
        })
    }

    async fn delete_notifier(
        &self,
        request: Request<v1::DeleteNotifierRequest>,
    ) -> Reply<v1::DeleteNotifierResponse> {
        let (caller, request) = authenticated(&self.state, request)?;
        let key = self.key(&caller, &request.workspace, &request.name)?;
        let intent = caller.intent(request.validate_only);
        let written = self
            .state
            .write(intent, move |tx| delete_notifier(tx, &key));
        written.await?;
        reply(v1::DeleteNotifierResponse {})
    }
}
