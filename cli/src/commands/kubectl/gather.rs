//! Runs a command that ends by itself on a few clusters at a time, and prints their answers as one.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use tokio::io::{AsyncRead, AsyncReadExt};
use towline_common::{model::text::list_some, runtime::net::tunnel::Destination};

use super::{
    objects,
    plan::{Notation, Shape},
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
    let runs = stream::iter(destinations).map(|destination| ask(launcher, destination));
    let mut runs = runs.buffer_unordered(parallel);
    let mut answers = Vec::new();
    while let Some(mut answer) = runs.next().await {
        // Text need not wait for the others, nor stay in memory.
        if shape == Shape::Text {
            let text = std::mem::take(&mut answer.stdout);
            print_any(&prefix_lines(&answer.cluster, &text))?;
        }
        answers.push(answer);
    }
    answers.sort_by(|a, b| a.cluster.cmp(&b.cluster));
    let outputs = answers.iter().map(|it| (&*it.cluster, &*it.stdout));
    let merged = match shape {
        Shape::Tables { shows_headers } => tables::merge(outputs, shows_headers),
        Shape::Names => tables::merge_names(outputs),
        Shape::Objects(notation) => merge_objects(&mut answers, notation)?,
        Shape::Text => String::new(),
    };
    print_any(&merged)?;
    terminal::note_lines(&remarks(&answers));
    for answer in answers {
        match answer.outcome {
            Ok(()) => tally.add_answer(),
            Err(failure) => tally.add_missing(&answer.cluster, failure),
        }
    }
    Ok(())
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

fn print_any(text: &str) -> Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    terminal::print(text)
}
