//! Input past a limit is refused by the limit's name, by the command line in bounded memory and by
//! the broker.

use tonic::{Code, Status};
use towline_tests::prelude::*;

/// Address space in KiB: room for any input within the limits, and for no expanded bomb.
const MEMORY_CAP: u32 = 1 << 20;

const HEAD: &str = "apiVersion: example.test/v1\nkind: Widget\nmetadata: {name: big}\n";

async fn apply_over_grpc(broker: &Broker, text: &str) -> Result<v1::ApplyWorkResponse> {
    let mut work = work("app", &["eu-1"], &[] as &[Value]);
    work.spec
        .get_or_insert_default()
        .manifests
        .push(text.to_owned());
    broker.client()?.apply(work).await
}

fn apply_under_the_cap(broker: &Broker, text: &str) -> Result<Command> {
    let script = format!(r#"ulimit -v {MEMORY_CAP} && exec "$0" apply app --cluster eu-1 -f -"#);
    let command = Command::new("sh")
        .args(["-c", &script])
        .args([executable("towline")?]);
    // Each thread reserves address space, and their number would follow the machine's cores.
    let command = command
        .env("MALLOC_ARENA_MAX", "1")
        .env("TOKIO_WORKER_THREADS", "2");
    Ok(command.env("TOWLINE_CONFIG", broker.config()).stdin(text))
}

async fn is_past_limit(broker: &Broker, text: &str, limit: &str) -> Result<()> {
    apply_under_the_cap(broker, text)?
        .exits(1)
        .await?
        .complains_of(&["limit", limit])?;
    let status: Status = apply_over_grpc(broker, text)
        .await
        .err()
        .context("the broker accepted it")?
        .downcast()?;
    ensure!(
        matches!(
            status.code(),
            Code::InvalidArgument | Code::ResourceExhausted | Code::OutOfRange
        ),
        "{status}"
    );
    ensure!(
        status.message().contains("limit") && status.message().contains(limit),
        "{status}"
    );
    assert!(broker.client()?.work_names().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_alias_bomb_is_refused() -> Result<()> {
    let broker = Broker::start().await?;
    // Twelve levels of ten each, as lists and as merged maps.
    let mut lists = format!("{HEAD}l0: &l0 [x]\n");
    let mut maps = format!("{HEAD}l0: &l0 {{a: x}}\n");
    for level in 1..=12 {
        let below = format!("*l{}", level - 1);
        let fields: Vec<_> = (0..10)
            .map(|key| format!("k{key}: {{<<: {below}}}"))
            .collect();
        lists += &format!("l{level}: &l{level} [{}]\n", [&*below; 10].join(", "));
        maps += &format!("l{level}: &l{level} {{{}}}\n", fields.join(", "));
    }
    is_past_limit(&broker, &lists, "alias").await?;
    is_past_limit(&broker, &maps, "alias").await
}

#[tokio::test]
async fn many_aliases_of_one_long_text_are_refused() -> Result<()> {
    let text = format!(
        "{HEAD}text: &text {}\ncopies: [{}]\n",
        "x".repeat(100_000),
        vec!["*text"; 50_000].join(", ")
    );
    is_past_limit(&Broker::start().await?, &text, "alias").await
}

#[tokio::test]
async fn nesting_is_refused_past_120_levels() -> Result<()> {
    let broker = Broker::start().await?;
    // The object itself is the first level.
    let lists = |levels: usize| format!("{}{}", "[".repeat(levels - 1), "]".repeat(levels - 1));
    let yaml = |levels| format!("{HEAD}spec: {}\n", lists(levels));
    let json = |levels| {
        config_map("", "deep", "HERE")
            .to_string()
            .replace(r#"{"value":"HERE"}"#, &lists(levels))
    };
    for text in [yaml(121), yaml(100_000), json(121), json(100_000)] {
        is_past_limit(&broker, &text, "120").await?;
    }
    assert_eq!(
        apply_under_the_cap(&broker, &yaml(120))?.ok().await?,
        "work/app created"
    );
    Ok(())
}

#[tokio::test]
async fn an_object_is_refused_past_3_mib() -> Result<()> {
    let broker = Broker::start().await?;
    let sized = |bytes| config_map("", "big", &"x".repeat(bytes)).to_string();
    is_past_limit(&broker, &sized(3 << 20), "3 MiB").await?;
    assert_eq!(
        apply_under_the_cap(&broker, &sized((3 << 20) - 1024))?
            .ok()
            .await?,
        "work/app created"
    );
    Ok(())
}

#[tokio::test]
async fn a_work_is_refused_past_ten_thousand_objects() -> Result<()> {
    let broker = Broker::start().await?;
    is_past_limit(
        &broker,
        &documents(&config_maps("", 10_001, "1")),
        "10000 objects",
    )
    .await?;
    apply_under_the_cap(&broker, &documents(&config_maps("", 10_000, "1")))?
        .ok()
        .await?;
    assert_eq!(broker.client()?.work_status("app").await?.objects, 10_000);
    Ok(())
}

#[tokio::test]
async fn a_work_is_refused_past_64_mib() -> Result<()> {
    let one = config_map("", "NAME", &"x".repeat(1 << 20)).to_string();
    let text: String = (0..64)
        .map(|index| one.replacen("NAME", &format!("item-{index}"), 1))
        .collect();
    is_past_limit(&Broker::start().await?, &text, "64 MiB").await
}
