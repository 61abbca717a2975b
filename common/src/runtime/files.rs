//! Reads text files, and writes those that hold credentials.

use std::{
    fs::{self, File, OpenOptions, Permissions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown},
    path::Path,
};

use crate::model::encoding;

pub const PRIVATE: u32 = 0o600;
pub const PUBLIC: u32 = 0o644;

#[derive(Clone, Copy)]
pub struct Owner {
    pub user: u32,
    pub group: u32,
}

/// As [`fs::read_to_string`], but it follows a byte-order mark.
pub fn read_text(path: &Path) -> io::Result<String> {
    let bytes = fs::read(path)?;
    encoding::decode(&bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Whatever happens, the file holds the old content or the new, and never has a wider mode than
/// `mode`.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    // A link stays a link: what it points to is replaced.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    swap_in(&path, content, mode, None)
}

/// As [`replace`], for a file that is to be `owner`'s with just this mode. A link is replaced, and
/// never followed.
pub fn replace_for(owner: Owner, path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    swap_in(&std::path::absolute(path)?, content, mode, Some(owner))
}

fn swap_in(path: &Path, content: &[u8], mode: u32, owner: Option<Owner>) -> io::Result<()> {
    let draft = path.with_added_extension(format!("{:08x}.new", fastrand::u32(..)));
    let write = || {
        let mut file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&draft)?;
        if let Some(owner) = owner {
            fchown(&file, Some(owner.user), Some(owner.group))?;
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(&draft, path)
    };
    if let Err(error) = write() {
        // The draft may never have been made, and the first error is the one to report.
        let _ = fs::remove_file(&draft);
        return Err(error);
    }
    if let Some(folder) = path.parent() {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}
