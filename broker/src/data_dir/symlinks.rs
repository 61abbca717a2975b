//! Keeps root from being led to other files by links that a less trusted user made.

use std::{
    fs::{File, OpenOptions},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{self, Path, PathBuf},
};

use nix::{libc, unistd::geteuid};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

#[derive(Debug, thiserror::Error)]
enum LinkError {
    #[error("{} is another user's link, which root does not follow; if it is right, name what it leads to", .0.display())]
    Untrusted(PathBuf),
    #[error(
        "it is a link or a special file in another user's folder, which root does not use; \
         put a plain file there, or run this as the folder's owner"
    )]
    NotPlain,
}

/// The path without links. For root, each of those must be its own.
pub(crate) fn resolve(path: &Path) -> io::Result<PathBuf> {
    check(path)?;
    path.canonicalize()
}

/// Fails for root if another user's link is on the way to `path`, which need not exist.
pub(crate) fn check(path: &Path) -> io::Result<()> {
    if !geteuid().is_root() {
        return Ok(());
    }
    let mut pending = vec![path::absolute(path)?];
    for _ in 0..=MAX_LINKS {
        let Some(path) = pending.pop() else {
            return Ok(());
        };
        // With a trailing slash, a link would be followed.
        let path: PathBuf = path.components().collect();
        for step in path.ancestors().filter(|step| step.is_symlink()) {
            if step.symlink_metadata()?.uid() != 0 {
                return Err(io::Error::other(LinkError::Untrusted(step.into())));
            }
            let folder = step.parent().unwrap_or(step).canonicalize()?;
            pending.push(folder.join(step.read_link()?));
        }
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

/// Opens what is at `path` itself. A pipe there does not block it.
pub(crate) fn open_unfollowed(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    match options.open(path) {
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => {
            Err(io::Error::other(LinkError::NotPlain))
        }
        opened => opened,
    }
}

/// Opens an ordinary file whose only name is `path`.
pub(crate) fn open_plain(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = open_unfollowed(path, options)?;
    let opened = file.metadata()?;
    // Counted by the name, because a hard link that is removed after the opening also leaves a
    // count of one.
    let named = path.symlink_metadata()?;
    let is_same = named.dev() == opened.dev() && named.ino() == opened.ino();
    if is_same && named.is_file() && named.nlink() == 1 {
        Ok(file)
    } else {
        Err(io::Error::other(LinkError::NotPlain))
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use towline_tests::sandbox::Folder;

    use super::*;

    #[test]
    fn only_a_file_with_one_name_is_plain() -> io::Result<()> {
        let folder = Folder::new("links").unwrap();
        let path = |name| folder.path().join(name);
        let is_plain =
            |name| open_plain(&path(name), OpenOptions::new().create(true).append(true)).is_ok();
        assert!(is_plain("file"));
        symlink(path("file"), path("soft"))?;
        symlink(path("absent"), path("dangling"))?;
        assert!(!is_plain("soft") && !is_plain("dangling") && !path("absent").exists());
        fs::hard_link(path("file"), path("hard"))?;
        assert!(!is_plain("hard"));
        Ok(())
    }

    #[test]
    fn the_users_own_links_are_followed_and_a_loop_is_an_error() -> io::Result<()> {
        let folder = Folder::new("links").unwrap();
        let path = |name| folder.path().join(name);
        fs::create_dir_all(path("private/data"))?;
        symlink("private/data", path("data"))?;
        assert_eq!(
            resolve(&path("data/"))?,
            path("private/data").canonicalize()?
        );
        symlink("loop", path("loop"))?;
        assert!(resolve(&path("loop")).is_err());
        Ok(())
    }
}
