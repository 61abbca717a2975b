//! Checks what one cluster says that it exports, and keeps it within the limit.

use std::{collections::HashSet, net::IpAddr};

use towline_common::model::{
    AtField, Invalid,
    exports::{CLUSTER_SET_IP, Content, HEADLESS, RecordId},
    names::{Name, check_label_key},
    text::quote,
};
use towline_proto::v1::{ExportRecord, ServiceDefinition, ServicePort, ServiceSlice};

use super::{error::ExportError, records::Records};

/// Kubernetes' own limits.
const MAX_ENDPOINTS: usize = 1000;
const MAX_AFFINITY_SECONDS: u32 = 86_400;

/// One cluster's records, as its messages build them up.
pub(crate) struct Upload {
    cluster: Name,
    records: Records,
    bytes: usize,
    max_bytes: usize,
}

impl Upload {
    pub(crate) fn new(cluster: Name, records: Records, max_bytes: usize) -> Self {
        Self {
            cluster,
            bytes: records.values().map(Content::cost).sum(),
            records,
            max_bytes,
        }
    }

    pub(crate) fn add(&mut self, record: ExportRecord) -> Result<(), ExportError> {
        let id = RecordId::in_cluster(&record, self.cluster.clone())
            .map_err(|invalid| invalid.within("records"))?;
        let replaced = match Content::from_bytes(record.content) {
            None => self.records.remove(&id),
            Some(content) if content.is_too_large() => {
                return Err(ExportError::RecordTooLarge(id.service));
            }
            Some(content) => {
                check(&id, &content)
                    .map_err(|invalid| invalid.within(format!("records[{}]", id.service)))?;
                self.bytes += content.cost();
                self.records.insert(id, content)
            }
        };
        self.bytes -= replaced.as_ref().map_or(0, Content::cost);
        // Inside a batch, the new may arrive before the old has gone.
        self.check_bytes(2 * self.max_bytes)
    }

    /// At the end of a batch.
    pub(crate) fn complete(&self) -> Result<&Records, ExportError> {
        self.check_bytes(self.max_bytes)?;
        Ok(&self.records)
    }

    fn check_bytes(&self, most: usize) -> Result<(), ExportError> {
        if self.bytes <= most {
            return Ok(());
        }
        Err(ExportError::TooManyBytes {
            limit: self.max_bytes,
        })
    }
}

/// Other clusters write what passes here to their API servers.
fn check(id: &RecordId, content: &Content) -> Result<(), Invalid> {
    let malformed = |error: prost::DecodeError| Invalid::new("content", error.to_string());
    match id.slice {
        None => check_definition(&content.decode().map_err(malformed)?),
        Some(_) => check_slice(&content.decode().map_err(malformed)?),
    }
}

fn check_one_of(field: &str, word: &str, words: &[&str]) -> Result<(), Invalid> {
    if words.contains(&word) {
        return Ok(());
    }
    let problem = format!("{} is not one of {words:?}", quote(word));
    Err(Invalid::new(field, problem))
}

fn check_optional_label(field: &str, text: &str) -> Result<(), Invalid> {
    if !text.is_empty() {
        Name::label(text).at(field)?;
    }
    Ok(())
}

fn check_definition(definition: &ServiceDefinition) -> Result<(), Invalid> {
    check_one_of("type", &definition.r#type, &[CLUSTER_SET_IP, HEADLESS])?;
    check_one_of("ipFamily", &definition.ip_family, &["", "IPv4", "IPv6"])?;
    check_one_of(
        "internalTrafficPolicy",
        &definition.internal_traffic_policy,
        &["", "Cluster", "Local"],
    )?;
    // Kubernetes goes on adding values, so they are not listed.
    if !definition.traffic_distribution.is_empty() {
        check_label_key(&definition.traffic_distribution).at("trafficDistribution")?;
    }
    if definition.affinity_seconds > MAX_AFFINITY_SECONDS {
        return Err(Invalid::new(
            "affinitySeconds",
            format!("the most is {MAX_AFFINITY_SECONDS}"),
        ));
    }
    if definition.ports.is_empty() && definition.r#type == CLUSTER_SET_IP {
        return Err(Invalid::new(
            "ports",
            "only a headless Service may have none",
        ));
    }
    check_ports(&definition.ports, 1)
}

fn check_ports(ports: &[ServicePort], lowest: u32) -> Result<(), Invalid> {
    let mut names = HashSet::new();
    for port in ports {
        check_optional_label("ports.name", &port.name)?;
        check_one_of("ports.protocol", &port.protocol, &["TCP", "UDP", "SCTP"])?;
        if !port.app_protocol.is_empty() {
            check_label_key(&port.app_protocol).at("ports.appProtocol")?;
        }
        if !(lowest..=u16::MAX.into()).contains(&port.port) {
            return Err(Invalid::new(
                "ports.port",
                format!("{} is not a port number", port.port),
            ));
        }
        if !names.insert(&port.name) {
            return Err(Invalid::new(
                "ports.name",
                format!("{} is there twice", quote(&port.name)),
            ));
        }
    }
    Ok(())
}

fn check_slice(slice: &ServiceSlice) -> Result<(), Invalid> {
    check_one_of("addressType", &slice.address_type, &["IPv4", "IPv6"])?;
    check_ports(&slice.ports, 0)?;
    if slice.endpoints.len() > MAX_ENDPOINTS {
        return Err(Invalid::new(
            "endpoints",
            format!("a slice holds at most {MAX_ENDPOINTS}"),
        ));
    }
    for endpoint in &slice.endpoints {
        let address = endpoint.address.parse::<IpAddr>();
        if !address.is_ok_and(|ip| ip.is_ipv4() == (slice.address_type == "IPv4")) {
            let problem = format!(
                "{} is not an {} address",
                quote(&endpoint.address),
                slice.address_type
            );
            return Err(Invalid::new("endpoints.address", problem));
        }
        check_optional_label("endpoints.hostname", &endpoint.hostname)?;
    }
    Ok(())
}
