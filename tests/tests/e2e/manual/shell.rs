//! The shell in which a page's commands run.

use std::env;

use towline_tests::prelude::*;

/// Runs `script` in `folder`, with the programs of this build first on its `PATH`.
pub(super) fn shell(folder: &Folder, script: &str) -> Result<Command> {
    let programs = executable("towline")?.with_file_name("");
    let path = format!("{}:{}", programs.display(), env::var("PATH")?);
    Ok(Command::new("bash")
        .args(["-euc", script])
        .current_dir(folder.path())
        .env("PATH", path))
}
