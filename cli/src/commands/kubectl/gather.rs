//! Runs a command that ends by itself on a few clusters at a time, and prints their answers as one.

use std::collections::BTreeMap;

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::io::{AsyncRead, AsyncReadExt};
use towline_common::{model::text::list_some, runtime::net::tunnel::Destination};

use super::{
    objects,
    plan::{Notation, Shape},
    printer::Printer,
    process::{Failure, Launcher, MAX_OUTPUT_BYTES},
    tables,
};
use crate::{commands::tally::Tally, document, error::Result, terminal};

struct Answer {
    cluster: String,
    stdout: String,
    stderr: String,
    outcome: Result<(), Failure>,
}

pub(super) async fn gather(
    launcher: &Launcher,
    destinations: &[Destination],
    parallel: usize,
    shape: Shape,
    tally: &mut Tally,
) -> Result<()> {
    // One text may be a cluster's whole answer.
    let printer = Printer::start(1)?;
    let runs = destinations
        .iter()
        .map(|destination| ask(launcher, destination));
    let mut answers = run_all(runs, parallel, shape, &printer).await;
    answers.sort_by(|a, b| a.cluster.cmp(&b.cluster));
    let outputs = answers.iter().map(|it| (&*it.cluster, &*it.stdout));
    let merged = match shape {
        Shape::Tables {
            layout,
            shows_headers,
        } => tables::merge(outputs, layout, shows_headers),
        Shape::Names => tables::merge_names(outputs),
        Shape::Objects(notation) => merge_objects(&mut answers, notation)?,
        Shape::Text => String::new(),
    };
    printer.print(merged).await;
    printer.note(remarks(&answers)).await;
    for answer in answers {
        match answer.outcome {
            Ok(()) => tally.add_answer(),
            Err(failure) => tally.add_missing(&answer.cluster, failure),
        }
    }
    printer.finish().await
}

/// While the reader is behind, the runs that have started go on, as their time is running. No
/// other starts, which bounds what waits in memory.
async fn run_all(
    mut waiting: impl Iterator<Item = impl Future<Output = Answer>>,
    parallel: usize,
    shape: Shape,
    printer: &Printer,
) -> Vec<Answer> {
    let mut running = FuturesUnordered::new();
    let mut printing = FuturesUnordered::new();
    let mut answers = Vec::new();
    loop {
        if printing.is_empty() {
            running.extend(waiting.by_ref().take(parallel - running.len()));
        }
        tokio::select! {
            Some(()) = printing.next() => {}
            Some(mut answer) = running.next() => {
                // Text need not wait for the others, nor stay in memory.
                if shape == Shape::Text {
                    let text = std::mem::take(&mut answer.stdout);
                    printing.push(printer.print(prefix_lines(&answer.cluster, &text)));
                }
                answers.push(answer);
            }
            else => return answers,
        }
    }
}

async fn ask(launcher: &Launcher, destination: &Destination) -> Answer {
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let read = async |out, err| {
        tokio::try_join!(read_all(out, &mut stdout), read_all(err, &mut stderr))?;
        Ok(())
    };
    let outcome = launcher.run(destination, read).await;
    if matches!(outcome, Err(Failure::TooLarge)) {
        stdout = Vec::new();
        stderr = Vec::new();
    }
    Answer {
        cluster: destination.cluster.to_string(),
        stdout: String::from_utf8_lossy(&stdout).into_owned(),
        stderr: String::from_utf8_lossy(&stderr).into_owned(),
        outcome,
    }
}

async fn read_all(pipe: impl AsyncRead + Unpin, bytes: &mut Vec<u8>) -> Result<(), Failure> {
    let mut bounded = pipe.take(MAX_OUTPUT_BYTES as u64 + 1);
    bounded.read_to_end(bytes).await?;
    if bytes.len() > MAX_OUTPUT_BYTES {
        return Err(Failure::TooLarge);
    }
    Ok(())
}

/// An answer that cannot be read becomes a failure.
fn merge_objects(answers: &mut [Answer], notation: Notation) -> Result<String> {
    let mut items = Vec::new();
    for answer in answers {
        let text = std::mem::take(&mut answer.stdout);
        match objects::read(&answer.cluster, &text) {
            Ok(objects) => items.extend(objects),
            Err(_) if answer.outcome.is_ok() => answer.outcome = Err(Failure::NotJson),
            // What stopped kubectl has cut its output short.
            Err(_) => {}
        }
    }
    let list = objects::list(items);
    match notation {
        Notation::Json => Ok(document::json(&list)),
        Notation::Yaml => document::yaml(&list),
    }
}

/// What kubectl wrote to standard error, once for all the clusters on which it was the same.
fn remarks(answers: &[Answer]) -> String {
    let mut clusters_by_text = BTreeMap::<_, Vec<_>>::new();
    for answer in answers {
        let clusters = clusters_by_text.entry(&answer.stderr).or_default();
        clusters.push(&answer.cluster);
    }
    clusters_by_text
        .into_iter()
        .map(|(text, clusters)| prefix_lines(&list_some(clusters), text))
        .collect()
}

/// Fit for a terminal.
pub(super) fn prefix_lines(cluster: &str, text: &str) -> String {
    let prefixed = |line| terminal::clean(&format!("[{cluster}] {line}")) + "\n";
    text.lines().map(prefixed).collect()
}

#[cfg(test)]
mod tests {
    use std::{sync::mpsc, time::Duration};

    use tokio::task::yield_now;

    use super::*;

    #[tokio::test]
    async fn a_run_that_has_started_ends_while_nobody_reads() {
        const RUNS: usize = 6;
        let (ended, endings) = mpsc::channel();
        let mut unfinished = RUNS;
        let read_once_all_have_ended = move |_: &str| {
            for _ in 0..std::mem::take(&mut unfinished) {
                endings.recv_timeout(Duration::from_mins(1)).unwrap();
            }
            Ok(true)
        };
        let printer = Printer::start_with(1, read_once_all_have_ended).unwrap();
        let ended = &ended;
        let run = |number: usize| async move {
            for _ in 0..number * 10 {
                yield_now().await;
            }
            ended.send(()).unwrap();
            Answer {
                cluster: number.to_string(),
                stdout: "text".into(),
                stderr: String::new(),
                outcome: Ok(()),
            }
        };
        let runs = (0..RUNS).map(run);
        assert_eq!(run_all(runs, RUNS, Shape::Text, &printer).await.len(), RUNS);
        printer.finish().await.unwrap();
    }
}
