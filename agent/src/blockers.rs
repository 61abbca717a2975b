//! The names under which the agent's parts tell the readiness probe what they wait for.

/// The Lease cannot be taken or renewed.
pub(crate) use towline_common::kubernetes::LEASE_BLOCKER as LEASE;

/// Set from the start of the process until the member has answered.
pub(crate) const START: &str = "start";
/// There is no session with the broker.
pub(crate) const BROKER: &str = "broker";
/// The API server does not answer, or is not ready.
pub(crate) const MEMBER: &str = "member";
/// The executor cannot save its Works.
pub(crate) const STATE: &str = "state";
/// The agent's namespace or Secrets are lost, and cannot be written again.
pub(crate) const NAMESPACE: &str = "namespace";

/// A replica that loses the Lease clears these, as a standby counts as ready.
pub(crate) const OF_LEADER: [&str; 4] = [BROKER, MEMBER, STATE, NAMESPACE];
