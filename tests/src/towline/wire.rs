//! gRPC below the generated clients: calls with any bytes, the next message of a stream, and
//! refusals.

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut, Bytes};
use tonic::{
    Code, Request, Status, Streaming,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
};

use crate::{Client, WAIT_TIMEOUT};

/// Requires a call to have failed with `code`, and with each of `words` in its message.
pub fn refused<T>(
    outcome: Result<T, impl Into<anyhow::Error>>,
    code: Code,
    words: &[&str],
) -> Result<()> {
    let Err(error) = outcome else {
        bail!("the call succeeded; wanted {code:?} with {words:?}")
    };
    let status: Status = error.into().downcast()?;
    let fits = status.code() == code && words.iter().all(|word| status.message().contains(word));
    ensure!(fits, "wanted {code:?} with {words:?}, not {status}");
    Ok(())
}

/// The next message. If the stream fails, the error downcasts to a [`Status`].
pub async fn next<T>(stream: &mut Streaming<T>) -> Result<T> {
    tokio::time::timeout(WAIT_TIMEOUT, stream.message())
        .await
        .context("no message came")??
        .context("the stream ended")
}

impl Client {
    /// Sends one encoded message to a method such as `WorkService/ApplyWork`, and returns when the
    /// answer starts.
    pub async fn call(&self, method: &str, message: Vec<u8>) -> Result<Streaming<Bytes>> {
        self.call_slowly(method, std::future::ready(message)).await
    }

    /// As [`Self::call`], with the headers sent at once and the message when it is ready.
    pub async fn call_slowly(
        &self,
        method: &str,
        message: impl Future<Output = Vec<u8>> + Send + 'static,
    ) -> Result<Streaming<Bytes>> {
        let mut grpc = Grpc::new(self.transport());
        grpc.ready().await?;
        let path = format!("/towline.v1.{method}").parse()?;
        Ok(grpc
            .streaming(Request::new(futures::stream::once(message)), path, Verbatim)
            .await?
            .into_inner())
    }
}

struct Verbatim;

impl Codec for Verbatim {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Verbatim {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Verbatim {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
