//! Connections to PostgreSQL: how one is made, how long it may be silent, and when it is replaced.

use std::{collections::HashMap, error::Error, future::poll_fn, sync::Arc, time::Duration};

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
use crate::store::StoreError;

/// How long the answer to a small request may take.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);

/// Overrides whatever the server's or the role's defaults would break. `remote_apply` is stronger than `on`.
const SESSION_SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply';
    SET default_transaction_isolation = 'read committed';
    SET statement_timeout = 0;
    SET lock_timeout = '10s';
    SET idle_in_transaction_session_timeout = '5min';
    SET tcp_keepalives_idle = 30";

const VERIFIED_BY_DEFAULT: &str = "a server on another machine must show a trusted certificate for its host name. \
    Name a private authority with sslrootcert=FILE; or set sslmode=verify-ca to skip the name, sslmode=require to \
    skip both checks, or sslmode=disable to send everything in the clear";

/// The library keeps the kinds of its errors to itself.
fn is_about_tls(error: &tokio_postgres::Error) -> bool {
    error.to_string().contains("TLS handshake")
}

/// The server's message without its detail, which may quote a row.
pub(super) fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.code() {
            Some(
                &SqlState::DATA_CORRUPTED | &SqlState::INDEX_CORRUPTED | &SqlState::UNDEFINED_TABLE,
            ) => Self::Corrupt(explain(&error)),
            _ => Self::Database(format!("PostgreSQL: {}", explain(&error))),
        }
    }
}

/// Gives up on a connection that has died without a word.
pub(super) async fn with_timeout<T, E: Into<StoreError>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, StoreError> {
    let late = || {
        StoreError::Database(format!(
            "PostgreSQL did not answer within {} s",
            limit.as_secs()
        ))
    };
    timeout(limit, work)
        .await
        .map_err(|_| late())?
        .map_err(Into::into)
}

/// Dropping it closes the socket, which ends any transaction.
pub(super) struct Connection {
    pub(super) client: Client,
    statements: Mutex<HashMap<&'static str, Statement>>,
    _driver: AbortOnDropHandle<()>,
}

pub(super) type Listener = Arc<dyn Fn(&Notification) + Send + Sync>;

impl Connection {
    pub(super) async fn open(
        target: &Target,
        listener: Option<Listener>,
    ) -> Result<Self, StoreError> {
        let mut problems = Vec::new();
        for server in &target.servers {
            let tls = target
                .tls
                .connector(server.mode)
                .map_err(StoreError::Database)?;
            let attempt = |mode| Self::dial(server, mode, tls.clone(), listener.clone());
            let attempts = async {
                let (first, second) = server.mode.attempts();
                match (attempt(first).await, second) {
                    (Err(error), Some(second))
                        if error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) =>
                    {
                        attempt(second).await
                    }
                    (outcome, _) => outcome,
                }
            };
            let problem = match timeout(target.connect_timeout, attempts).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error))
                    if target.tls.mode.is_none()
                        && server.mode == Mode::VerifyFull
                        && is_about_tls(&error) =>
                {
                    format!("{} ({VERIFIED_BY_DEFAULT})", explain(&error))
                }
                Ok(Err(error)) => explain(&error),
                Err(_) => format!("no answer within {} s", target.connect_timeout.as_secs()),
            };
            problems.push(format!("{}: {problem}", server.name));
        }
        Err(StoreError::Database(format!(
            "cannot connect to PostgreSQL at {}",
            problems.join("; ")
        )))
    }

    async fn dial(
        server: &Server,
        mode: SslMode,
        tls: MakeRustlsConnect,
        listener: Option<Listener>,
    ) -> Result<Self, tokio_postgres::Error> {
        let (client, mut socket) = server.config.clone().ssl_mode(mode).connect(tls).await?;
        let driver = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                if let (AsyncMessage::Notification(notification), Some(listener)) =
                    (message, &listener)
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
        self.connection
            .lock()
            .take_if(|current| Arc::ptr_eq(current, connection));
    }

    async fn connect(&self, target: &Target) -> Result<Arc<Connection>, StoreError> {
        let _connecting = with_timeout(target.connect_timeout, async {
            Ok::<_, StoreError>(self.connecting.lock().await)
        })
        .await?;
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
            match request(&connection)
                .await
                .inspect_err(|_| self.discard(&connection))
            {
                Err(_) if connection.client.is_closed() => {}
                outcome => return outcome,
            }
        }
        let connection = self.connect(target).await?;
        request(&connection)
            .await
            .inspect_err(|_| self.discard(&connection))
    }
}
