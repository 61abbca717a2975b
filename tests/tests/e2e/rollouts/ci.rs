//! The commands of docs/ci.md, run as they are written.

use std::fs;

use towline_tests::prelude::*;

use crate::support::{output::has_words, shop::Shop};

#[tokio::test]
async fn the_guide_deploys_with_helm_and_kustomize_while_a_shop_is_off() -> Result<()> {
    let fleet = Fleet::two().await?;
    fleet
        .cli(&["label", "cluster", "eu-1", "kind=shop", "ring=canary"])?
        .ok()
        .await?;
    fleet
        .cli(&["label", "cluster", "us-1", "kind=shop"])?
        .ok()
        .await?;
    let _switched_off = Shop::join(&fleet.broker, "night", "kind=shop").await?;

    let checkout = Folder::new("checkout")?;
    let examples = repository().join("deploy/examples/ci/.");
    Command::new("cp")
        .args(["-R"])
        .args([examples.as_path(), checkout.path()])
        .ok()
        .await?;
    checkout.write(
        "till.yaml",
        fs::read_to_string(checkout.file("till.yaml"))?.replace("soak: 10m", "soak: 1s"),
    )?;
    checkout.write("ca.crt", fleet.broker.ca()?)?;

    let guide = fs::read_to_string(repository().join("docs/ci.md"))?;
    let script: String = guide
        .split("```sh\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next())
        .collect();
    let folder = |program: std::path::PathBuf| program.with_file_name("").display().to_string();
    let path = [
        folder(executable("towline")?),
        folder(component("helm")?),
        std::env::var("PATH")?,
    ]
    .join(":");
    let job = Command::new("bash")
        .args(["-euc", &script])
        .current_dir(checkout.path())
        .timeout(secs(300));
    let job = job
        .env("PATH", path)
        .env("HOME", checkout.path())
        .env("TOWLINE_CONFIG", fleet.broker.config());
    let output = job
        .env("BROKER", fleet.broker.address().to_string())
        .env("TAG", "1.29")
        .exits(0)
        .await?;
    output.complains_of(&["work/till is Healthy on 2 clusters; skipped 1 offline"])?;
    has_words(
        &output.stdout,
        &[
            "work/till created",
            "AwaitingApproval",
            "work/prices promoted",
            "ci 1 Completed",
        ],
    )?;

    for agent in &fleet.agents {
        let till = agent
            .plane
            .get(&object("apps/v1", "Deployment", "till", "till"))
            .await?;
        assert_eq!(
            till["spec"]["template"]["spec"]["containers"][0]["image"],
            "nginx:1.29"
        );
        let prices = agent
            .plane
            .get(&object("v1", "ConfigMap", "prices", "prices"))
            .await?;
        assert_eq!(prices["data"], json!({"rope": "12.50", "shackle": "4.00"}));
    }
    Ok(())
}
