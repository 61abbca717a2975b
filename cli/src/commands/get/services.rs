//! `get services`: what the clusters of a workspace export.

use towline_common::{clock::Time, exports::ServiceId, text::some_of};
use towline_proto::v1;

use crate::{
    client::{Client, all_pages},
    document::Resource,
    error::{Error, Result},
    view::rows::Row,
};

/// An empty `name` is all of them.
pub(super) async fn list(client: &Client, name: &str) -> Result<Vec<v1::Service>> {
    all_pages(async |page_token| {
        let request =
            v1::ListServicesRequest { workspace: client.workspace(), name: name.into(), page_size: 0, page_token };
        let page = client.call(async |link| link.exports().list_services(request).await).await?;
        Ok((page.services, page.next_page_token))
    })
    .await
}

pub(super) async fn one(client: &Client, name: &str) -> Result<v1::Service> {
    name.parse::<ServiceId>().map_err(Error::Usage)?;
    list(client, name)
        .await?
        .pop()
        .ok_or_else(|| Error::failed(format!("no cluster exports the Service {name:?}; see `towline get services`")))
}

impl Resource for v1::Service {
    fn metadata(&self) -> Option<&v1::Metadata> {
        self.metadata.as_ref()
    }
}

impl Row for v1::Service {
    const COLUMNS: &[&str] = &["NAME", "TYPE", "PORTS", "READY", "CLUSTERS", "CONFLICT"];
    const WIDE: &[&str] = &["MESSAGE"];

    fn cells(&self, _: Time) -> Vec<String> {
        let (spec, status) = (self.spec.clone().unwrap_or_default(), self.status.clone().unwrap_or_default());
        let sum =
            |count: fn(&v1::ServiceSource) -> u32| status.clusters.iter().map(|it| u64::from(count(it))).sum::<u64>();
        let source = |it: &v1::ServiceSource| format!("{}{}", it.cluster, if it.silent { " (silent)" } else { "" });
        vec![
            self.name().into(),
            spec.r#type,
            some_of(spec.ports.iter().map(|port| format!("{}/{}", port.port, port.protocol))),
            format!("{}/{}", sum(|it| it.ready_endpoints), sum(|it| it.endpoints)),
            some_of(status.clusters.iter().map(source)),
            if status.conflict.is_empty() { "no" } else { "yes" }.into(),
            status.conflict,
        ]
    }
}
