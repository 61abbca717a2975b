//! Multi-cluster Services. Every agent of a member reads its ServiceExports, so these tests share
//! no control plane.

mod brokers;
mod guards;
mod merging;
mod outages;
mod rights;
mod support;
mod versions;
