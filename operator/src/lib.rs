//! The controllers for Towline's custom resources: `member` installs agents, and `hub` drives
//! brokers.

mod conditions;
mod crds;
mod finalizer;
mod hub;
mod member;
mod options;
mod undeclared;

use std::process::ExitCode;

use clap::Parser;
use kube::Client;
use towline_common::{
    VERSION,
    kubernetes::{self, Election, OpenError},
    runtime::server::Monitor,
};

use crate::options::{Command, Options, ServeOptions};

/// Why the process exits before it is asked to.
#[derive(Debug, thiserror::Error)]
enum ServeError {
    #[error(transparent)]
    Kubernetes(#[from] OpenError),
    #[error(transparent)]
    Hub(#[from] hub::Stopped),
    #[error(transparent)]
    Member(#[from] member::Stopped),
    #[error("lost the Lease {0}")]
    LostLease(&'static str),
}

/// Runs `towline-operator` with the process's arguments.
pub fn main() -> ExitCode {
    match Options::parse().command {
        Command::Member {
            agent_image,
            serving,
        } => serve(
            &serving,
            "towline-operator-member",
            async |client, monitor| {
                Ok(member::run(client, monitor, &serving.namespace, &agent_image).await?)
            },
        ),
        Command::Hub(serving) => {
            serve(&serving, "towline-operator-hub", async |client, monitor| {
                Ok(hub::run(client, monitor, &serving.namespace).await?)
            })
        }
        Command::Crds { output_dir } => match crds::write(output_dir.as_deref()) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                eprintln!("error: {error}");
                ExitCode::FAILURE
            }
        },
    }
}

/// Runs `controllers` once, as the leader. A replica that loses its Lease exits, and its pod comes
/// back as a standby.
fn serve(
    options: &ServeOptions,
    lease: &'static str,
    controllers: impl AsyncFnOnce(Client, Monitor) -> Result<(), ServeError>,
) -> ExitCode {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(2);
    options.telemetry.run(runtime, async |monitor, stop| {
        tracing::info!(version = VERSION, "starting");
        let client = kubernetes::client(options.kubeconfig.as_deref()).await?;
        monitor.unblock("start");
        let lead = stop.run_until_cancelled(controllers(client.clone(), monitor.clone()));
        if !options.leader_elect {
            return lead.await.unwrap_or(Ok(()));
        }

        let mut election = Election::new(
            client,
            monitor,
            &options.namespace,
            lease,
            options.lease_duration,
        );
        if stop.run_until_cancelled(election.win()).await.is_none() {
            return Ok(());
        }
        let outcome = tokio::select! {
            () = election.hold() => return Err(ServeError::LostLease(lease)),
            outcome = lead => outcome.unwrap_or(Ok(())),
        };
        election.resign().await;
        outcome
    })
}
