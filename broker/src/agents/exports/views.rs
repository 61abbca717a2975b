//! Exported Services as users see them.

use std::collections::BTreeMap;

use towline_common::model::{
    exports::{RecordId, ServiceId, merge},
    names::Name,
};
use towline_proto::v1::{
    Metadata, Service, ServiceDefinition, ServiceSlice, ServiceSource, ServiceStatus,
};

use super::{records::Records, registry::Exports};

impl Exports {
    /// In order, starting at `first`.
    pub(crate) fn services<'a>(
        &'a self,
        workspace: &'a Name,
        first: &ServiceId,
    ) -> impl Iterator<Item = (ServiceId, Service)> + use<'a> {
        let records = self
            .read(workspace, |workspace| workspace.records.borrow().clone())
            .unwrap_or_default();
        let definitions = records
            .range(RecordId::lower_bound(first)..)
            .filter(|(id, _)| id.slice.is_none());
        let mut ids: Vec<_> = definitions.map(|(id, _)| id.service.clone()).collect();
        ids.dedup();
        ids.into_iter().filter_map(move |id| {
            self.service(workspace, &records, &id)
                .map(|service| (id, service))
        })
    }

    fn service(&self, workspace: &Name, records: &Records, service: &ServiceId) -> Option<Service> {
        let mut definitions = BTreeMap::<Name, ServiceDefinition>::new();
        let mut sources = BTreeMap::<&Name, ServiceSource>::new();
        let from_service = records.range(RecordId::lower_bound(service)..);
        for (id, content) in from_service.take_while(|(id, _)| id.service == *service) {
            if id.slice.is_none() {
                definitions.insert(id.cluster.clone(), content.decode().ok()?);
                continue;
            }
            let source = sources.entry(&id.cluster).or_default();
            for endpoint in content.decode::<ServiceSlice>().ok()?.endpoints {
                source.endpoints += 1;
                source.ready_endpoints += u32::from(endpoint.ready);
            }
        }
        let merged = merge(&definitions)?;
        let clusters = merged.clusters.iter().map(|cluster| ServiceSource {
            cluster: cluster.to_string(),
            silent: self
                .read(workspace, |workspace| workspace.is_silent(cluster))
                .unwrap_or(true),
            ..sources.get(cluster).cloned().unwrap_or_default()
        });
        let conflict = merged
            .conflict
            .map(|conflict| conflict.message)
            .unwrap_or_default();
        Some(Service {
            metadata: Some(Metadata {
                name: service.to_string(),
                workspace: workspace.to_string(),
                create_time: Some(merged.since.into()),
                ..Default::default()
            }),
            status: Some(ServiceStatus {
                clusters: clusters.collect(),
                conflict,
            }),
            spec: Some(merged.definition),
        })
    }
}
