//! Finds the programs that the rig runs.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("this crate is a folder of the workspace")
}

/// One of Towline's own programs, from the same build as the running one.
pub fn executable(name: &str) -> Result<PathBuf> {
    let current = env::current_exe()?;
    // Test binaries are one level further down, in `deps`.
    let folder = current
        .ancestors()
        .skip(1)
        .find(|folder| !folder.ends_with("deps"))
        .context("no build folder")?;
    let path = folder.join(name);
    ensure!(
        path.is_file(),
        "{} is not built; run `make build`, or `make test`",
        path.display()
    );
    Ok(path)
}

/// A program that `scripts/components` provides, such as `kubectl` or `haproxy`. It is installed if
/// it is missing.
pub fn component(name: &str) -> Result<PathBuf> {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let folder = env::var_os("COMPONENTS_DIR")
        .filter(|folder| !folder.is_empty())
        .unwrap_or_else(|| ".tools".into());
    let path = repository().join(folder).join("bin").join(name);
    if !path.exists() {
        let _one_at_a_time = INSTALLING.lock();
        // Outside the sandbox, because a download may need the user's proxy settings.
        let output = Command::new(repository().join("scripts/components"))
            .arg(name)
            .current_dir(repository())
            .output()?;
        ensure!(
            output.status.success(),
            "cannot install {name}:\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
    Ok(path)
}
