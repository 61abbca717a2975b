//! Moves file reads and plugin runs off the runtime's threads.

/// A panic in `job` goes on in the caller.
pub(super) async fn run_blocking<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(job).await {
        Ok(outcome) => outcome,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and drops the caller too.
        Err(_) => std::future::pending().await,
    }
}
