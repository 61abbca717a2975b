//! Reads and writes the files of the broker's folder. In another user's folder, root leaves them to
//! that user.
//!
//! It cannot become that user instead: systemd keeps a dynamic user's folder under one that only
//! root may enter.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Read},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use nix::unistd::geteuid;
use towline_common::runtime::files::{self, Owner, PRIVATE};

use super::{error::DataDirError, symlinks};

/// The folder that `--data-dir` names.
pub(crate) struct Folder {
    path: PathBuf,
    /// Some if root is at work in another user's folder.
    owner: Option<Owner>,
}

impl Folder {
    /// For the broker, whose files are its own user's.
    pub(crate) fn own(path: &Path) -> Self {
        Self {
            path: path.into(),
            owner: None,
        }
    }

    /// For a command that acts in the broker's place. The folder need not exist.
    pub(crate) fn for_command(path: &Path) -> Result<Self, DataDirError> {
        symlinks::check(path).map_err(DataDirError::folder(path))?;
        match path.metadata() {
            Ok(found) if geteuid().is_root() && found.uid() != 0 => {
                let owner = Owner {
                    user: found.uid(),
                    group: found.gid(),
                };
                Ok(Self {
                    path: path.canonicalize().map_err(DataDirError::folder(path))?,
                    owner: Some(owner),
                })
            }
            // Whatever is wrong with it shows when it is used.
            _ => Ok(Self::own(path)),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub(crate) fn follows_links(&self) -> bool {
        self.owner.is_none()
    }

    pub(crate) fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        if self.follows_links() {
            return fs::read(self.file(name));
        }
        let mut content = Vec::new();
        symlinks::open_plain(&self.file(name), OpenOptions::new().read(true))?
            .read_to_end(&mut content)?;
        Ok(content)
    }

    /// Creates the file if it is absent.
    pub(crate) fn open_private(&self, name: &str) -> Result<File, DataDirError> {
        let mut options = OpenOptions::new();
        options.create(true).append(true).mode(PRIVATE);
        let opened = match self.owner {
            Some(owner) => open_for(owner, &self.file(name), &mut options),
            None => options.open(self.file(name)),
        };
        opened.map_err(DataDirError::file(self.file(name)))
    }

    pub(crate) fn replace(
        &self,
        name: &str,
        content: &[u8],
        mode: u32,
    ) -> Result<(), DataDirError> {
        let replaced = match self.owner {
            Some(owner) => files::replace_for(owner, &self.file(name), content, mode),
            None => files::replace(&self.file(name), content, mode),
        };
        replaced.map_err(DataDirError::file(self.file(name)))
    }

    /// Gives the folder's owner a file that root left there, if there is one.
    pub(crate) fn give_to_owner(&self, name: &str) -> Result<(), DataDirError> {
        let Some(owner) = self.owner else {
            return Ok(());
        };
        match open_for(owner, &self.file(name), OpenOptions::new().read(true)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(DataDirError::File {
                path: self.file(name),
                cause: error,
            }),
            _ => Ok(()),
        }
    }
}

/// Opens a plain file, and gives it to `owner` if it is root's.
fn open_for(owner: Owner, path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = symlinks::open_plain(path, options)?;
    if file.metadata()?.uid() == 0 {
        fchown(&file, Some(owner.user), Some(owner.group))?;
    }
    Ok(file)
}
