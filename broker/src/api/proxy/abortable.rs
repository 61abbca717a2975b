//! A response body that can be cut off from outside, even while nobody reads it.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::task::AtomicWaker;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

pub(super) struct AbortableBody {
    shared: Arc<Shared>,
    _watch: AbortOnDropHandle<()>,
}

struct Shared {
    body: Mutex<Option<Incoming>>,
    reader: AtomicWaker,
}

impl AbortableBody {
    /// Once `cut` is ready the body is dropped, which cancels its request, and the reader gets an
    /// error.
    pub(super) fn new(body: Incoming, cut: impl Future<Output = ()> + Send + 'static) -> Self {
        let shared = Arc::new(Shared {
            body: Mutex::new(Some(body)),
            reader: AtomicWaker::new(),
        });
        let watched = shared.clone();
        let watch = tokio::spawn(async move {
            cut.await;
            *watched.body.lock() = None;
            watched.reader.wake();
        });
        Self {
            shared,
            _watch: AbortOnDropHandle::new(watch),
        }
    }
}

impl Body for AbortableBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        // Without its cause, whose HTTP/2 code could tell the caller that half a response was the
        // whole.
        let broken = || Status::unavailable("the response was cut off");
        self.shared.reader.register(cx.waker());
        match &mut *self.shared.body.lock() {
            Some(body) => Pin::new(body).poll_frame(cx).map_err(|_| broken()),
            None => Poll::Ready(Some(Err(broken()))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.shared
            .body
            .lock()
            .as_ref()
            .is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.shared
            .body
            .lock()
            .as_ref()
            .map(Body::size_hint)
            .unwrap_or_default()
    }
}
