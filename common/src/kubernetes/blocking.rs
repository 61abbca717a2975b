//! Moves file reads and plugin runs off the runtime's threads.

pub(super) async fn run_blocking<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(job)
        .await
        .map_err(tokio::task::JoinError::try_into_panic)
    {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and drops the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
