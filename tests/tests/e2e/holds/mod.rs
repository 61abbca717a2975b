//! Windows, freezes and pins on real members, beside restores, guests, charts and several brokers.

mod freezes;
mod pins;
mod runbook;
mod windows;

use towline_common::model::clock::Time;
use towline_tests::prelude::*;

/// As the admin. No argument has a space.
async fn towline(broker: &Broker, line: &str) -> Result<String> {
    let words: Vec<_> = line.split_whitespace().collect();
    broker.cli(&words)?.ok().await
}

/// Gives a cluster a window that is half a day away.
async fn close_window(broker: &Broker, cluster: &str) -> Result<()> {
    let hour = (Time::now().seconds() / 3600 + 12) % 24;
    let window = format!("0 {hour} * * * for 1h");
    let set = broker.cli(&["cluster", "set", cluster, "--window", &window])?;
    set.ok().await.map(drop)
}

fn settings(fleet: &Fleet, value: &str) -> Value {
    config_map(&fleet.namespace, "settings", value)
}

async fn value_on(fleet: &Fleet, member: usize) -> Result<String> {
    let live = fleet.agents[member].plane.get(&settings(fleet, "")).await?;
    Ok(text(&live["data"]["value"]).into())
}

async fn comes_to_hold(fleet: &Fleet, member: usize, value: &str) -> Result<()> {
    let plane = &fleet.agents[member].plane;
    let object = settings(fleet, "");
    plane.wait_for_field(&object, "/data/value", value).await?;
    Ok(())
}

async fn is_held(client: &Client, work: &str, cluster: &str) -> Result<v1::AssignmentStatus> {
    client
        .wait_for_assignment(work, cluster, "Pending", Some("Held"))
        .await
}

/// The Work `app`, whose chart makes [`settings`].
struct Chart<'a> {
    fleet: &'a Fleet,
    folder: Folder,
}

impl<'a> Chart<'a> {
    fn showing(fleet: &'a Fleet, template: &str) -> Result<Self> {
        let folder = Folder::new("chart")?;
        let metadata = "{apiVersion: v2, name: app, version: 1.0.0}";
        folder.write("chart/Chart.yaml", metadata)?;
        let manifest = settings(fleet, template).to_string();
        folder.write("chart/templates/settings.yaml", manifest)?;
        Ok(Self { fleet, folder })
    }

    /// `verb` is `apply` or `diff`.
    fn command(&self, verb: &str, values: Value) -> Result<Command> {
        let helm = json!({"chart": "./chart", "values": values});
        let spec =
            json!({"placement": {"selector": {}}, "substitute": true, "from": {"helm": helm}});
        let work = work_file("app", spec).to_string();
        let file = self.folder.write("work.json", work)?;
        self.fleet.cli(&[verb, "-f", &file])
    }
}
