//! Connections to PostgreSQL: how one is made, how long it may be silent, and when it is replaced.

use std::{borrow::Cow, collections::HashMap, future::poll_fn, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_postgres::{
    AsyncMessage, Client, Notification, Statement, config::SslMode, error::SqlState,
};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{
    target::{Server, Target},
    tls::Mode,
};
use crate::store::error::{DatabaseError, PostgresError, StoreError};

/// How long the answer to a small request may take.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);

/// Overrides whatever the server's or the role's defaults would break. `remote_apply` is stronger
/// than `on`.
///
/// Rows are only ever looked up by their keys. A statement keeps the plan that it got while its
/// tables were small, so the planner is left no choice that reads a whole table once they are large.
const SESSION_SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply';
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = 0;
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET jit = off;
    SET plan_cache_mode = force_generic_plan;
    SET lock_timeout = '10s';
    SET idle_in_transaction_session_timeout = '5min';
    SET tcp_keepalives_idle = 30";

const VERIFIED_BY_DEFAULT: &str = "a server on another machine must show a trusted certificate for its host name. \
    Name a private authority with sslrootcert=FILE; or set sslmode=verify-ca to skip the name, sslmode=require to \
    skip both checks, or sslmode=disable to send everything in the clear";

/// The library keeps the kinds of its errors to itself, so only the text tells.
fn is_about_tls(error: &tokio_postgres::Error) -> bool {
    error.to_string().contains("TLS handshake")
}

/// Whether `pg_hba.conf` turned the connection away, as it may for having TLS or for lacking it.
fn is_refused_by_rules(error: &tokio_postgres::Error) -> bool {
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
}

/// What a slow network needs on top of the usual timeout: a second for each MiB.
pub(super) fn time_to_send(bytes: usize) -> Duration {
    Duration::from_secs(bytes as u64 >> 20)
}

/// PostgreSQL's text cannot hold a NUL, and an agent's message or a user's filter may.
pub(super) fn without_nul(text: &str) -> Cow<'_, str> {
    if text.contains('\0') {
        text.replace('\0', "\u{fffd}").into()
    } else {
        text.into()
    }
}

/// One parameter of a statement that takes many rows as arrays.
pub(super) fn column<'a, R, T>(rows: &'a [R], cell: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(cell).collect()
}

/// Gives up on a connection that has died without a word.
pub(super) async fn with_timeout<T, E: Into<StoreError>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, StoreError> {
    match timeout(limit, work).await {
        Ok(outcome) => outcome.map_err(Into::into),
        Err(_) => Err(DatabaseError::Timeout(limit).into()),
    }
}

/// One session with the server, and the statements that were prepared on it.
///
/// Dropping it closes the socket, which ends any transaction.
pub(super) struct Connection {
    pub(super) client: Client,
    statements: Mutex<HashMap<&'static str, Statement>>,
    _driver: AbortOnDropHandle<()>,
}

pub(super) type Listener = Arc<dyn Fn(&Notification) + Send + Sync>;

impl Connection {
    /// Tries each server in turn.
    pub(super) async fn open(
        target: &Target,
        listener: Option<Listener>,
    ) -> Result<Self, StoreError> {
        let mut problems = Vec::new();
        for server in &target.servers {
            let tls = target
                .tls
                .connector(server.mode)
                .map_err(DatabaseError::Tls)?;
            let dial = Self::dial_with_fallback(server, tls, listener.clone());
            let problem = match timeout(target.connect_timeout, dial).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => {
                    let is_verified_by_default =
                        target.tls.mode.is_none() && server.mode == Mode::VerifyFull;
                    if is_verified_by_default && is_about_tls(&error) {
                        format!("{} ({VERIFIED_BY_DEFAULT})", PostgresError(error))
                    } else {
                        PostgresError(error).to_string()
                    }
                }
                Err(_) => format!("no answer within {} s", target.connect_timeout.as_secs()),
            };
            problems.push(format!("{}: {problem}", server.name));
        }
        Err(DatabaseError::Unreachable(problems).into())
    }

    async fn dial_with_fallback(
        server: &Server,
        tls: MakeRustlsConnect,
        listener: Option<Listener>,
    ) -> Result<Self, tokio_postgres::Error> {
        let (first, fallback) = server.mode.attempts();
        let outcome = Self::dial(server, first, tls.clone(), listener.clone()).await;
        if let Some(fallback) = fallback
            && outcome.as_ref().is_err_and(is_refused_by_rules)
        {
            return Self::dial(server, fallback, tls, listener).await;
        }
        outcome
    }

    async fn dial(
        server: &Server,
        mode: SslMode,
        tls: MakeRustlsConnect,
        listener: Option<Listener>,
    ) -> Result<Self, tokio_postgres::Error> {
        let (client, mut connection) = server.config.clone().ssl_mode(mode).connect(tls).await?;
        let driver = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await
            {
                if let AsyncMessage::Notification(notification) = message
                    && let Some(listener) = &listener
                {
                    listener(&notification);
                }
            }
        }));
        client.batch_execute(SESSION_SETTINGS).await?;
        Ok(Self {
            client,
            statements: Mutex::default(),
            _driver: driver,
        })
    }

    pub(super) async fn prepared(&self, sql: &'static str) -> Result<Statement, StoreError> {
        let known = self.statements.lock().get(sql).cloned();
        if let Some(statement) = known {
            return Ok(statement);
        }
        let statement = with_timeout(REQUEST_TIMEOUT, self.client.prepare(sql)).await?;
        self.statements.lock().insert(sql, statement.clone());
        Ok(statement)
    }
}

/// A connection that many use at once. It is made when needed, and dropped after any failure.
#[derive(Default)]
pub(super) struct SharedConnection {
    connection: Mutex<Option<Arc<Connection>>>,
    connecting: tokio::sync::Mutex<()>,
}

impl SharedConnection {
    fn current(&self) -> Option<Arc<Connection>> {
        self.connection
            .lock()
            .clone()
            .filter(|connection| !connection.client.is_closed())
    }

    /// Forgets `connection`, unless another has taken its place already.
    pub(super) fn discard(&self, connection: &Arc<Connection>) {
        let mut current = self.connection.lock();
        if current
            .as_ref()
            .is_some_and(|current| Arc::ptr_eq(current, connection))
        {
            *current = None;
        }
    }

    async fn connect(&self, target: &Target) -> Result<Arc<Connection>, StoreError> {
        let _connecting = timeout(target.connect_timeout, self.connecting.lock())
            .await
            .map_err(|_| DatabaseError::Timeout(target.connect_timeout))?;
        if let Some(connection) = self.current() {
            return Ok(connection);
        }
        let connection = Arc::new(Connection::open(target, None).await?);
        *self.connection.lock() = Some(connection.clone());
        Ok(connection)
    }

    /// `request` must be safe to repeat: an old connection may turn out to have been closed.
    pub(super) async fn request<T>(
        &self,
        target: &Target,
        request: impl AsyncFn(&Arc<Connection>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        if let Some(connection) = self.current() {
            let error = match request(&connection).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            self.discard(&connection);
            if !connection.client.is_closed() {
                return Err(error);
            }
        }
        let connection = self.connect(target).await?;
        request(&connection)
            .await
            .inspect_err(|_| self.discard(&connection))
    }
}
