//! `DiffRevisions`.

use towline_proto::v1::preview_service_client::PreviewServiceClient;

use super::*;
use crate::support::works::{apply_work, work_for_all};

/// All its messages as one.
async fn diff(client: &Client, from: u32, to: u32) -> Result<v1::DiffRevisionsResponse> {
    let request: v1::DiffRevisionsRequest =
        message(json!({"name": "app", "from": from, "to": to}))?;
    let mut previews = PreviewServiceClient::new(client.transport());
    let stream = previews.diff_revisions(request).await?.into_inner();
    let mut messages = collect(stream).await?.into_iter();
    let mut whole = messages.next().context("no message came")?;
    whole.objects.extend(messages.flat_map(|it| it.objects));
    Ok(whole)
}

fn actions(diff: &v1::DiffRevisionsResponse) -> Vec<String> {
    let action = |it: &v1::ObjectDiff| format!("{} {}", it.action, it.name);
    diff.objects.iter().map(action).collect()
}

async fn viewer(broker: &Broker) -> Result<Client> {
    let token = broker.client()?.access_token("default", "viewer").await?;
    broker.client_as(Some(&token), None)
}

#[tokio::test]
async fn any_two_revisions_are_compared_in_either_order() -> Result<()> {
    let broker = Broker::start().await?;
    let client = viewer(&broker).await?;
    let map = |name, value| config_map("shop", name, value);
    let first = [map("same", "1"), map("edited", "one"), map("dropped", "1")];
    let second = [map("same", "1"), map("edited", "two"), map("new", "1")];
    apply_work(&broker, &work_for_all("app", &first, json!({}))).await?;
    let reporting = json!({"policy": {"drift": "Report"}});
    apply_work(&broker, &work_for_all("app", &second, reporting)).await?;
    apply_work(&broker, &work_for_all("app", &first, json!({}))).await?;

    let forward = diff(&client, 1, 2).await?;
    assert_eq!(
        actions(&forward),
        ["Prune dropped", "Change edited", "Create new"]
    );
    assert!(
        forward.objects[1]
            .diff
            .contains("-  value: one\n+  value: two"),
        "{forward:?}"
    );
    assert!(
        forward.settings.contains("+    drift: Report"),
        "{forward:?}"
    );
    let backward = diff(&client, 2, 0).await?;
    assert_eq!(
        actions(&backward),
        ["Create dropped", "Change edited", "Prune new"]
    );
    assert_eq!(
        diff(&client, 1, 3).await?,
        v1::DiffRevisionsResponse::default()
    );
    let whole = diff(&client, 0, 1).await?;
    assert_eq!(
        actions(&whole),
        ["Create dropped", "Create edited", "Create same"]
    );
    refused(
        diff(&client, 1, 4).await,
        Code::NotFound,
        &["no revision 4"],
    )
}

#[tokio::test]
async fn a_large_difference_comes_in_messages_that_any_client_takes() -> Result<()> {
    let broker = Broker::start().await?;
    let client = broker.client()?;
    for _ in 0..2 {
        let objects = config_maps("shop", 150, &noise(20_000));
        client.apply(work("app", &["absent"], &objects)).await?;
    }
    let whole = diff(&client, 1, 2).await?;
    assert_eq!(whole.objects.len(), 150);
    assert!(whole.encoded_len() > 4 << 20);
    Ok(())
}

#[tokio::test]
async fn what_is_secret_is_marked_where_it_differs_and_shown_to_nobody() -> Result<()> {
    let broker = Broker::start().await?;
    let patch = |value: &str| {
        let secret_data = json!({"stringData": {"pin": value}});
        json!({"match": {"name": "login"}, "mergePatch": secret_data})
    };
    for (password, pins) in [
        ("hush-1", ["hush-a", "hush-b"]),
        ("hush-2", ["hush-a", "hush-b"]),
        ("hush-2", ["hush-a", "hush-c"]),
        ("hush-2", ["hush-c", "hush-a"]),
    ] {
        let settings = json!({"overrides": pins.map(patch)});
        let objects = [secret("shop", "login", password)];
        apply_work(&broker, &work_for_all("app", &objects, settings)).await?;
    }
    for client in [viewer(&broker).await?, broker.client()?] {
        let of_secret = diff(&client, 1, 2).await?;
        assert_eq!(actions(&of_secret), ["Change login"]);
        assert!(
            of_secret.objects[0].diff.contains("(after)"),
            "{of_secret:?}"
        );
        let of_override = diff(&client, 2, 3).await?;
        assert!(of_override.settings.contains("(after)"), "{of_override:?}");
        let of_order = diff(&client, 3, 4).await?;
        assert!(of_order.settings.contains("not shown"), "{of_order:?}");
        let whole = diff(&client, 0, 4).await?;
        let all = format!("{:?}", [of_secret, of_override, of_order, whole]);
        assert!(!all.contains("hush") && !all.contains("aHVzaC"), "{all}");
    }
    Ok(())
}

#[tokio::test]
async fn a_charts_version_and_the_keys_of_its_values_are_shown_and_its_event_names_both()
-> Result<()> {
    let broker = Broker::start().await?;
    let folder = Folder::new("chart")?;
    let chart = folder.file("shop");
    std::fs::create_dir_all(format!("{chart}/templates"))?;
    let template = config_map("shop", "app", "{{ .Values.mode }}");
    std::fs::write(format!("{chart}/templates/app.yaml"), template.to_string())?;
    for (version, password) in [("1.0.0", "hush-1"), ("1.1.0", "hush-2")] {
        let metadata = format!("apiVersion: v2\nname: shop\nversion: {version}\n");
        std::fs::write(format!("{chart}/Chart.yaml"), metadata)?;
        let values = format!("--set=mode=hush,password={password}");
        let apply = broker.cli(&[
            "apply",
            "app",
            "--cluster=absent",
            "--chart",
            &chart,
            &values,
        ])?;
        apply.ok().await?;
    }

    let settings = diff(&viewer(&broker).await?, 1, 2).await?.settings;
    let added: Vec<_> = settings
        .lines()
        .filter(|line| line.starts_with('+'))
        .collect();
    assert!(
        added.iter().any(|line| line.contains("shop-1.1.0")),
        "{settings}"
    );
    assert!(
        added.iter().any(|line| line.contains("password")),
        "{settings}"
    );
    assert!(
        !added.iter().any(|line| line.contains("mode")),
        "{settings}"
    );
    assert!(!settings.contains("hush"), "{settings}");
    let events = event_messages(&broker, "WorkApplied").await?;
    assert!(
        events[1].ends_with("; chart shop-1.1.0, was shop-1.0.0; edited chart, values"),
        "{events:?}"
    );
    Ok(())
}
