//! End-to-end tests with real containers, on the rig's real node. `make test-node` runs them.

mod changes;
mod rig;
