//! The commands of docs/fleet-commands.md, which need real members.

use towline_tests::prelude::*;

use super::{Shops, towline};

#[tokio::test]
async fn the_commands_of_the_page_work() -> Result<()> {
    let shops = Shops::start().await?;
    let fleet = &shops.fleet;
    towline(&fleet.broker, "delete cluster shop-9")?
        .ok()
        .await?;
    let settings = config_map(&fleet.namespace, "settings", "1");
    let web = deployment(&fleet.namespace, "web", "web:1");
    fleet.deliver("shop", &[settings, web]).await?;
    let prices = config_map(&fleet.namespace, "prices", "1");
    shops.folder.write("prices.yaml", prices.to_string())?;

    let page = std::fs::read_to_string(repository().join("docs/fleet-commands.md"))?;
    let blocks = page.split("```sh\n").skip(1);
    let scripts: Vec<_> = blocks.filter_map(|rest| rest.split("```").next()).collect();
    ensure!(!scripts.is_empty(), "the page has no commands");
    for script in scripts {
        let script = script.replace("-n shop", &format!("-n {}", fleet.namespace));
        let mut shell = shops.as_editor(Command::new("bash").args(["-euc", &script]))?;
        if script.contains("towline label ") {
            shell = shell.env("TOWLINE_CONFIG", fleet.broker.config());
        }
        shell.ok().await?;
    }
    Ok(())
}
