//! Kills a broker. Facts and reports go on changing, but no cluster joins or leaves meanwhile, so
//! that every session that ends is the loss's doing.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use towline_tests::prelude::*;

use super::{baseline::Baseline, fleet::LoadedFleet, measure::BRIEF_QUIET, mix};
use crate::{
    fleet::{
        swarm::Order,
        usage::{BUNDLES_SENT, counter},
        waits::{all_healthy, fan_out, total},
    },
    report,
    sizes::Sizes,
};

const SESSIONS_ENDED: &str = "towline_sessions_ended_total";
/// In the line that a broker logs when it loads the whole store once more.
const RELOADED: &str = "read again";

impl LoadedFleet {
    /// Kills the first broker, which leads any others, and starts it again. Returns the time until
    /// every agent is in sync, and all that was Healthy is recorded so again.
    async fn restart_first_broker(&self) -> Result<Duration> {
        let healthy = total(&self.client, |counts| counts.healthy).await?;
        let broker = &self.brokers[0];
        let restart = async {
            report::progress("killing a broker ...");
            let start = Instant::now();
            broker.restart().await?;
            report::progress(format!("it serves again after {:.2?}", start.elapsed()));
            self.show_processes()?;
            self.swarm.ask_all(Order::AwaitSync).await?;
            all_healthy(&broker.client()?, healthy).await?;
            Ok(start.elapsed())
        };
        self.swarm.with_traffic(restart).await
    }

    pub(in crate::fleet) async fn kill_the_only_broker(
        &mut self,
        bare: &Baseline,
    ) -> Result<Duration> {
        self.calm_down(BRIEF_QUIET).await?;
        let time = self.restart_first_broker().await?;
        self.client = self.brokers[0].client()?;
        for (baseline, what) in [
            (
                bare.reconnecting,
                "all are in sync (bare: connecting with the same reports)",
            ),
            (
                bare.connecting,
                "all are in sync (bare: connecting with no Works)",
            ),
        ] {
            let what = self.named(&format!("broker killed, until {what}"));
            report::seconds(&what, time, baseline);
        }
        let sent = counter(&self.brokers[0], BUNDLES_SENT).await?;
        report::value(&self.named("bundles sent again"), "", sent);
        Ok(time)
    }

    /// The broker is started again, as the others may lack the descriptors for its agents.
    pub(in crate::fleet) async fn lose_a_broker(&self, sizes: &Sizes) -> Result<Duration> {
        self.calm_down(BRIEF_QUIET).await?;
        let others = &self.brokers[1..];
        let ended_before = sessions_ended(others).await?;
        let reloads_before = reloads(others);
        let time = self.restart_first_broker().await?;
        // The others may notice the loss only when its lease lapses.
        sleep(sizes.rest().saturating_sub(time)).await;
        let ended = sessions_ended(others).await? - ended_before;
        let reloaded = reloads(others) - reloads_before;
        let named = |what| self.named(&format!("a broker lost: {what}"));
        let what = named("started again, until all are in sync");
        report::seconds(&what, time, None);
        report::value(&named("sessions ended on the others"), "", ended);
        report::value(&named("reloads on the others"), "", reloaded as f64);
        Ok(time)
    }

    /// The broker stays away, so the fleet is of no further use.
    pub(in crate::fleet) async fn lose_a_broker_for_good(self) -> Result<()> {
        self.calm_down(BRIEF_QUIET).await?;
        let work = mix::plain("after-the-loss", "")?;
        let loss = async {
            let start = Instant::now();
            self.brokers[0].kill();
            fan_out(&self.client, work, self.shape.connected).await?;
            Ok(start.elapsed())
        };
        let time = self.swarm.with_traffic(loss).await?;
        let what = self.named("one broker killed, until all have a new Work");
        report::seconds(&what, time, None);
        Ok(())
    }

    /// How often any broker has loaded the whole store again, other than at a start.
    pub(in crate::fleet) fn reloads(&self) -> usize {
        reloads(&self.brokers)
    }
}

fn reloads(brokers: &[Broker]) -> usize {
    let count = |broker: &Broker| broker.logs().matches(RELOADED).count();
    brokers.iter().map(count).sum()
}

async fn sessions_ended(brokers: &[Broker]) -> Result<f64> {
    let mut ended = 0.0;
    for broker in brokers {
        let metrics = broker.telemetry.metrics().await?;
        // A reason has no series until it has occurred.
        let samples = metrics.samples();
        for (series, count) in samples.filter(|(series, _)| series.starts_with(SESSIONS_ENDED)) {
            report::progress(format!("broker {}: {series} {count}", broker.pid()?));
            ended += count;
        }
    }
    Ok(ended)
}
