//! The relay's faults, seen from both ends of a connection.

use std::time::{Duration, Instant};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::timeout,
};
use towline_tests::prelude::*;

async fn relay() -> Result<(Relay, TcpListener)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    Ok((Relay::start(listener.local_addr()?)?, listener))
}

async fn connect(relay: &Relay, listener: &TcpListener) -> Result<(TcpStream, TcpStream)> {
    Ok((
        TcpStream::connect(relay.address()).await?,
        timeout(WAIT_TIMEOUT, listener.accept()).await??.0,
    ))
}

async fn receive(stream: &mut TcpStream, count: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; count];
    timeout(WAIT_TIMEOUT, stream.read_exact(&mut bytes)).await??;
    Ok(bytes)
}

async fn is_silent(stream: &mut TcpStream) -> bool {
    timeout(Duration::from_millis(300), stream.read(&mut [0]))
        .await
        .is_err()
}

async fn is_closed(stream: &mut TcpStream) -> bool {
    matches!(
        timeout(WAIT_TIMEOUT, stream.read(&mut [0])).await,
        Ok(Ok(0) | Err(_))
    )
}

#[tokio::test]
async fn bytes_and_connections_are_counted_and_a_cut_closes_both_ends() -> Result<()> {
    let (relay, listener) = relay().await?;
    let (mut client, mut server) = connect(&relay, &listener).await?;
    client.write_all(b"ping").await?;
    server.write_all(b"pong!").await?;
    assert_eq!(receive(&mut server, 4).await?, b"ping");
    assert_eq!(receive(&mut client, 5).await?, b"pong!");
    assert_eq!(
        (
            relay.connections(),
            relay.bytes(Direction::Up),
            relay.bytes(Direction::Down)
        ),
        (1, 4, 5)
    );

    relay.cut();
    assert!(is_closed(&mut client).await && is_closed(&mut server).await);
    connect(&relay, &listener).await?;
    assert_eq!(relay.connections(), 2);
    Ok(())
}

#[tokio::test]
async fn a_stall_holds_back_one_direction_and_its_close_until_restored() -> Result<()> {
    let (relay, listener) = relay().await?;
    let (mut client, mut server) = connect(&relay, &listener).await?;
    relay.stall(Direction::Down);
    client.write_all(b"up").await?;
    assert_eq!(receive(&mut server, 2).await?, b"up");
    server.write_all(b"down").await?;
    drop(server);
    assert!(is_silent(&mut client).await);

    relay.restore();
    assert_eq!(receive(&mut client, 4).await?, b"down");
    assert!(is_closed(&mut client).await);
    Ok(())
}

#[tokio::test]
async fn a_cut_after_some_bytes_passes_exactly_those_and_then_refuses() -> Result<()> {
    let (relay, listener) = relay().await?;
    let (mut client, mut server) = connect(&relay, &listener).await?;
    relay.cut_after(Direction::Down, 3);
    server.write_all(b"abcdef").await?;
    assert_eq!(receive(&mut client, 3).await?, b"abc");
    assert!(is_closed(&mut client).await && !relay.is_armed());
    assert!(is_closed(&mut TcpStream::connect(relay.address()).await?).await);

    relay.restore();
    relay.stall_after(Direction::Up, 2);
    let (mut client, mut server) = connect(&relay, &listener).await?;
    client.write_all(b"hello").await?;
    assert_eq!(receive(&mut server, 2).await?, b"he");
    assert!(is_silent(&mut server).await);
    Ok(())
}

#[tokio::test]
async fn a_fault_of_one_link_spares_the_next() -> Result<()> {
    let (relay, listener) = relay().await?;
    let (mut client, mut server) = connect(&relay, &listener).await?;
    let first = relay.open_connections().pop().context("no link")?;
    first.stall(Direction::Both);
    client.write_all(b"lost").await?;
    first.drop_client();
    assert!(is_closed(&mut client).await && is_silent(&mut server).await);

    let (mut next_client, mut next_server) = connect(&relay, &listener).await?;
    first.cut();
    assert!(is_closed(&mut server).await);
    next_client.write_all(b"new").await?;
    assert_eq!(receive(&mut next_server, 3).await?, b"new");
    Ok(())
}

#[tokio::test]
async fn a_throttled_link_is_slow_and_loses_nothing() -> Result<()> {
    let (relay, listener) = relay().await?;
    relay.throttle(10_000);
    let (mut client, mut server) = connect(&relay, &listener).await?;
    let sent: Vec<u8> = (0..=u8::MAX).cycle().take(10_000).collect();
    let start = Instant::now();
    client.write_all(&sent).await?;
    assert_eq!(receive(&mut server, sent.len()).await?, sent);
    // A lower bound, which a busy machine cannot break.
    assert!(start.elapsed() >= Duration::from_millis(900));
    Ok(())
}
