//! Reads the events of an open watch, one JSON value a line.

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

use super::transport::Connection;
use crate::objects::text;

/// The changes to a collection.
pub struct Watch {
    body: Incoming,
    buffer: Vec<u8>,
    _connection: Connection,
}

impl Watch {
    pub(super) fn new(body: Incoming, connection: Connection) -> Self {
        Self {
            body,
            buffer: Vec::new(),
            _connection: connection,
        }
    }

    /// The next change: `ADDED`, `MODIFIED` or `DELETED`, and the object. The end of the watch is
    /// an error.
    pub async fn next(&mut self) -> Result<(String, Value)> {
        loop {
            if let Some(end) = self.buffer.iter().position(|&byte| byte == b'\n') {
                let mut event: Value = serde_json::from_slice(&self.buffer[..end])?;
                self.buffer.drain(..=end);
                ensure!(
                    event["type"] != "ERROR",
                    "the watch failed: {}",
                    event["object"]
                );
                return Ok((text(&event["type"]).to_owned(), event["object"].take()));
            }
            if let Some(data) = self
                .body
                .frame()
                .await
                .context("the watch ended")??
                .data_ref()
            {
                self.buffer.extend_from_slice(data);
            }
        }
    }
}
