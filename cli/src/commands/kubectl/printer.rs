//! Prints from a thread of its own, so that a slow reader holds up neither the runs nor a signal.

use std::{sync::Arc, thread};

use tokio::sync::{Notify, mpsc, oneshot};

use crate::{
    error::{Error, Result},
    terminal,
};

enum Text {
    Output(String),
    /// For standard error, which may be the same pipe.
    Remarks(String),
}

pub(super) struct Printer {
    queue: mpsc::Sender<Text>,
    output_closed: Arc<Notify>,
    outcome: oneshot::Receiver<Result<()>>,
}

impl Printer {
    /// Up to `capacity` texts wait for the reader.
    pub(super) fn start(capacity: usize) -> Result<Self> {
        Self::start_with(capacity, terminal::print_unless_closed)
    }

    /// `write` returns false once the reader has gone.
    pub(super) fn start_with(
        capacity: usize,
        mut write: impl FnMut(&str) -> Result<bool> + Send + 'static,
    ) -> Result<Self> {
        let (queue, mut texts) = mpsc::channel(capacity);
        let (done, outcome) = oneshot::channel();
        let output_closed = Arc::new(Notify::new());
        let closing = output_closed.clone();
        let print_all = move || {
            let mut written = Ok(true);
            while let Some(text) = texts.blocking_recv() {
                match text {
                    Text::Remarks(text) => terminal::note_lines(&text),
                    Text::Output(text) if matches!(written, Ok(true)) => written = write(&text),
                    Text::Output(_) => {}
                }
                if !matches!(written, Ok(true)) {
                    closing.notify_one();
                }
            }
            // After a signal, nobody waits for it.
            let _ = done.send(written.map(drop));
        };
        // It is never joined, as it may be stuck in a write when a signal ends the program.
        let started = thread::Builder::new().spawn(print_all);
        started.map_err(|error| Error::Failed(format!("cannot start a thread: {error}")))?;
        Ok(Self {
            queue,
            output_closed,
            outcome,
        })
    }

    /// The lines must be fit for a terminal. It waits for room in the queue.
    pub(super) async fn print(&self, lines: String) {
        if !lines.is_empty() {
            self.send(Text::Output(lines)).await;
        }
    }

    pub(super) async fn note(&self, lines: String) {
        self.send(Text::Remarks(lines)).await;
    }

    async fn send(&self, text: Text) {
        // `finish` tells if the thread has gone.
        let _ = self.queue.send(text).await;
    }

    /// Waits until standard output takes no more.
    pub(super) async fn output_closed(&self) {
        self.output_closed.notified().await;
    }

    /// Waits until all is printed.
    pub(super) async fn finish(self) -> Result<()> {
        drop(self.queue);
        self.outcome.await.map_err(Error::failed)?
    }
}
