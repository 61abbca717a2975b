//! Runs a command that does not end, such as `logs -f`, on all its clusters at once.

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::{ChildStderr, ChildStdout},
};
use towline_common::runtime::net::tunnel::Destination;

use super::{
    gather::prefix_lines,
    objects,
    plan::{Notation, Shape},
    printer::Printer,
    process::{Failure, Launcher, MAX_OUTPUT_BYTES},
};
use crate::{commands::tally::Tally, document, error::Result};

/// A longer line is printed in pieces.
const MAX_LINE_BYTES: u64 = 4 << 20;
const QUEUED_TEXTS: usize = 64;

/// Ends when every kubectl has, or when nobody reads any more.
pub(super) async fn follow(
    launcher: &Launcher,
    destinations: &[Destination],
    shape: Shape,
    tally: &mut Tally,
) -> Result<()> {
    let printer = Printer::start(QUEUED_TEXTS)?;
    tokio::select! {
        () = follow_all(launcher, destinations, shape, &printer, tally) => {}
        () = printer.output_closed() => {}
    }
    printer.finish().await
}

async fn follow_all(
    launcher: &Launcher,
    destinations: &[Destination],
    shape: Shape,
    printer: &Printer,
    tally: &mut Tally,
) {
    let follow_one = async |destination: &Destination| {
        let cluster = destination.cluster.to_string();
        let read = async |stdout, stderr| {
            let output = relay_output(&cluster, stdout, shape, printer);
            tokio::try_join!(output, relay_remarks(&cluster, stderr, printer))?;
            Ok(())
        };
        let outcome = launcher.run(destination, read).await;
        if let Err(failure) = &outcome {
            let warning = format!("warning: {cluster} is no longer followed: {failure}");
            printer.note(warning).await;
        }
        (cluster, outcome)
    };
    let mut runs: FuturesUnordered<_> = destinations.iter().map(follow_one).collect();
    while let Some((cluster, outcome)) = runs.next().await {
        match outcome {
            Ok(()) => tally.add_answer(),
            Err(failure) => tally.add_missing(&cluster, failure),
        }
    }
}

async fn relay_output(
    cluster: &str,
    stdout: ChildStdout,
    shape: Shape,
    printer: &Printer,
) -> Result<(), Failure> {
    let mut reader = BufReader::new(stdout);
    let mut pending = String::new();
    while let Some(line) = next_line(&mut reader).await? {
        pending += &line;
        let text = match shape {
            _ if pending.len() > MAX_OUTPUT_BYTES => return Err(Failure::TooLarge),
            Shape::Objects(_) if !objects::ends_document(line.trim_end()) => continue,
            Shape::Objects(notation) => write_objects(cluster, &pending, notation)?,
            _ => prefix_lines(cluster, &pending),
        };
        pending.clear();
        printer.print(text).await;
    }
    Ok(())
}

/// As JSON, one object a line.
fn write_objects(cluster: &str, text: &str, notation: Notation) -> Result<String, Failure> {
    let mut written = String::new();
    for object in objects::read(cluster, text).map_err(|_| Failure::NotJson)? {
        written += &match notation {
            Notation::Json => document::json_line(&object),
            Notation::Yaml => {
                let yaml = document::yaml(&object).map_err(|_| Failure::NotJson)?;
                format!("---\n{yaml}")
            }
        };
        if !written.ends_with('\n') {
            written.push('\n');
        }
    }
    Ok(written)
}

async fn relay_remarks(
    cluster: &str,
    stderr: ChildStderr,
    printer: &Printer,
) -> Result<(), Failure> {
    let mut reader = BufReader::new(stderr);
    while let Some(line) = next_line(&mut reader).await? {
        printer.note(prefix_lines(cluster, &line)).await;
    }
    Ok(())
}

/// With its line break.
async fn next_line(
    reader: &mut BufReader<impl AsyncRead + Unpin>,
) -> Result<Option<String>, Failure> {
    let mut line = Vec::new();
    let mut bounded = reader.take(MAX_LINE_BYTES);
    let length = bounded.read_until(b'\n', &mut line).await?;
    Ok((length > 0).then(|| String::from_utf8_lossy(&line).into_owned()))
}
