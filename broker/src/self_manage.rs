//! Makes the cluster that the broker runs in a member, by running the ordinary agent in this process.

use std::{ffi::OsString, sync::Arc, time::Duration};

use towline_common::{
    model::{
        crypto::random,
        names::Name,
        token::{JoinToken, TokenSecret},
    },
    runtime::net::Address,
};

use crate::{Broker, fleet::enrolment, options::SelfManage, state::Intent};

const RETRY: Duration = Duration::from_secs(30);

/// Returns when the broker stops. Whatever happens to the agent, the broker goes on.
pub(crate) async fn run(broker: Arc<Broker>, options: SelfManage, address: Address) {
    let mut arguments: Vec<OsString> = vec![
        format!("--broker={address}").into(),
        format!("--namespace={}", options.self_manage_namespace).into(),
    ];
    match options.kubeconfig {
        Some(path) => arguments.extend(["--kubeconfig".into(), path.into()]),
        // The default kubeconfig may be any cluster that this user happens to have open.
        None if std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() => {
            return tracing::warn!(
                "--self-manage does nothing: the broker is not in a cluster, and no --kubeconfig was given"
            );
        }
        None => {}
    }
    while !broker.stop.is_cancelled() {
        let (agents_broker, arguments, name, address) = (
            broker.clone(),
            arguments.clone(),
            options.self_manage_name.clone(),
            address.clone(),
        );
        let agent = move || {
            let enrol = async |member_uid: &str| {
                enrol(&agents_broker, name.clone(), member_uid, address.clone()).await
            };
            towline_agent::run_embedded(arguments, enrol, agents_broker.stop.clone())
        };
        if let Err(problem) = tokio::task::spawn_blocking(agent)
            .await
            .unwrap_or_else(|error| Err(error.to_string()))
        {
            tracing::warn!("the broker's own cluster is not managed for now: {problem}");
            broker
                .stop
                .run_until_cancelled(tokio::time::sleep(RETRY))
                .await;
        }
    }
}

/// A token that never leaves this process. The agent uses it only if it has no identity that still holds.
async fn enrol(
    broker: &Broker,
    name: Option<Name>,
    member_uid: &str,
    address: Address,
) -> Result<JoinToken, String> {
    let (secret, member_uid) = (TokenSecret::generate(), member_uid.to_owned());
    let ca_fingerprint = broker
        .ledger
        .fleet()
        .authority
        .fingerprint()
        .map_err(|error| error.to_string())?;
    let token = JoinToken {
        broker: address,
        ca_fingerprint,
        secret: secret.clone(),
    };
    let intent = Intent {
        actor: enrolment::ACTOR.into(),
        validate_only: false,
    };
    let written = broker.ledger.write(intent, move |tx| {
        enrolment::prepare(tx, name, &member_uid, &secret, random())
    });
    written
        .await
        .map(|()| token)
        .map_err(|status| status.message().into())
}
