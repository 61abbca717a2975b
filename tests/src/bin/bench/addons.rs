//! The agent's memory with real add-ons. No controller runs, so they never turn Healthy.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use tokio::time::sleep;
use towline_common::model::manifest::ManifestSet;
use towline_tests::prelude::*;

use crate::{
    report,
    sizes::Sizes,
    testbed::{CLUSTER, Testbed},
};

/// What is still missing after so long without a new object waits for a controller.
const PATIENCE: Duration = secs(20);
const PAUSE: Duration = Duration::from_millis(500);

struct Addon {
    /// That of its file. It is also the namespace of objects that name none.
    name: String,
    objects: Vec<Value>,
}

pub(crate) async fn run(folder: &Path, sizes: &Sizes) -> Result<()> {
    let addons = read_all(folder)?;
    let testbed = Testbed::on(Testbed::plane().await?).await?;
    for addon in &addons {
        let mut work = work(&addon.name, &[CLUSTER], &addon.objects);
        work.spec.get_or_insert_default().create_namespace = true;
        let applied = testbed.fleet.client.apply(work).await;
        applied.with_context(|| format!("cannot apply {}", addon.name))?;
    }
    let objects: Vec<_> = addons.iter().flat_map(|addon| &addon.objects).collect();
    let missing = await_objects(testbed.fleet.plane(), objects.clone()).await;
    for object in &missing {
        let kind = text(&object["kind"]);
        let name = text(&object["metadata"]["name"]);
        report::progress(format!("the {kind} {name} is not on the member"));
    }
    sleep(sizes.settle()).await;
    let names: Vec<_> = addons.iter().map(|addon| addon.name.as_str()).collect();
    let what = format!("agent memory with the add-ons {}", names.join(", "));
    report::memory(&what, testbed.fleet.agent().rss()?);
    report::compare(
        "objects of those add-ons on the member (baseline: in their files)",
        "",
        (objects.len() - missing.len()) as f64,
        objects.len() as f64,
    );
    Ok(())
}

fn read_all(folder: &Path) -> Result<Vec<Addon>> {
    let entries = fs::read_dir(folder);
    let entries = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    let mut paths: Vec<PathBuf> = Vec::new();
    for entry in entries {
        paths.push(entry?.path());
    }
    paths.retain(|path| {
        path.extension()
            .is_some_and(|it| it == "yaml" || it == "yml")
    });
    paths.sort();
    ensure!(!paths.is_empty(), "{} has no YAML file", folder.display());
    paths.iter().map(|path| read(path)).collect()
}

fn read(path: &Path) -> Result<Addon> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let mut manifests = ManifestSet::new(&name);
    manifests.add_text(&fs::read_to_string(path)?, &path.display().to_string())?;
    let mut objects = Vec::new();
    for (id, manifest) in manifests.objects {
        let mut object: Value = serde_json::from_str(&manifest.json)?;
        if !id.namespace.is_empty() {
            object["metadata"]["namespace"] = id.namespace.into();
        }
        objects.push(object);
    }
    let name = name.into_owned();
    Ok(Addon { name, objects })
}

/// Returns those that have not come.
async fn await_objects<'a>(plane: &ControlPlane, mut missing: Vec<&'a Value>) -> Vec<&'a Value> {
    let mut last_arrival = Instant::now();
    while !missing.is_empty() && last_arrival.elapsed() < PATIENCE {
        sleep(PAUSE).await;
        for object in std::mem::take(&mut missing) {
            // Its kind may not be served yet, which is an error too.
            match plane.get(object).await {
                Ok(_) => last_arrival = Instant::now(),
                Err(_) => missing.push(object),
            }
        }
    }
    missing
}
