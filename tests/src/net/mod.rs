//! What lies between two programs: ports, TLS, proxies and faults.

pub(crate) mod certificate;
pub(crate) mod collector;
pub(crate) mod pki;
pub(crate) mod port;
pub(crate) mod proxies;
pub(crate) mod receiver;
pub(crate) mod relay;
