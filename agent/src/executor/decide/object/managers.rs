//! Tells from a field manager's name whether a person, a delivery tool or a controller wrote a
//! field.

/// A person at a keyboard.
fn is_manual_tool(manager: &str) -> bool {
    const TOOLS: &[&str] = &[
        "kubectl",
        "k9s",
        "Mozilla",
        "curl",
        "oc",
        "node-fetch",
        "Lens",
        "freelens",
        "dashboard",
        "headlamp",
        "GoogleCloudConsole",
    ];
    let is_tool = |tool: &&str| {
        manager
            .strip_prefix(tool)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '.']))
    };
    // Such as dashboard-operator.
    TOOLS.iter().any(is_tool)
        && !manager.ends_with("-operator")
        && !manager.ends_with("-controller")
}

/// Tools that write whole manifests. Controllers, and one-off commands such as `kubectl rollout
/// restart`, are not.
pub(crate) fn is_installer(manager: &str) -> bool {
    const KUBECTL: &[&str] = &[
        "kubectl",
        "kubectl-client-side-apply",
        "kubectl-create",
        "kubectl-replace",
        "kubectl-last-applied",
        "before-first-apply",
    ];
    const OTHERS: &[&str] = &[
        "helm",
        "helm-controller",
        "kustomize-controller",
        "argocd-controller",
        "argocd-application-controller",
        "Terraform",
    ];
    KUBECTL.contains(&manager)
        || OTHERS.contains(&manager)
        || is_hub_agent(manager)
        || manager.starts_with("work-agent")
}

/// Karmada's or OCM's. One that has a longer name than `work-agent` applies a part of an object
/// that several share.
pub(crate) fn is_hub_agent(manager: &str) -> bool {
    matches!(manager, "work" | "work-agent") || manager.starts_with("karmada-")
}

/// What these change is drift.
pub(crate) fn is_manual_tool_or_installer(manager: &str) -> bool {
    is_manual_tool(manager) || is_installer(manager)
}

/// These are given all that an object holds, whoever wrote it, so their fields are as good as
/// nobody's.
pub(crate) fn is_catch_all(manager: &str) -> bool {
    matches!(
        manager,
        "before-first-apply" | "ancient-changes" | "velero-server"
    )
}

/// Autoscalers that set replicas themselves. A HorizontalPodAutoscaler is looked up instead, as it
/// may be gone by now.
pub(crate) fn is_autoscaler(manager: &str) -> bool {
    ["autoscaler", "downscaler", "sleep-info", "kube-green"]
        .iter()
        .any(|word| manager.to_lowercase().contains(word))
}
