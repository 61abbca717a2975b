//! The subcommands, which act on a broker's folder and store in its place.

use std::{
    fs::{File, OpenOptions},
    io::{self, BufReader, Read, Seek, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

use towline_common::runtime::{
    files::{self, Owner},
    net::Address,
};
use towline_proto::v1::BackupSummary;

use crate::{
    StartError,
    data_dir::{self, ADMIN_CONFIG, DataDir, at, folder::Folder, symlinks},
    fleet::{Tx, rewinds},
    options::{Command, Storage},
    store::{
        Cipher, Store,
        backup::{self, RestoreError},
    },
};

/// Trimming is left to the broker, which knows how many events to keep.
const ALL_EVENTS: u32 = u32::MAX;

pub(crate) fn run(command: &Command) -> Result<(), StartError> {
    match command {
        Command::Restore { file, storage } => restore(file, storage),
        Command::ResetAdmin { storage, advertise } => {
            let dir = DataDir::lock_existing(storage)?;
            amend(&dir, storage, advertise, |tx| dir.replace_admin(tx))
        }
        Command::ConvertKey { file } => convert_key(file),
        Command::ShowAdmin { data_dir } => show_admin(data_dir),
    }
}

fn amend(
    dir: &DataDir,
    storage: &Storage,
    brokers: &[Address],
    change: impl FnOnce(&mut Tx) -> Result<(), StartError>,
) -> Result<(), StartError> {
    dir.publish(&dir.open(storage, ALL_EVENTS, change)?.1, brokers)
}

fn convert_key(path: &Path) -> Result<(), StartError> {
    let convert = |content: &[u8]| {
        Cipher::convert_key_file(content).map_err(|cause| StartError::Key {
            path: path.into(),
            cause,
        })
    };
    if path.as_os_str() == "-" {
        let mut content = Vec::new();
        io::stdin().read_to_end(&mut content).map_err(at(path))?;
        return io::stdout()
            .write_all(convert(&content)?.as_bytes())
            .map_err(at(path));
    }
    let resolved = symlinks::resolve(path).map_err(at(path))?;
    let mut file =
        symlinks::open_unfollowed(&resolved, OpenOptions::new().read(true)).map_err(at(path))?;
    let mut content = Vec::new();
    file.read_to_end(&mut content).map_err(at(path))?;
    // Root may run this on a file that the broker's own user must go on reading.
    let before = file.metadata().map_err(at(path))?;
    let owner = Owner {
        user: before.uid(),
        group: before.gid(),
    };
    files::replace_for(
        owner,
        &resolved,
        convert(&content)?.as_bytes(),
        before.mode() & 0o777,
    )
    .map_err(at(path))?;
    tracing::info!("{} now holds the same key in base64", path.display());
    Ok(())
}

/// For an image that has no shell to read the file with.
fn show_admin(folder: &Path) -> Result<(), StartError> {
    folder.metadata().map_err(|cause| StartError::Folder {
        path: folder.into(),
        cause,
    })?;
    let path = folder.join(ADMIN_CONFIG);
    match Folder::visit(folder)?.read(ADMIN_CONFIG) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(StartError::NoAdmin(path)),
        content => content
            .and_then(|content| io::stdout().write_all(&content))
            .map_err(at(&path)),
    }
}

fn restore(path: &Path, storage: &Storage) -> Result<(), StartError> {
    let mut file = BufReader::new(File::open(path).map_err(at(path))?);
    file.rewind().map_err(|_| RestoreError::Pipe)?;
    let folder = Folder::visit(storage.dir())?;
    let cipher = data_dir::read_key(&folder, storage)?;
    let BackupSummary {
        records,
        bundles,
        events,
        ..
    } = backup::verify(&mut file, &cipher)?;
    file.rewind().map_err(RestoreError::Read)?;
    let dir = DataDir::lock_for_command(folder, storage)?;
    backup::load(
        file,
        &Store::new(dir.open_database(storage, ALL_EVENTS)?, cipher),
    )?;
    let finish = |tx: &mut Tx| {
        rewinds::after_restore(tx);
        if dir.admin_token(tx).is_some() {
            Ok(())
        } else {
            dir.replace_admin(tx)
        }
    };
    amend(&dir, storage, &[], finish).inspect_err(|_| {
        tracing::error!(
            "the backup is loaded, but the admin's files were not written; run `towline-broker reset-admin`"
        );
    })?;
    tracing::info!(
        records,
        bundles,
        events,
        "the backup is restored; start the broker with the same key, and then run `towline recover`"
    );
    tracing::warn!(
        "join tokens are void, and revocations made after the backup are lost: revoke those tokens and clusters again"
    );
    Ok(())
}
