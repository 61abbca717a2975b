//! A notifier called "hook", and the events that the tests make for it.

use towline_tests::{Answer, Post, Receiver, prelude::*};

/// Lets a broker reach the receiver, and nothing else on this host.
pub(super) fn allowing(receiver: &Receiver) -> Options {
    Options::new().args(["--fetch-allow", &receiver.host])
}

pub(super) fn add(broker: &Broker, name: &str, url: &str, flags: &[&str]) -> Result<Command> {
    let command = broker.cli(&["notifier", "add", name, "--url", url])?;
    Ok(command.args(flags))
}

/// Adds "hook", which is sent an event for each [`apply`].
pub(super) async fn add_hook(broker: &Broker, receiver: &Receiver) -> Result<String> {
    let url = receiver.url("/hook");
    add(broker, "hook", &url, &["--reason", "WorkApplied"])?
        .ok()
        .await
}

pub(super) async fn hooked_broker() -> Result<(Broker, Receiver)> {
    let receiver = Receiver::start().await?;
    let broker = Broker::start_with(allowing(&receiver)).await?;
    add_hook(&broker, &receiver).await?;
    Ok((broker, receiver))
}

pub(super) async fn apply(broker: &Broker, name: &str) -> Result<()> {
    let manifests = [config_map("shop", name, "1")];
    let applied = work(name, &["eu-1"], &manifests);
    broker.client()?.apply(applied).await.map(drop)
}

/// Waits until "hook" is in `state` with this backlog, and returns its status.
pub(super) async fn hook_is(broker: &Broker, state: &str, backlog: u64) -> Result<Value> {
    let what = format!("the notifier to be {state} with a backlog of {backlog}");
    eventually(&what, async || {
        let list = broker.cli(&["notifier", "list", "-o", "json"])?;
        let list = list.json().await?;
        let mut items = list["items"].as_array().into_iter().flatten();
        let hook = items.find(|item| item["metadata"]["name"] == "hook");
        let status = hook.context("it is not listed")?["status"].clone();
        let waiting: u64 = status["backlog"].as_str().unwrap_or("0").parse()?;
        ensure!(status["state"] == state && waiting == backlog, "{status}");
        Ok(status)
    })
    .await
}

/// Waits for a request that is answered so, and returns the first.
pub(super) async fn first_post(receiver: &Receiver, answer: Answer) -> Result<Post> {
    eventually(&format!("a request to {answer:?}"), async || {
        let first = receiver.answered(answer).into_iter().next();
        first.context("none has come")
    })
    .await
}

/// The Work of each event that the receiver has accepted, in order and with any repeats.
pub(super) fn accepted_works(receiver: &Receiver) -> Result<Vec<String>> {
    let mut works = Vec::new();
    for post in receiver.answered(Answer::Accept) {
        let message = post.json()?;
        let events = message["data"]["events"].as_array();
        for event in events.context("it lists no events")? {
            works.push(text(&event["work"]).to_owned());
        }
    }
    Ok(works)
}
