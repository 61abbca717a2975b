//! The times and sizes that both ends of a connection to a broker count on.

use std::time::Duration;

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// Either end gives a connection up after this long without a message.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(30);
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The largest message with a Work in it: the limit for a Work, and room for its manifests to be
/// YAML.
pub const MAX_WORK_MESSAGE: usize = 96 << 20;
/// The most that an agent may say of one Work, or of its cluster.
pub const MAX_REPORT_BYTES: usize = 256 << 10;
