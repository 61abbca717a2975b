//! A member cluster: a real control plane, with a simulated node or a real one.

pub(crate) mod api;
pub(crate) mod audit;
pub mod endpoint;
pub mod node;
pub mod objects;
pub(crate) mod plane;
pub mod real_node;
