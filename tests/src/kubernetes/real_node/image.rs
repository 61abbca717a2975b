//! Container images of one layer, as archives that containerd imports.

use std::{
    env::consts::ARCH,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::{Command, component, executable, repository, sandbox::Folder};

pub struct Image {
    /// Holds `layer.tar`.
    folder: Folder,
    layer_digest: String,
    /// The `config` of the OCI image specification: user, environment and command.
    config: Value,
}

impl Image {
    /// Every applet is in /bin, and /tmp is writable. `aliases` are more paths for the program,
    /// such as `towline-agent`, under which it fails at once.
    pub async fn busybox(aliases: &[&str]) -> Result<Self> {
        let root = Folder::new("busybox")?;
        let busybox = component("busybox")?;
        fs::create_dir(root.file("bin"))?;
        fs::copy(&busybox, root.file("bin/busybox"))?;
        let applets = Command::new(&busybox).args(["--list"]).ok().await?;
        for applet in applets.lines().filter(|applet| *applet != "busybox") {
            symlink("busybox", root.file(&format!("bin/{applet}")))?;
        }
        for alias in aliases {
            symlink("/bin/busybox", root.file(alias))?;
        }
        Command::new("mkdir")
            .args(["-m", "1777", &root.file("tmp")])
            .ok()
            .await?;
        let config =
            json!({"User": "65532:65532", "Env": ["PATH=/bin"], "Cmd": ["sleep", "2000000000"]});
        Self::pack(&root, config).await
    }

    /// Its entry point is the server. A build that is not static has its libraries with it.
    pub async fn prometheus() -> Result<Self> {
        let root = Folder::new("prometheus")?;
        let program = component("prometheus")?;
        fs::copy(&program, root.file("prometheus"))?;
        // ldd fails on a static program.
        let linked = Command::new("ldd").args([&program]).ok().await;
        let linked = linked.unwrap_or_default();
        for library in linked.split_whitespace().filter(|it| it.starts_with('/')) {
            let copy = Command::new("cp").args(["--dereference", "--parents", library]);
            copy.args([root.path()]).ok().await?;
        }
        let config = json!({"User": "65532:65532", "Entrypoint": ["/prometheus"]});
        Self::pack(&root, config).await
    }

    /// What `make image` builds, with the programs of this build: the same context, and the same
    /// Containerfile.
    pub async fn towline() -> Result<Self> {
        let context = Folder::new("context")?;
        let programs = executable("towline")?.with_file_name("");
        let package =
            Command::new(repository().join("scripts/package")).env("PROGRAMS_DIR", programs);
        package
            .args(["context", &context.file("")])
            .ok()
            .await
            .context("`make test-node` builds static programs")?;
        // As a release is. Each container gets a copy of the image.
        let programs = fs::read_dir(context.file("programs"))?.map(|entry| Ok(entry?.path()));
        Command::new("strip")
            .args(programs.collect::<Result<Vec<_>>>()?)
            .ok()
            .await?;

        let root = Folder::new("root")?;
        let mut config = json!({});
        let mut environment = Vec::new();
        let containerfile = fs::read_to_string(repository().join("deploy/image/Containerfile"))?
            .replace("\\\n", " ");
        for line in containerfile
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
        {
            match line.split_once(' ') {
                Some(("FROM", "scratch") | ("ARG" | "LABEL", _)) => {}
                Some(("COPY", words)) => copy(words, context.path(), root.path()).await?,
                Some(("USER", user)) => config["User"] = user.into(),
                Some(("ENV", variable)) => environment.push(variable),
                Some(("CMD", command)) => config["Cmd"] = serde_json::from_str(command)?,
                _ => bail!("the rig cannot follow this line of the Containerfile: {line}"),
            }
        }
        config["Env"] = environment.into();
        Self::pack(&root, config).await
    }

    async fn pack(root: &Folder, config: Value) -> Result<Self> {
        let folder = Folder::new("image")?;
        let layer = folder.file("layer.tar");
        // This machine's umask must not close any folder to the image's user.
        let flags = [
            "--create",
            "--numeric-owner",
            "--mode=a+rX",
            "--file",
            &layer,
            ".",
        ];
        Command::new("tar")
            .args(flags)
            .current_dir(root.path())
            .ok()
            .await?;
        let layer_digest = format!("sha256:{}", hex::encode(digest(&SHA256, &fs::read(layer)?)));
        Ok(Self {
            folder,
            layer_digest,
            config,
        })
    }

    /// Writes it into `folder` in the format of `docker save`, and returns the path.
    pub(super) async fn archive(&self, names: &[&str], folder: &Folder) -> Result<String> {
        let config = json!({
            "architecture": if ARCH == "aarch64" { "arm64" } else { "amd64" },
            "os": "linux",
            "config": self.config,
            "rootfs": {"type": "layers", "diff_ids": [self.layer_digest]},
        });
        folder.write("config.json", config.to_string())?;
        let manifest =
            json!([{"Config": "config.json", "RepoTags": names, "Layers": ["layer.tar"]}]);
        folder.write("manifest.json", manifest.to_string())?;
        let tar = Command::new("tar").current_dir(folder.path());
        let files = [
            "config.json",
            "manifest.json",
            "--directory",
            &self.folder.file(""),
            "layer.tar",
        ];
        tar.args(["--create", "--file", "image.tar"])
            .args(files)
            .ok()
            .await?;
        Ok(folder.file("image.tar"))
    }
}

/// A Containerfile's `COPY [--chown=OWNER] SOURCE... FOLDER`. Of a source that is a folder, it
/// copies the contents.
async fn copy(words: &str, context: &Path, root: &Path) -> Result<()> {
    let mut sources: Vec<_> = words.split_whitespace().collect();
    let target = root.join(
        sources
            .pop()
            .context("COPY has no target")?
            .trim_start_matches('/'),
    );
    let owner = sources
        .first()
        .and_then(|first| first.strip_prefix("--chown="));
    if owner.is_some() {
        sources.remove(0);
    }
    let contents = |source: PathBuf| {
        if source.is_dir() {
            source.join(".")
        } else {
            source
        }
    };
    let sources = sources.iter().map(|source| contents(context.join(source)));
    fs::create_dir_all(&target)?;
    Command::new("cp")
        .args(["-R"])
        .args(sources)
        .args([&target])
        .ok()
        .await?;
    if let Some(owner) = owner {
        Command::new("chown")
            .args(["-R", owner])
            .args([&target])
            .ok()
            .await?;
    }
    Ok(())
}
