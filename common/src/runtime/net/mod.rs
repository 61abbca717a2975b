//! Reaching a broker: its address, the proxy on the way, and whom to trust.

mod address;
mod api;
mod dial;
mod keys;
mod listen;
pub mod pieces;
mod trust;
pub mod tunnel;
mod verifier;

use std::time::Duration;

pub use address::{Address, AddressError};
pub use api::{ApiClient, Bearer};
pub use dial::{DialError, Dialer};
pub use keys::new_key;
pub use listen::{ListenAddressError, parse_listen};
pub use trust::{Trust, TrustError, fingerprint, parse_certificates, provider};
pub use verifier::Verifier;

/// A client that offers this beside h2 asks for the certificate of the broker's own CA, even where another is served.
pub const OWN_CA_ALPN: &[u8] = b"towline-ca";
/// One that offers this asks for the certificate of the fallback CA, which outlasts a store that has lost a rotation.
pub const FALLBACK_CA_ALPN: &[u8] = b"towline-fallback-ca";
/// Every broker's own certificate has this name, so it can be checked at whatever address the broker is reached.
pub const BROKER_NAME: &str = "broker.towline.internal";
/// The start of the common name of every broker's own CA.
pub const CA_NAME: &str = "Towline CA";

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// Either end gives a link up after this long without a word.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(30);
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The largest message with a Work in it: the limit for a Work, and room for its manifests to be YAML.
pub const MAX_WORK_MESSAGE: usize = 96 << 20;
/// The most that an agent may say of one Work, or of its cluster.
pub const MAX_REPORT_BYTES: usize = 256 << 10;
