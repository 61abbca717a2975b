//! `towline diff`: against what clusters were last told, and against the clusters themselves.

mod accounts;
mod errands;
mod live;
mod stored;

use towline_tests::{Output, prelude::*};

fn diff(broker: &Broker, works: &[&Value]) -> Result<Command> {
    Ok(broker.cli(&["diff", "-f", "-"])?.stdin(documents(works)))
}

fn live_diff(broker: &Broker, works: &[&Value]) -> Result<Command> {
    Ok(diff(broker, works)?.args(["--live"]))
}

/// Each of `texts` is on standard output, in this order.
fn shows(output: &Output, texts: &[&str]) -> Result<()> {
    let found = texts.iter().try_fold(output.stdout.as_str(), |rest, text| {
        rest.split_once(text)
            .map(|(_, rest)| rest)
            .with_context(|| format!("wanted {text:?} next in {output}"))
    });
    found.map(drop)
}

fn hides(output: &Output, texts: &[&str]) -> Result<()> {
    for text in texts {
        ensure!(
            !output.stdout.contains(text) && !output.stderr.contains(text),
            "{text:?} is in {output}"
        );
    }
    Ok(())
}
