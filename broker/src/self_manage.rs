//! Makes the cluster that the broker runs in a member, by running the ordinary agent in this
//! process.

use std::{ffi::OsString, time::Duration};

use tokio_util::sync::CancellationToken;
use towline_agent::AgentError;
use towline_common::model::{
    address::Address,
    crypto::random,
    names::Name,
    token::{JoinToken, TokenSecret},
};

use crate::{
    api::error::ApiError,
    fleet::auth::self_join::{SELF_MANAGE_ACTOR, prepare_self_join},
    options::SelfManage,
    pki::PkiError,
    state::{Intent, State, StateError},
};

const RETRY_DELAY: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
enum SelfManageError {
    #[error(transparent)]
    Agent(#[from] AgentError),
    #[error(transparent)]
    Refused(ApiError),
    #[error(transparent)]
    Pki(#[from] PkiError),
    #[error(transparent)]
    State(StateError),
}

/// A refusal gets the advice that a caller of the API would see.
impl From<StateError> for SelfManageError {
    fn from(error: StateError) -> Self {
        match error {
            StateError::Refused(refusal) => Self::Refused(refusal.into()),
            other => Self::State(other),
        }
    }
}

/// Returns when the broker stops. Whatever happens to the agent, the broker goes on.
pub(crate) async fn run(
    state: &State,
    options: SelfManage,
    address: &Address,
    stop: &CancellationToken,
) {
    let mut arguments: Vec<OsString> = vec![
        format!("--broker={address}").into(),
        format!("--namespace={}", options.self_manage_namespace).into(),
    ];
    match options.kubeconfig {
        Some(path) => arguments.extend(["--kubeconfig".into(), path.into()]),
        // The default kubeconfig may be any cluster that this user happens to have open.
        None if std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() => {
            tracing::warn!(
                "--self-manage does nothing: the broker is not in a cluster, and no --kubeconfig was given"
            );
            return;
        }
        None => {}
    }
    while !stop.is_cancelled() {
        let agent = {
            let state = state.clone();
            let arguments = arguments.clone();
            let name = options.self_manage_name.clone();
            let address = address.clone();
            let stop = stop.clone();
            move || {
                let enrol = async |member_uid: &str| {
                    enrol(&state, name.clone(), member_uid, address.clone()).await
                };
                towline_agent::run_embedded(arguments, enrol, stop)
            }
        };
        let problem = match tokio::task::spawn_blocking(agent).await {
            Ok(Ok(())) => continue,
            Ok(Err(error)) => error.to_string(),
            Err(panic) => panic.to_string(),
        };
        tracing::warn!("the broker's own cluster is not managed for now: {problem}");
        stop.run_until_cancelled(tokio::time::sleep(RETRY_DELAY))
            .await;
    }
}

/// A token that never leaves this process. The agent uses it only if it has no identity that still
/// holds.
async fn enrol(
    state: &State,
    name: Option<Name>,
    member_uid: &str,
    address: Address,
) -> Result<JoinToken, SelfManageError> {
    let secret = TokenSecret::generate();
    let member_uid = member_uid.to_owned();
    let ca_fingerprint = state.fleet().authority.fingerprint()?;
    let token = JoinToken {
        broker: address,
        ca_fingerprint,
        secret: secret.clone(),
    };
    let intent = Intent {
        actor: SELF_MANAGE_ACTOR.into(),
        validate_only: false,
    };
    let written = state.write(intent, move |tx| {
        prepare_self_join(tx, name, &member_uid, &secret, random())
    });
    written.await?;
    Ok(token)
}
