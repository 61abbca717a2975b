//! Grants rights on a member, and starts an agent that has only the least.

use towline_tests::prelude::*;

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";
/// All that an agent needs for a Work's kind.
pub(crate) const EVERYTHING: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];

/// For a resource of the core group.
pub(crate) fn rule(resource: &str, verbs: &[&str]) -> Value {
    json!({"apiGroups": [""], "resources": [resource], "verbs": verbs})
}

pub(crate) fn user(name: &str) -> Value {
    json!({"apiGroup": RBAC, "kind": "User", "name": name})
}

/// Sets the subject's rights in a namespace, or everywhere if that is empty. A later call replaces
/// them.
pub(crate) async fn grant(
    plane: &ControlPlane,
    namespace: &str,
    subject: &Value,
    rules: &[Value],
) -> Result<()> {
    let version = format!("{RBAC}/v1");
    let name = text(&subject["name"]);
    let kind = if namespace.is_empty() {
        "ClusterRole"
    } else {
        "Role"
    };
    let mut role = object(&version, kind, namespace, name);
    role["rules"] = json!(rules);
    plane.apply(&role).await?;
    let mut binding = object(&version, &format!("{kind}Binding"), namespace, name);
    binding["roleRef"] = json!({"apiGroup": RBAC, "kind": kind, "name": name});
    binding["subjects"] = json!([subject]);
    plane.apply(&binding).await?;
    for rule in rules {
        for verb in rule["verbs"].as_array().into_iter().flatten() {
            let attributes = json!({
                "namespace": namespace,
                "group": rule["apiGroups"][0],
                "resource": rule["resources"][0],
                "name": rule["resourceNames"][0],
                "verb": verb,
            });
            wait_for_access(plane, name, attributes, true).await?;
        }
    }
    Ok(())
}

/// The authoriser works from a cache, which follows a change of rights a moment later.
pub(crate) async fn wait_for_access(
    plane: &ControlPlane,
    user: &str,
    attributes: Value,
    allowed: bool,
) -> Result<()> {
    let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
    eventually("a change of rights to count", async || {
        let answer = plane
            .post(
                "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                &review,
            )
            .await?;
        ensure!(answer["status"]["allowed"] == allowed, "{answer}");
        Ok(())
    })
    .await
}

/// Its agent may keep its own state, and nothing else yet.
pub(crate) async fn confined_fleet() -> Result<Fleet> {
    let plane = ControlPlane::shared(1).await?;
    let broker = Broker::start().await?;
    let name = unique("confined");
    let home = plane.new_namespace().await?;
    let mut identity = rule("namespaces", &["get"]);
    identity["resourceNames"] = json!(["kube-system"]);
    grant(&plane, "", &user(&name), &[identity]).await?;
    let mut leases = rule("leases", &["get", "list", "watch", "create", "update"]);
    leases["apiGroups"] = json!(["coordination.k8s.io"]);
    let secrets = rule(
        "secrets",
        &["get", "list", "create", "update", "patch", "delete"],
    );
    grant(&plane, &home, &user(&name), &[secrets, leases]).await?;

    let agent = Agent::builder(&broker, &plane, "eu-1")
        .namespace(&home)
        .kubeconfig(&name, &plane.user_kubeconfig(&name)?)
        .options(Options::new().without("--leader-elect"))
        .join()
        .await?;
    Fleet::of(broker, vec![agent]).await
}
