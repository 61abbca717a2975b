//! The real grpcurl against the broker, with nothing but reflection to go on.

use towline_tests::prelude::*;

#[tokio::test]
async fn list_describe_and_health_need_no_token() -> Result<()> {
    let broker = Broker::start().await?;
    let services = broker.grpcurl(&[], &["list"])?.ok().await?;
    for service in [
        "towline.v1.WorkService",
        "towline.v1.ClusterService",
        "grpc.health.v1.Health",
    ] {
        assert!(services.lines().any(|line| line == service), "{services}");
    }
    let described = broker
        .grpcurl(&[], &["describe", "towline.v1.WorkService"])?
        .ok()
        .await?;
    assert!(described.contains("rpc ApplyWork "), "{described}");
    assert_eq!(
        broker
            .grpcurl(&[], &["grpc.health.v1.Health/Check"])?
            .json()
            .await?["status"],
        "SERVING"
    );

    broker
        .grpcurl(&[], &["towline.v1.WorkService/ListWorks"])?
        .output()
        .await?
        .complains_of(&["Unauthenticated"])
}

#[tokio::test]
async fn a_work_applied_as_typed_is_delivered_and_a_watch_sees_it_turn_healthy() -> Result<()> {
    let fleet = Fleet::one().await?;
    let broker = &fleet.broker;
    let ns = &fleet.namespace;
    let authorization = format!("authorization: Bearer {}", broker.admin_token()?);
    let mut watch = broker
        .grpcurl(
            &["-H", &authorization],
            &["towline.v1.WorkService/WatchWorks"],
        )?
        .spawn()?;
    watch.wait_for("Synced").await?;

    let request = r#"{"work": {"metadata": {"name": "hello"}, "spec": {"placement": {"clusters": ["eu-1"]},
        "manifests": ["apiVersion: v1\nkind: ConfigMap\nmetadata: {name: hello, namespace: NS}\ndata: {to: you}"]}}}"#;
    let flags = ["-H", &authorization, "-d", &request.replace("NS", ns)];
    let answer = broker
        .grpcurl(&flags, &["towline.v1.WorkService/ApplyWork"])?
        .json()
        .await?;
    assert_eq!(answer["outcome"], "created");

    watch.wait_for(r#""state": "Healthy""#).await?;
    assert_eq!(
        fleet
            .plane()
            .get(&object("v1", "ConfigMap", ns, "hello"))
            .await?["data"]["to"],
        "you"
    );
    Ok(())
}
