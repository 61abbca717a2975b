//! The rig: real control planes, the real Towline programs, and faults between them, all on
//! loopback.
//!
//! ```ignore
//! #[tokio::test]
//! async fn a_deleted_object_comes_back() -> Result<()> {
//!     let fleet = Fleet::one().await?;
//!     let settings = config_map(&fleet.namespace, "settings", "1");
//!     fleet.deliver("app", &[&settings]).await?;
//!     fleet.plane().delete(&settings).await?;
//!     eventually("the repair", async || fleet.plane().get(&settings).await).await?;
//!     Ok(())
//! }
//! ```
//!
//! [`Fleet`] is the usual start. For anything else, put a [`Broker`], [`ControlPlane`]s, [`Agent`]s
//! and a [`Relay`] together. Each stops when it is dropped, and a failed test shows the end of each
//! one's log. A panic in any of those logs fails the test. Where containers matter, the tests of
//! `make test-node` use a [`RealNode`].

mod artifacts;
pub mod browser;
pub mod chaos;
mod git;
mod host;
mod kubernetes;
mod net;
mod poll;
pub mod postgres;
mod towline;

pub use artifacts::{
    charts::{ChartRepository, helm, package_chart},
    cosign::{CosignKey, SignatureFormat},
    registry::{Registry, RegistryLogin},
    web::{Reply, Visit, WebServer},
};
pub use git::{GitHttpServer, GitRepository, GitSshServer, SshKey};
pub use host::{
    command::{Command, Output, Running},
    locate::{component, executable, repository},
    process::{Options, Process},
    program, sandbox,
};
pub use kubernetes::{
    api::{Api, Watch},
    audit::{Audit, Request},
    endpoint, node, objects,
    plane::{ControlPlane, PlaneBuilder},
    real_node::{self, RealNode},
};
pub use net::{
    certificate::Certificate,
    collector::{Collector, Span},
    pki::{Authority, Identity},
    port::Port,
    proxies::Proxy,
    receiver::{Answer, Post, Receiver},
    relay::{Direction, Relay, RelayedConnection},
};
pub use poll::{WAIT_TIMEOUT, consistently, eventually, secs, within};
pub use towline::{
    agent::{Agent, AgentBuilder},
    broker::Broker,
    client::{Client, Transport},
    fake_agent::{Applicant, FakeAgent, Session},
    fleet::Fleet,
    telemetry::{Metrics, Telemetry},
    wire::{next, refused},
};

/// What nearly every test needs.
pub mod prelude {
    pub use anyhow::{Context, Result, bail, ensure};
    pub use serde_json::{Value, json};
    pub use towline_proto::v1;

    pub use crate::{
        Agent, Broker, Client, Command, ControlPlane, Direction, Fleet, Options, RealNode, Relay,
        WAIT_TIMEOUT, component, consistently, eventually, executable, node,
        objects::*,
        repository,
        sandbox::{Folder, unique},
        secs, within,
    };
}
