//! One type for a connection of either version of HTTP.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

pub(super) trait Connection: Send {
    /// Serves its requests. However it ends, it is closed.
    fn poll_end(&mut self, context: &mut Context<'_>) -> Poll<()>;
    /// It takes no more requests, and ends after those in flight.
    fn shut_down(&mut self);
}

pub(super) struct Served<C> {
    connection: Pin<Box<C>>,
    shut_down: fn(Pin<&mut C>),
}

impl<C: Future + Send + 'static> Served<C> {
    pub(super) fn boxed(connection: C, shut_down: fn(Pin<&mut C>)) -> Box<dyn Connection> {
        Box::new(Self {
            connection: Box::pin(connection),
            shut_down,
        })
    }
}

impl<C: Future + Send> Connection for Served<C> {
    fn poll_end(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.connection.as_mut().poll(context).map(drop)
    }

    fn shut_down(&mut self) {
        (self.shut_down)(self.connection.as_mut());
    }
}
