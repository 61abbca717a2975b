//! Finds out how much of the Multi-Cluster Services API the member serves, and installs the CRDs
//! that it lacks.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::version::Info;
use serde_json::Value;
use towline_common::runtime::backoff::Backoff;

use super::{
    crds::{self, V1ALPHA1, V1BETA1, VERSIONS},
    labels::GROUP,
};
use crate::member::{ApiError, Call, Member};

const RETRY: Backoff = Backoff {
    first: Duration::from_millis(200),
    most: Duration::from_secs(60),
};
const RETRY_FORBIDDEN: Backoff = Backoff {
    first: Duration::from_secs(4),
    ..RETRY
};
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// The first minor version of Kubernetes whose Services keep `trafficDistribution` by default.
const TRAFFIC_DISTRIBUTION_SINCE: u32 = 31;

/// What the agent does about a CRD that is absent, or is an outdated one of its own.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CrdPolicy {
    Install,
    LeaveAlone,
}

/// The versions and fields of the Multi-Cluster Services API that the member has.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Served {
    export_version: &'static str,
    import_version: &'static str,
    pub(super) keeps: KeptFields,
}

/// The fields that an older server or CRD prunes. To write one of those would be to find it missing
/// for ever.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct KeptFields {
    pub(super) import_ip_families: bool,
    pub(super) import_traffic_policy: bool,
    pub(super) import_traffic_distribution: bool,
    pub(super) import_conditions: bool,
    pub(super) service_traffic_distribution: bool,
}

impl Default for Served {
    fn default() -> Self {
        Self {
            export_version: V1ALPHA1,
            import_version: V1ALPHA1,
            keeps: KeptFields::default(),
        }
    }
}

impl Served {
    pub(super) fn export_api(&self) -> String {
        format!("{GROUP}/{}", self.export_version)
    }

    pub(super) fn import_api(&self) -> String {
        format!("{GROUP}/{}", self.import_version)
    }
}

/// Says once what is in the way. That is no fault of the agent, which stays ready.
pub(super) async fn wait_until_served(member: &Member, crd_policy: CrdPolicy) -> Served {
    let mut is_reported = false;
    let mut failures = 0;
    loop {
        let retry = match discover(member, crd_policy).await {
            Ok(Some(served)) => return served,
            Ok(None) => RETRY,
            Err(error) if error.code != 404 && !error.is_not_allowed() => Backoff {
                most: RETRY_FORBIDDEN.first,
                ..RETRY
            },
            Err(error) => {
                if !is_reported {
                    is_reported = true;
                    tracing::info!(
                        "multi-cluster Services are off until the agent can use their API: {error}"
                    );
                }
                RETRY_FORBIDDEN
            }
        };
        failures += 1;
        tokio::time::sleep(retry.half_jitter(failures)).await;
    }
}

/// None while the server has yet to act on a CRD.
pub(super) async fn discover(
    member: &Member,
    crd_policy: CrdPolicy,
) -> Result<Option<Served>, ApiError> {
    let may_install = crd_policy == CrdPolicy::Install;
    let exports = find(member, "serviceexports", may_install.then(crds::export)).await?;
    let imports = find(member, "serviceimports", may_install.then(crds::import)).await?;
    let (Some(exports), Some(imports)) = (exports, imports) else {
        return Ok(None);
    };
    let server: Info = member.fetch(Call::get("/version")).await?;
    // Some providers add a "+".
    let minor = server
        .minor
        .trim_end_matches('+')
        .parse::<u32>()
        .unwrap_or_default();
    let keeps = KeptFields {
        import_ip_families: imports.keeps("spec", "ipFamilies"),
        import_traffic_policy: imports.keeps("spec", "internalTrafficPolicy"),
        import_traffic_distribution: imports.keeps("spec", "trafficDistribution"),
        // If the CRD cannot be read, a write that may be pruned is better than an import that is
        // never Ready.
        import_conditions: imports.crd.is_none() || imports.keeps("status", "conditions"),
        service_traffic_distribution: minor >= TRAFFIC_DISTRIBUTION_SINCE,
    };
    Ok(Some(Served {
        export_version: exports.version,
        import_version: imports.version,
        keeps,
    }))
}

/// A kind that the member serves.
struct ServedKind {
    version: &'static str,
    /// None if the agent may not read it.
    crd: Option<Value>,
}

impl ServedKind {
    fn keeps(&self, part: &str, field: &str) -> bool {
        match &self.crd {
            Some(crd) => crds::keeps(crd, self.version, part, field),
            None => self.version == V1BETA1,
        }
    }
}

/// `own` is the CRD to install, if the agent may.
async fn find(
    member: &Member,
    plural: &str,
    own: Option<Value>,
) -> Result<Option<ServedKind>, ApiError> {
    let name = format!("{plural}.{GROUP}");
    let path = format!("{CRDS}/{name}");
    let crd: Value = match member.fetch(Call::get(&path)).await {
        Ok(crd) => crd,
        Err(error) if error.is_absence_of(&name) => {
            let Some(own) = own else {
                let message = format!(
                    "the CRD {name} is not installed; install it, or set --install-service-crds=true"
                );
                return Err(ApiError { message, ..error });
            };
            // An apply, because RBAC can allow that for one name, which it cannot do for a POST.
            member.send(Call::apply(&path, &own)).await?;
            tracing::info!(name, "installed a CRD");
            return Ok(None);
        }
        Err(error) if error.is_not_allowed() => {
            let version = first_listable(member, plural, &VERSIONS)
                .await?
                .ok_or(error)?;
            return Ok(Some(ServedKind { version, crd: None }));
        }
        Err(error) => return Err(error),
    };
    if let Some(mut own) = own.filter(|_| crds::is_own_and_outdated(&crd)) {
        // Somebody else may take it over meanwhile.
        own["metadata"]["resourceVersion"] = crd["metadata"]["resourceVersion"].clone();
        match member.send(Call::apply(&path, &own)).await {
            Ok(_) => {
                tracing::info!(name, "upgraded a CRD");
                return Ok(None);
            }
            Err(error) if error.is_not_allowed() || matches!(error.code, 400 | 422) => {
                tracing::warn!(
                    name,
                    "cannot upgrade a CRD, so it stays at {V1ALPHA1}: {error}"
                );
            }
            Err(error) => return Err(error),
        }
    }
    // With neither version, the server's own refusal says so.
    let Some(version) = VERSIONS
        .into_iter()
        .find(|version| crds::serves(&crd, version))
    else {
        return list(member, plural, V1BETA1).await.map(|()| None);
    };
    let version = first_listable(member, plural, &[version]).await?;
    Ok(version.map(|version| ServedKind {
        version,
        crd: Some(crd),
    }))
}

async fn first_listable(
    member: &Member,
    plural: &str,
    versions: &[&'static str],
) -> Result<Option<&'static str>, ApiError> {
    for version in versions {
        match list(member, plural, version).await {
            Ok(()) => return Ok(Some(version)),
            Err(error) if error.code == 404 => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

async fn list(member: &Member, plural: &str, version: &str) -> Result<(), ApiError> {
    let path = format!("/apis/{GROUP}/{version}/{plural}?limit=1");
    member.send(Call::get(path)).await?;
    Ok(())
}
