//! Reads and writes the files of the broker's folder. In another user's folder, root leaves them to that user.
//!
//! It cannot become that user instead: systemd keeps a dynamic user's folder under one that only root may enter.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Read},
    os::unix::fs::{MetadataExt, OpenOptionsExt, fchown},
    path::{Path, PathBuf},
};

use nix::unistd::geteuid;
use towline_common::runtime::files::{self, Owner, PRIVATE};

use crate::{StartError, data_dir::symlinks};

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
    pub(crate) fn visit(path: &Path) -> Result<Self, StartError> {
        let failed = |cause| StartError::Folder {
            path: path.into(),
            cause,
        };
        symlinks::check(path).map_err(failed)?;
        match path.metadata() {
            Ok(found) if geteuid().is_root() && found.uid() != 0 => {
                let owner = Owner {
                    user: found.uid(),
                    group: found.gid(),
                };
                Ok(Self {
                    path: path.canonicalize().map_err(failed)?,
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
    pub(crate) fn open_private(&self, name: &str) -> Result<File, StartError> {
        let mut options = OpenOptions::new();
        options.create(true).append(true).mode(PRIVATE);
        let opened = match self.owner {
            Some(owner) => open_for(owner, &self.file(name), &mut options),
            None => options.open(self.file(name)),
        };
        opened.map_err(self.at(name))
    }

    pub(crate) fn replace(&self, name: &str, content: &[u8], mode: u32) -> Result<(), StartError> {
        let replaced = match self.owner {
            Some(owner) => files::replace_for(owner, &self.file(name), content, mode),
            None => files::replace(&self.file(name), content, mode),
        };
        replaced.map_err(self.at(name))
    }

    /// Gives the folder's owner a file that root left there, if there is one.
    pub(crate) fn hand_over(&self, name: &str) -> Result<(), StartError> {
        let Some(owner) = self.owner else {
            return Ok(());
        };
        match open_for(owner, &self.file(name), OpenOptions::new().read(true)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.at(name)(error)),
            _ => Ok(()),
        }
    }

    pub(crate) fn at(&self, name: &str) -> impl FnOnce(io::Error) -> StartError {
        let path = self.file(name);
        move |cause| StartError::File { path, cause }
    }
}

fn open_for(owner: Owner, path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = symlinks::open_plain(path, options)?;
    if file.metadata()?.uid() == 0 {
        fchown(&file, Some(owner.user), Some(owner.group))?;
    }
    Ok(file)
}
