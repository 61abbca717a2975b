//! Lists the resources that have no watch.

use tonic::Code;
use towline_common::model::states::Role;
use towline_proto::v1;

use crate::{client::Client, error::Result};

pub(super) struct Polled {
    pub(super) sources: Vec<v1::Source>,
    /// One of the whole workspace comes first, and then the newest.
    pub(super) freezes: Vec<v1::Freeze>,
    /// Empty for a viewer, who may not list them.
    pub(super) failing_notifiers: Vec<v1::Notifier>,
}

pub(super) async fn poll(client: &Client, role: &str) -> Result<Polled> {
    let sources = none_if_unimplemented(client.sources("").await)?;
    let mut freezes = none_if_unimplemented(client.freezes().await)?;
    freezes.sort_by_key(|freeze| {
        let is_of_all = freeze.scope.as_ref().is_some_and(|scope| scope.all);
        let set_at = freeze.create_time.map(|time| time.seconds);
        std::cmp::Reverse((is_of_all, set_at))
    });
    let mut notifiers = match role.parse() {
        Ok(Role::Viewer) => Vec::new(),
        _ => none_if_unimplemented(client.notifiers().await)?,
    };
    notifiers.retain(|notifier| {
        let status = notifier.status.as_ref();
        status.is_some_and(|status| status.state == "Failing")
    });
    Ok(Polled {
        sources,
        freezes,
        failing_notifiers: notifiers,
    })
}

/// An older broker lacks some kinds.
fn none_if_unimplemented<T>(listed: Result<Vec<T>>) -> Result<Vec<T>> {
    match listed {
        Err(error) if error.is(Code::Unimplemented) => Ok(Vec::new()),
        listed => listed,
    }
}
