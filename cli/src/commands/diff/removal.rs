//! What deleting a Work would do on its clusters.

use towline_proto::v1;

use super::{
    holds::HoldCheck,
    report::{Output, Report},
};
use crate::{
    client::{Client, LONG_CALL_TIMEOUT},
    error::{Error, Result},
    terminal,
};

/// A cluster removes a deleted Work as it does one that is no longer placed on it, so this previews
/// the latter.
pub(in crate::commands) async fn show_removal(client: &Client, mut work: v1::Work) -> Result<()> {
    let requirement = |operator: &str| v1::LabelRequirement {
        key: "nowhere".into(),
        operator: operator.into(),
        values: Vec::new(),
    };
    let match_expressions = vec![requirement("Exists"), requirement("DoesNotExist")];
    let nowhere = v1::LabelSelector {
        match_expressions,
        ..Default::default()
    };
    work.spec.get_or_insert_default().placement = Some(v1::Placement {
        selector: Some(nowhere),
        ..Default::default()
    });

    let request = v1::DiffWorksRequest {
        works: vec![work],
        live: false,
        ..Default::default()
    };
    let mut hold_check = HoldCheck::new(&request.works);
    let mut stream = client
        .call_with_timeout(LONG_CALL_TIMEOUT, async |api| {
            api.previews().diff_works(request).await
        })
        .await?;
    let mut report = Report::default();
    while let Some(message) = stream.message().await.map_err(Error::Broker)? {
        hold_check.add(&message);
        // The part about the Work would tell of the placement.
        let Output { text, .. } = report.add(&v1::DiffWorksResponse {
            work: None,
            ..message
        });
        if !text.is_empty() {
            terminal::print(&text)?;
        }
    }
    hold_check.warn(client).await;
    terminal::note(&report.summary());
    Ok(())
}
