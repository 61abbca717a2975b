//! The kubelet's side of an upgraded connection: commands over WebSocket, and forwarded ports over SPDY.

use std::sync::Arc;

use anyhow::{Result, bail};
use futures::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, protocol::Role},
};

// The first byte of each message in v5.channel.k8s.io.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const OUTCOME: u8 = 3;
const CLOSE: u8 = 255;

struct Channels(WebSocketStream<TokioIo<Upgraded>>);

impl Channels {
    async fn write(&mut self, channel: u8, data: &[u8]) -> Result<()> {
        for chunk in data.chunks(32 << 10) {
            self.0.send(Message::binary([&[channel], chunk].concat())).await?;
        }
        Ok(())
    }

    /// None at the end of standard input.
    async fn read(&mut self) -> Result<Option<Vec<u8>>> {
        while let Some(message) = self.0.next().await.transpose()? {
            match &message.into_data()[..] {
                [STDIN, data @ ..] => return Ok(Some(data.into())),
                [CLOSE, STDIN] => return Ok(None),
                _ => {}
            }
        }
        bail!("the client has gone")
    }
}

/// Acts out a command, and starts no process. `archive` is the container's whole disk.
pub(super) async fn command(connection: Upgraded, words: Vec<String>, archive: Arc<Mutex<Vec<u8>>>) -> Result<()> {
    let mut channels = Channels(WebSocketStream::from_raw_socket(TokioIo::new(connection), Role::Server, None).await);
    let mut code = 0;
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["cat"] => {
            while let Some(data) = channels.read().await? {
                channels.write(STDOUT, &data).await?;
            }
        }
        ["sleep", ..] => {
            channels.write(STDOUT, b"asleep\n").await?;
            while channels.read().await.is_ok() {}
        }
        ["tar", "cf", ..] => {
            let content = archive.lock().clone();
            channels.write(STDOUT, &content).await?;
        }
        ["tar", ..] => {
            archive.lock().clear();
            while let Some(data) = channels.read().await? {
                archive.lock().extend(data);
            }
        }
        [program, ..] => {
            channels.write(STDERR, format!("{program}: not found\n").as_bytes()).await?;
            code = 127;
        }
    }
    let outcome = match code {
        0 => json!({"status": "Success"}),
        _ => json!({
            "status": "Failure",
            "reason": "NonZeroExitCode",
            "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
        }),
    };
    channels.write(OUTCOME, outcome.to_string().as_bytes()).await?;
    let normal = tokio_tungstenite::tungstenite::protocol::CloseFrame { code: 1000.into(), reason: "".into() };
    channels.0.close(Some(normal)).await?;
    while let Some(Ok(_)) = channels.0.next().await {}
    Ok(())
}

const SYN_STREAM: u32 = 0x8003_0001;
const SYN_REPLY: u32 = 0x8003_0002;
const PING: u32 = 0x8003_0006;
const CONTROL: u32 = 1 << 31;
const FIN: u8 = 1;
const ZLIB_HEAD: &[u8] = &[0x78, 0x01];
/// A count of no headers as a stored block of deflate, and the empty block that flushes it.
const NO_HEADERS: &[u8] = &[0, 4, 0, 0xfb, 0xff, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];

/// A SPDY/3.1 frame starts with its type, or for data with its stream.
fn frame(kind: u32, flags: u8, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&kind.to_be_bytes()[..], &[flags], &length[1..], payload].concat()
}

/// Sends back what each forwarded connection sends. It reads no headers, so it serves one connection at a time: a
/// stream for errors, and then one for data.
pub(super) async fn echo_ports(connection: Upgraded) -> Result<()> {
    let (mut connection, mut zlib_head) = (TokioIo::new(connection), ZLIB_HEAD);
    loop {
        let (kind, second) = (connection.read_u32().await?, connection.read_u32().await?);
        let (flags, mut payload) = ((second >> 24) as u8, vec![0; (second & 0x00ff_ffff) as usize]);
        connection.read_exact(&mut payload).await?;
        let answer = match kind {
            SYN_STREAM => frame(SYN_REPLY, 0, &[&payload[..4], std::mem::take(&mut zlib_head), NO_HEADERS].concat()),
            PING => frame(PING, 0, &payload),
            // Clients number their streams 1, 3, 5 and so on.
            stream if stream & CONTROL != 0 || stream % 4 == 1 => continue,
            stream if flags & FIN != 0 => [frame(stream, FIN, &payload), frame(stream - 2, FIN, &[])].concat(),
            stream => frame(stream, 0, &payload),
        };
        connection.write_all(&answer).await?;
        connection.flush().await?;
    }
}
