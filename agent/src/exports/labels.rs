//! The API group and the labels of multi-cluster Services.

pub(super) const GROUP: &str = "multicluster.x-k8s.io";
/// On all that the agent imports, with the broker's id. The agent changes nothing that lacks it.
pub(super) const IMPORTED_LABEL: &str = "towline.dev/imported-by";
pub(super) const SERVICE_LABEL: &str = "kubernetes.io/service-name";
pub(super) const IMPORT_LABEL: &str = "multicluster.kubernetes.io/service-name";
pub(super) const SOURCE_LABEL: &str = "multicluster.kubernetes.io/source-cluster";
