//! A member cluster: a real control plane, and stand-ins for its nodes.

pub(crate) mod api;
pub(crate) mod audit;
pub mod endpoint;
pub mod kubelet;
pub mod node;
pub mod objects;
pub(crate) mod plane;
pub(crate) mod pods;
