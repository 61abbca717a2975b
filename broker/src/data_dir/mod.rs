//! The broker's folder: its lock, its store, its key, and the files that the admin starts from.

mod error;
pub(crate) mod folder;
pub(crate) mod symlinks;

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    time::SystemTime,
};

pub(crate) use error::DataDirError;
use folder::Folder;
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use towline_common::{
    model::{
        address::Address,
        clock::Time,
        crypto::random,
        encoding, manifest,
        names::{DEFAULT_WORKSPACE, Name},
        token::TokenSecret,
    },
    runtime::{
        config::{Config, ConfigError},
        files::{PRIVATE, PUBLIC},
    },
};

use crate::{
    fleet::{
        Fleet, Tx,
        auth::{
            tokens::{ADMIN_USER, replace_admin_token},
            workspaces::create_workspace,
        },
        due::finish::finish_tx,
        recovery::gaps::record_gap,
        session::migration::split_facts,
        work::migration::add_summaries,
    },
    hints::message_text,
    options::Storage,
    state,
    store::{Cipher, Database, KeyError, Postgres, Sqlite, Store},
};

pub(crate) const ADMIN_CONFIG: &str = "admin.yaml";
const ADMIN_TOKEN: &str = "admin.token";
const STORE: &str = "towline.db";
const KEY: &str = "encryption.key";
const LOCK: &str = "lock";
const SCRATCH: &str = "scratch";
const CA: &str = "ca.crt";
const SQLITE_FILES: [&str; 4] = [
    STORE,
    "towline.db-wal",
    "towline.db-shm",
    "towline.db-journal",
];
/// The actor in the events of a start or a subcommand, which need no token.
const BROKER_ACTOR: &str = "towline-broker";

/// The broker's folder, locked against other brokers and subcommands.
pub(crate) struct DataDir {
    folder: Folder,
    /// Held for as long as the broker runs. Its modification time says when that last was.
    lock: File,
}

pub(crate) fn read_key(folder: &Folder, storage: &Storage) -> Result<Cipher, DataDirError> {
    let path = storage
        .encryption_key_file
        .clone()
        .unwrap_or_else(|| folder.file(KEY));
    let content = match &storage.encryption_key_file {
        Some(given) => fs::read(given),
        None if path.exists() => folder.read(KEY),
        None => return Err(DataDirError::KeyMissing(path)),
    };
    let content = content.map_err(DataDirError::file(&path))?;
    Cipher::from_key_file(&content).map_err(|cause| match cause {
        KeyError::Malformed | KeyError::NotText(_) => DataDirError::Key { path, cause },
        KeyError::Convertible(_) => DataDirError::KeyToConvert { path, cause },
    })
}

impl DataDir {
    /// It creates nothing, if there is no store.
    pub(crate) fn lock_existing(storage: &Storage) -> Result<Self, DataDirError> {
        if storage.database_url.is_none() && !storage.dir().join(STORE).exists() {
            return Err(DataDirError::NoStore(storage.dir().display().to_string()));
        }
        let dir = Self::lock_for_command(Folder::for_command(storage.dir())?, storage)?;
        if storage.database_url.is_some() && dir.open_database(storage, u32::MAX)?.sequence()? == 0
        {
            return Err(DataDirError::NoStore("the database".into()));
        }
        Ok(dir)
    }

    /// Also mends what root left in the folder before, and refuses any link there before anything
    /// is changed.
    pub(crate) fn lock_for_command(
        folder: Folder,
        storage: &Storage,
    ) -> Result<Self, DataDirError> {
        let dir = Self::lock(folder)?;
        for name in [ADMIN_TOKEN, ADMIN_CONFIG, CA]
            .into_iter()
            .chain(SQLITE_FILES)
        {
            dir.folder.give_to_owner(name)?;
        }
        if storage.encryption_key_file.is_none() {
            dir.folder.give_to_owner(KEY)?;
        }
        Ok(dir)
    }

    pub(crate) fn lock(folder: Folder) -> Result<Self, DataDirError> {
        let path = folder.path();
        let created = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path);
        created.map_err(DataDirError::folder(path))?;
        let lock = folder.open_private(LOCK)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { folder, lock }),
            Err(TryLockError::WouldBlock) => Err(DataDirError::Locked(path.into())),
            Err(TryLockError::Error(cause)) => Err(DataDirError::File {
                path: path.into(),
                cause,
            }),
        }
    }

    /// The folder `name` for files that last one fetch or render, without what a killed broker left
    /// there. Whoever uses it makes it.
    pub(crate) fn fresh_scratch(&self, name: &str) -> PathBuf {
        let path = self.folder.file(SCRATCH).join(name);
        if let Err(error) = fs::remove_dir_all(&path)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(%error, folder = %path.display(), "cannot clear the scratch folder");
        }
        path
    }

    /// Heartbeats are not stored, so after a crash this is the best that is known of when agents
    /// were last seen.
    pub(crate) fn last_served(&self) -> Time {
        self.lock
            .metadata()
            .and_then(|metadata| metadata.modified())
            .map(Time::from)
            .unwrap_or_default()
    }

    pub(crate) fn mark_serving(&self) {
        // If this fails, agents only seem to have been last seen earlier than they were.
        let _ = self.lock.set_modified(SystemTime::now());
    }

    pub(crate) fn open_database(
        &self,
        storage: &Storage,
        kept_events: u32,
    ) -> Result<Box<dyn Database>, DataDirError> {
        if let Some(url) = &storage.database_url {
            return Ok(Box::new(Postgres::open(url, kept_events)?));
        }
        let path = self.folder.file(STORE);
        // With a handler, which stays for good, a limit on the size of files fails the write as a
        // full disk does.
        // Without one the signal ends the process, which loses nothing that was committed.
        let _ = signal(SignalKind::from_raw(Signal::SIGXFSZ as i32));
        // SQLite gives its other files the mode of this one and, when it runs as root, the owner.
        self.folder.open_private(STORE)?;
        let sqlite = if self.folder.follows_links() {
            Sqlite::open(&path, kept_events)?
        } else {
            Sqlite::open_unfollowed(&path, kept_events)?
        };
        Ok(Box::new(sqlite))
    }

    fn open_store(&self, storage: &Storage, kept_events: u32) -> Result<Store, DataDirError> {
        let database = self.open_database(storage, kept_events)?;
        let file = self.folder.file(STORE);
        if storage.database_url.is_some() && file.exists() && database.sequence()? == 0 {
            return Err(DataDirError::SqliteLeftBehind(file));
        }
        let default_key = self.folder.file(KEY);
        if storage.encryption_key_file.is_none()
            && !default_key.exists()
            && database.sequence()? == 0
        {
            self.folder
                .replace(KEY, Cipher::generate_key().as_bytes(), PRIVATE)?;
        }
        Ok(Store::new(database, read_key(&self.folder, storage)?))
    }

    /// Opens the store and makes one change before anything else can. Of two first starts, the lock
    /// lets one make the CA.
    pub(crate) fn open(
        &self,
        storage: &Storage,
        kept_events: u32,
        change: impl FnOnce(&mut Tx) -> Result<(), DataDirError>,
    ) -> Result<(Store, Fleet), DataDirError> {
        let store = self.open_store(storage, kept_events)?;
        let stored = state::load_and_lock(&store)?;
        let mut tx = Tx::begin(&stored, Time::now(), BROKER_ACTOR);
        if stored.sequence == 0 {
            self.initialise(&mut tx)?;
        }
        record_gap(&mut tx);
        add_summaries(&mut tx, |digest| store.content(digest))?;
        store.write_facts(&split_facts(&mut tx))?;
        change(&mut tx)?;
        let (fleet, changes) = finish_tx(tx, message_text);
        store.commit(&stored, &fleet, &changes)?;
        Ok((store, fleet))
    }

    /// Gives a new store its CA, the default workspace and an admin.
    fn initialise(&self, tx: &mut Tx) -> Result<(), DataDirError> {
        let authority = tx.authority.rotated(tx.now)?;
        tx.put_authority(authority);
        let workspace =
            Name::label(DEFAULT_WORKSPACE).map_err(DataDirError::DefaultWorkspaceName)?;
        create_workspace(tx, &workspace, random()).map_err(DataDirError::DefaultWorkspace)?;
        self.replace_admin(tx)
    }

    /// The file is written before the commit, so that no crash leaves a store whose admin token
    /// nobody has.
    pub(crate) fn replace_admin(&self, tx: &mut Tx) -> Result<(), DataDirError> {
        let secret = TokenSecret::generate();
        self.folder.replace(
            ADMIN_TOKEN,
            format!("{}\n", secret.reveal_as_access()).as_bytes(),
            PRIVATE,
        )?;
        replace_admin_token(tx, &secret);
        tracing::info!(
            "the admin's token is in {}, and the command line's configuration in admin.yaml beside it",
            self.folder.file(ADMIN_TOKEN).display()
        );
        Ok(())
    }

    /// The one in the folder, if the store knows it.
    pub(crate) fn admin_token(&self, fleet: &Fleet) -> Option<TokenSecret> {
        let content = self.folder.read(ADMIN_TOKEN).ok()?;
        let text = encoding::decode(&content).ok()?;
        let secret = TokenSecret::parse_access(&text).ok();
        secret.filter(|secret| fleet.token(secret).is_some())
    }

    /// Brings ca.crt and admin.yaml up to date. If both admin.token and admin.yaml were moved out,
    /// neither comes back.
    pub(crate) fn publish(&self, fleet: &Fleet, brokers: &[Address]) -> Result<(), DataDirError> {
        let ca = fleet.authority.bundle();
        let is_current = self
            .folder
            .read(CA)
            .is_ok_and(|content| content == ca.as_bytes());
        if !is_current {
            self.folder.replace(CA, ca.as_bytes(), PUBLIC)?;
        }
        self.publish_admin_config(fleet, ca, brokers)
    }

    fn publish_admin_config(
        &self,
        fleet: &Fleet,
        ca: String,
        brokers: &[Address],
    ) -> Result<(), DataDirError> {
        let token = self
            .admin_token(fleet)
            .map(|secret| secret.reveal_as_access());
        let mut config = self.admin_config()?.unwrap_or_else(|| Config {
            current_context: ADMIN_USER.into(),
            ..Config::default()
        });
        let before = config.contexts.get(ADMIN_USER).cloned();
        let token = match (token, &before) {
            (Some(token), _) => token,
            (None, Some(context)) => context.token.clone(),
            (None, None) => return Ok(()),
        };
        let context = config.contexts.entry(ADMIN_USER.into()).or_default();
        context.token = token.trim().into();
        context.ca = ca;
        if !brokers.is_empty() {
            context.brokers = brokers.iter().map(Address::to_string).collect();
        }
        if Some(&*context) != before.as_ref() {
            let text = manifest::to_yaml(&config)?;
            self.folder
                .replace(ADMIN_CONFIG, text.as_bytes(), PRIVATE)?;
        }
        Ok(())
    }

    fn admin_config(&self) -> Result<Option<Config>, ConfigError> {
        let path = self.folder.file(ADMIN_CONFIG);
        match self.folder.read(ADMIN_CONFIG) {
            Ok(content) => Config::parse(content)
                .map(Some)
                .map_err(|problem| ConfigError::Malformed { path, problem }),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(ConfigError::Io { path, cause }),
        }
    }
}
