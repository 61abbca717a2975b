//! The facts of a simulated cluster. They follow from its name and the number of changes so far, so
//! an agent need not keep them.

use std::{collections::BTreeMap, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use fastrand::Rng;
use towline_common::model::bundle::Digest;
use towline_proto::v1;

const APIS: &str = include_str!("apis.txt");
/// The minor and the patch version.
const VERSIONS: [(u32, u32); 4] = [(34, 1), (34, 2), (33, 5), (32, 9)];
const OPERATOR_SETS: u64 = 36;
const REGIONS: [&str; 4] = ["eu-west-1", "eu-central-1", "us-east-1", "ap-south-1"];
/// Of a certificate with an RSA key of 2,048 bits, as kubeadm makes it.
const CA_BYTES: usize = 777;

/// Each version of Kubernetes with each set of operators.
static PLATFORMS: LazyLock<Vec<Platform>> = LazyLock::new(|| {
    let with_each_set = |version| (0..OPERATOR_SETS).map(move |set| Platform::new(version, set));
    VERSIONS.into_iter().flat_map(with_each_set).collect()
});

struct Platform {
    version: String,
    apis: Vec<v1::ServedApi>,
}

impl Platform {
    fn new((minor, patch): (u32, u32), operator_set: u64) -> Self {
        let mut rng = Rng::with_seed(operator_set);
        let mut kinds_by_api: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for section in APIS.split("\n[").skip(1) {
            let Some((heading, lines)) = section.split_once("]\n") else {
                continue;
            };
            let is_served = match heading.strip_prefix("Kubernetes 1.") {
                Some(since) => since.parse().is_ok_and(|since: u32| since <= minor),
                None => rng.bool(),
            };
            if !is_served {
                continue;
            }
            for (api, kinds) in lines.lines().filter_map(|line| line.split_once(' ')) {
                let known = kinds_by_api.entry(api).or_default();
                known.extend(kinds.split(' ').map(String::from));
                known.sort();
            }
        }
        let served = |(api, kinds): (&str, _)| v1::ServedApi {
            group_version: api.into(),
            kinds,
        };
        Self {
            version: format!("v1.{minor}.{patch}"),
            apis: kinds_by_api.into_iter().map(served).collect(),
        }
    }
}

pub(super) struct Facts {
    seed: u64,
    changes: u64,
    has_usual_platform: bool,
}

impl Facts {
    pub(super) fn of(name: &str) -> Self {
        let Digest([a, b, c, d, e, f, g, h, ..]) = Digest::of(name.as_bytes());
        Self {
            seed: u64::from_le_bytes([a, b, c, d, e, f, g, h]),
            changes: 0,
            has_usual_platform: false,
        }
    }

    pub(super) fn use_usual_platform(&mut self) {
        self.has_usual_platform = true;
    }

    pub(super) fn change(&mut self) {
        self.changes += 1;
    }

    /// What is free for Works, which differs from cluster to cluster.
    pub(super) fn millicores(&self) -> u32 {
        Rng::with_seed(self.seed).u32(3..30) * 4000
    }

    pub(super) fn message(&self) -> v1::ClusterFacts {
        let mut rng = Rng::with_seed(self.seed);
        let own = rng.usize(..PLATFORMS.len());
        let platform = &PLATFORMS[if self.has_usual_platform { 0 } else { own }];
        let region = REGIONS[rng.usize(..REGIONS.len())];
        let claims = [
            ("provider".into(), "aws".into()),
            ("region".into(), region.into()),
            ("zones".into(), format!("{region}a_{region}b_{region}c")),
        ];
        let total = rng.u32(3..30);
        let is_node_down = self.seed.wrapping_add(self.changes).is_multiple_of(4);
        let nodes = v1::Nodes {
            total,
            ready: total - u32::from(is_node_down),
        };
        v1::ClusterFacts {
            kubernetes_version: platform.version.clone(),
            claims: claims.into(),
            nodes: Some(nodes),
            resources: Some(self.resources(total.into())),
            apis: platform.apis.clone(),
            endpoint: Some(self.endpoint(region, &mut rng)),
            warnings: Vec::new(),
        }
    }

    fn resources(&self, nodes: u64) -> v1::ClusterResources {
        let of_nodes = |millicores: u64, mebibytes: u64| {
            [
                ("cpu", format!("{}m", nodes * millicores)),
                ("ephemeral-storage", format!("{}Gi", nodes * 100)),
                ("hugepages-1Gi", "0".into()),
                ("hugepages-2Mi", "0".into()),
                ("memory", format!("{}Mi", nodes * mebibytes)),
                ("pods", (nodes * 110).to_string()),
            ]
            .map(|(name, amount)| (name.into(), amount))
            .into()
        };
        let pods = nodes * 20 + self.changes % 40;
        let allocated = [
            ("cpu".into(), format!("{}m", pods * 150)),
            ("memory".into(), format!("{}Mi", pods * 384)),
            ("pods".into(), pods.to_string()),
        ];
        v1::ClusterResources {
            capacity: of_nodes(8000, 31_553),
            allocatable: of_nodes(7910, 30_559),
            allocated: allocated.into(),
            pending: [("pods".into(), "0".into())].into(),
        }
    }

    /// The CA bundle has the size and the shape of a certificate. The broker does not parse it.
    fn endpoint(&self, region: &str, rng: &mut Rng) -> v1::ApiEndpoint {
        let mut certificate = [0; CA_BYTES];
        rng.fill(&mut certificate);
        let mut ca_bundle = "-----BEGIN CERTIFICATE-----\n".to_owned();
        for line in certificate.chunks(48) {
            BASE64_STANDARD.encode_string(line, &mut ca_bundle);
            ca_bundle.push('\n');
        }
        ca_bundle.push_str("-----END CERTIFICATE-----\n");
        v1::ApiEndpoint {
            urls: vec![format!("https://{:016x}.{region}.example.com", self.seed)],
            ca_bundle,
            proxy_url: String::new(),
        }
    }
}
