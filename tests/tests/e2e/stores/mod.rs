//! The stores as an operator meets them: reaching one, losing one for a while, and being given the
//! wrong one.

mod connecting;
mod fixtures;
mod keys;
mod outages;
mod ownership;
mod refusals;
mod release;
mod rich_fleet;
mod upgrade;

use towline_tests::prelude::*;

/// Starts a broker that must give up, with `words` in what it says.
async fn refuses(broker: &Broker, words: &str) -> Result<()> {
    let earlier = broker.logs().len();
    broker.start()?;
    let status = broker.exited().await?;
    let said = broker.logs().split_off(earlier);
    ensure!(
        status.code() == Some(1) && said.contains(words),
        "wanted {words:?}, and it ended with {status}: {said}"
    );
    Ok(())
}

/// A Work for a cluster that does not exist, so that it needs no agent.
fn unplaced(name: &str, value: &str) -> v1::Work {
    work(name, &["absent"], &[config_map("default", name, value)])
}
