//! How the store fails. The variant of [`StoreError`] says what a caller can do about it, and its
//! cause says what happened.

use std::{error::Error, fmt, io, time::Duration};

use rustls::pki_types::pem;
use tokio::task::JoinError;
use tokio_postgres::error::SqlState;
use towline_common::model::{bundle::Digest, names::NameError, text::quote};

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("the store failed: {0}")]
    Database(#[from] DatabaseError),
    #[error("towline.db is another program's database; move it away, or choose another --data-dir")]
    Foreign,
    #[error("the backup stopped: {0}; run it again")]
    Export(io::Error),
    #[error(
        "the store has format {found}, and this release reads up to {known}; run a newer towline-broker"
    )]
    Newer { found: u32, known: u32 },
    #[error(
        "the store cannot be decrypted: the encryption key is not the one that it was written with; name that key with --encryption-key-file. If it is the right key, the store is damaged: restore a backup"
    )]
    WrongKey,
    #[error("the store is corrupt: {0}; restore a backup into an empty store")]
    Corrupt(#[from] Corruption),
    /// The commit may or may not have been stored.
    #[error("the store failed during a commit: {0}")]
    Uncertain(DatabaseError),
    /// The database is not at the sequence that the commit starts from.
    #[error(
        "the store was changed by something other than this broker; stop that, and start the broker again"
    )]
    Moved,
}

/// A request to the database that failed, and may succeed later.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DatabaseError {
    #[error(transparent)]
    Sqlite(rusqlite::Error),
    #[error("PostgreSQL: {0}")]
    Postgres(PostgresError),
    #[error("PostgreSQL did not answer within {} s", .0.as_secs())]
    Timeout(Duration),
    #[error("PostgreSQL did not answer")]
    CommitUnanswered,
    #[error("another session of PostgreSQL keeps its lock on the store")]
    Locked,
    #[error("this broker lost the lock before it could commit, and another has written since")]
    LockLost,
    /// Each entry names a server, and what went wrong with it.
    #[error("cannot connect to PostgreSQL at {}", .0.join("; "))]
    Unreachable(Vec<String>),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("the database's encoding is {0}; create it with UTF8")]
    Encoding(String),
    /// The `COMMIT` that ends a restore.
    #[error(transparent)]
    ImportCommit(Box<StoreError>),
    /// The backup passed its check, and then failed it while it was loaded.
    #[error("the file changed while it was read: {0}")]
    BackupChanged(String),
    #[error(transparent)]
    Serialise(serde_json::Error),
    #[error(transparent)]
    Runtime(io::Error),
    #[error(transparent)]
    Task(JoinError),
    #[error(
        "the database is now empty, or holds another broker's store; check --database-url, or restore a backup and restart"
    )]
    Replaced,
}

/// Why the TLS settings for PostgreSQL cannot be used.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TlsError {
    #[error("{parameter} {path}: {cause}")]
    UnreadableCertificates {
        parameter: &'static str,
        path: String,
        cause: pem::Error,
    },
    #[error("{parameter} {path} has no certificate in PEM form")]
    NoCertificate {
        parameter: &'static str,
        path: String,
    },
    #[error("sslkey {path}: {cause}")]
    UnreadableKey { path: String, cause: io::Error },
    /// The PEM reader's own error may quote a line of the key.
    #[error("sslkey {path} has no unencrypted key in PEM form")]
    NoKey { path: String },
    #[error("sslcert and sslkey cannot be used: {0}")]
    Identity(rustls::Error),
    #[error(transparent)]
    Protocol(rustls::Error),
}

/// Damage to what is stored, which no retry mends.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Corruption {
    #[error(transparent)]
    Sqlite(rusqlite::Error),
    /// What SQLite's `quick_check` says.
    #[error("{0}")]
    IntegrityCheck(String),
    #[error(transparent)]
    Postgres(PostgresError),
    #[error("{table_description} has no row")]
    NoHead { table_description: &'static str },
    #[error("towline_head has {0} rows instead of one")]
    HeadRows(usize),
    #[error("a row of towline_commits is unreadable")]
    CommitLog,
    #[error("it has records but no sequence")]
    NoSequence,
    #[error("its certificate authority is missing")]
    NoAuthority,
    #[error("a record has the unknown kind {}", quote(.0))]
    UnknownKind(String),
    #[error("{path}: {cause}")]
    Record { path: String, cause: RecordError },
    #[error("a bundle's digest is not 32 bytes")]
    DigestLength,
    #[error("bundle {0} is damaged")]
    Bundle(Digest),
    #[error("a row of facts is unreadable")]
    Facts,
}

/// Why a row is not a record.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RecordError {
    /// serde's own message may quote a secret.
    #[error("unreadable at byte {0}")]
    Json(usize),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("the key is not WORK@CLUSTER")]
    AssignmentKey,
    #[error("its key is not CLUSTER@SCOPE")]
    FreezeKey,
    #[error("its key is not a digest")]
    Digest,
}

/// Shows the server's message without its detail, which may quote a row.
#[derive(Debug)]
pub(crate) struct PostgresError(pub(super) tokio_postgres::Error);

impl fmt::Display for PostgresError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(error) = self;
        match (error.as_db_error(), error.source()) {
            (Some(refusal), _) => f.write_str(refusal.message()),
            (None, Some(cause)) => write!(f, "{error}: {cause}"),
            (None, None) => write!(f, "{error}"),
        }
    }
}

impl Error for PostgresError {}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.code() {
            Some(
                &SqlState::DATA_CORRUPTED | &SqlState::INDEX_CORRUPTED | &SqlState::UNDEFINED_TABLE,
            ) => Corruption::Postgres(PostgresError(error)).into(),
            Some(&SqlState::LOCK_NOT_AVAILABLE) => DatabaseError::Locked.into(),
            _ => DatabaseError::Postgres(PostgresError(error)).into(),
        }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DatabaseCorrupt | rusqlite::ErrorCode::NotADatabase) => {
                Corruption::Sqlite(error).into()
            }
            _ => DatabaseError::Sqlite(error).into(),
        }
    }
}
