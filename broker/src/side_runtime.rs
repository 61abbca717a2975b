//! A runtime beside the main one, whose tasks neither wait for that one's nor delay them.

use std::io;

use tokio::runtime::{Builder, Handle, Runtime};

/// Its tasks end when it is dropped.
pub(crate) struct SideRuntime {
    pub(crate) handle: Handle,
    /// None only while it is dropped.
    runtime: Option<Runtime>,
}

impl SideRuntime {
    /// Without a number of `threads`, it has one for each core.
    pub(crate) fn start(name: &str, threads: Option<usize>) -> io::Result<Self> {
        let mut builder = Builder::new_multi_thread();
        if let Some(threads) = threads {
            builder.worker_threads(threads);
        }
        let runtime = builder.thread_name(name).enable_all().build()?;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    /// It may be called from a task of another runtime.
    pub(crate) fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::task::block_in_place(|| self.handle.block_on(work))
    }
}

impl Drop for SideRuntime {
    fn drop(&mut self) {
        // The ordinary drop waits, which is refused inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
