//! The broker's folder: its lock, its store, its key, and the files that the admin starts from.

pub(crate) mod folder;
pub(crate) mod symlinks;

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::Path,
    time::SystemTime,
};

use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use towline_common::{
    model::{
        clock::Time,
        crypto::random,
        manifest,
        names::{DEFAULT_WORKSPACE, Name},
        token::TokenSecret,
    },
    runtime::{
        config::{Config, ConfigError},
        files::{PRIVATE, PUBLIC},
        net::Address,
    },
};

use crate::{
    StartError,
    data_dir::folder::Folder,
    fleet::{
        Fleet, Tx, migration, rewinds,
        tokens::{self, ADMIN_USER},
        workspaces,
    },
    options::Storage,
    state,
    store::{Cipher, Database, Hold, KeyError, Postgres, Sqlite, Store},
};

pub(crate) const ADMIN_CONFIG: &str = "admin.yaml";
const ADMIN_TOKEN: &str = "admin.token";
const STORE: &str = "towline.db";
const KEY: &str = "encryption.key";
const LOCK: &str = "lock";
const CA: &str = "ca.crt";
const SQLITE_FILES: [&str; 4] = [
    STORE,
    "towline.db-wal",
    "towline.db-shm",
    "towline.db-journal",
];
/// The actor of what is done by holding the store.
const BROKER_ACTOR: &str = "towline-broker";

pub(crate) struct DataDir {
    folder: Folder,
    /// Held for as long as the broker runs. Its modification time says when that last was.
    lock: File,
}

pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> StartError {
    move |cause| StartError::File {
        path: path.into(),
        cause,
    }
}

pub(crate) fn read_key(folder: &Folder, storage: &Storage) -> Result<Cipher, StartError> {
    let path = storage
        .encryption_key_file
        .clone()
        .unwrap_or_else(|| folder.file(KEY));
    let content = match &storage.encryption_key_file {
        Some(given) => fs::read(given),
        None if path.exists() => folder.read(KEY),
        None => return Err(StartError::KeyMissing(path)),
    };
    Cipher::from_key_file(&content.map_err(at(&path))?).map_err(|cause| match cause {
        KeyError::Malformed => StartError::Key { path, cause },
        KeyError::Convertible(_) => StartError::KeyToConvert { path, cause },
    })
}

impl DataDir {
    /// It creates nothing, if there is no store.
    pub(crate) fn lock_existing(storage: &Storage) -> Result<Self, StartError> {
        if storage.database_url.is_none() && !storage.dir().join(STORE).exists() {
            return Err(StartError::NoStore(storage.dir().display().to_string()));
        }
        let dir = Self::lock_for_command(Folder::visit(storage.dir())?, storage)?;
        if storage.database_url.is_some() && dir.open_database(storage, u32::MAX)?.sequence()? == 0
        {
            return Err(StartError::NoStore("the database".into()));
        }
        Ok(dir)
    }

    /// Also mends what root left in the folder before, and meets any link there before anything is changed.
    pub(crate) fn lock_for_command(folder: Folder, storage: &Storage) -> Result<Self, StartError> {
        let dir = Self::lock(folder)?;
        let key = storage.encryption_key_file.is_none().then_some(KEY);
        for name in [ADMIN_TOKEN, ADMIN_CONFIG, CA]
            .into_iter()
            .chain(SQLITE_FILES)
            .chain(key)
        {
            dir.folder.hand_over(name)?;
        }
        Ok(dir)
    }

    pub(crate) fn lock(folder: Folder) -> Result<Self, StartError> {
        let path = folder.path();
        let created = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path);
        created.map_err(|cause| StartError::Folder {
            path: path.into(),
            cause,
        })?;
        let lock = folder.open_private(LOCK)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { folder, lock }),
            Err(TryLockError::WouldBlock) => Err(StartError::Locked(path.into())),
            Err(TryLockError::Error(cause)) => Err(at(path)(cause)),
        }
    }

    /// Heartbeats are not stored, so after a crash this is the best that is known of when agents were last seen.
    pub(crate) fn last_served(&self) -> Time {
        self.lock
            .metadata()
            .and_then(|metadata| metadata.modified())
            .map(Time::from)
            .unwrap_or_default()
    }

    pub(crate) fn mark_serving(&self) {
        drop(self.lock.set_modified(SystemTime::now()));
    }

    pub(crate) fn open_database(
        &self,
        storage: &Storage,
        kept_events: u32,
    ) -> Result<Box<dyn Database>, StartError> {
        if let Some(url) = &storage.database_url {
            return Ok(Box::new(Postgres::open(url, kept_events)?));
        }
        let path = self.folder.file(STORE);
        // With a handler, which stays for good, a limit on the size of files fails the write as a full disk does.
        drop(signal(SignalKind::from_raw(Signal::SIGXFSZ as i32)));
        // SQLite gives its other files the mode of this one and, when it runs as root, the owner.
        self.folder.open_private(STORE)?;
        let open = if self.folder.follows_links() {
            Sqlite::open
        } else {
            Sqlite::open_unfollowed
        };
        Ok(Box::new(open(&path, kept_events)?))
    }

    fn open_store(&self, storage: &Storage, kept_events: u32) -> Result<Store, StartError> {
        let database = self.open_database(storage, kept_events)?;
        let file = self.folder.file(STORE);
        if storage.database_url.is_some() && file.exists() && database.sequence()? == 0 {
            return Err(StartError::LeftBehind(file));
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

    /// Opens the store and makes one change before anything else can. Of two first starts, the lock lets one make the CA.
    pub(crate) fn open(
        &self,
        storage: &Storage,
        kept_events: u32,
        change: impl FnOnce(&mut Tx) -> Result<(), StartError>,
    ) -> Result<(Store, Fleet), StartError> {
        let store = self.open_store(storage, kept_events)?;
        let stored = store.load()?;
        let stored =
            state::catch_up(&store, &stored, Hold::Lock)?.map_or(stored, |(newer, _)| newer);
        let mut tx = Tx::begin(&stored, Time::now(), BROKER_ACTOR);
        if stored.sequence == 0 {
            tx.put_authority(stored.authority.rotated(tx.now)?);
            let workspace = Name::label(DEFAULT_WORKSPACE).map_err(StartError::internal)?;
            workspaces::create(&mut tx, &workspace, random()).map_err(StartError::internal)?;
            self.replace_admin(&mut tx)?;
        }
        rewinds::record_gap(&mut tx);
        migration::add_outlines(&mut tx, |digest| store.content(digest))?;
        change(&mut tx)?;
        let (fleet, changes) = tx.finish();
        store.commit(&stored, &fleet, &changes)?;
        Ok((store, fleet))
    }

    /// The file is written before the commit, so that no crash leaves a store whose admin token nobody has.
    pub(crate) fn replace_admin(&self, tx: &mut Tx) -> Result<(), StartError> {
        let secret = TokenSecret::generate();
        self.folder.replace(
            ADMIN_TOKEN,
            format!("{}\n", secret.reveal_as_access()).as_bytes(),
            PRIVATE,
        )?;
        tokens::replace_admin(tx, &secret);
        tracing::info!(
            "the admin's token is in {}, and the command line's configuration in admin.yaml beside it",
            self.folder.file(ADMIN_TOKEN).display()
        );
        Ok(())
    }

    /// The one in the folder, if the store knows it.
    pub(crate) fn admin_token(&self, fleet: &Fleet) -> Option<TokenSecret> {
        let text = String::from_utf8(self.folder.read(ADMIN_TOKEN).ok()?).ok()?;
        TokenSecret::parse_access(&text)
            .ok()
            .filter(|secret| fleet.token(secret).is_some())
    }

    /// Brings ca.crt and admin.yaml up to date. If both admin.token and admin.yaml were moved out, neither comes back.
    pub(crate) fn publish(&self, fleet: &Fleet, brokers: &[Address]) -> Result<(), StartError> {
        let ca = fleet.authority.bundle();
        if self.folder.read(CA).ok().as_deref() != Some(ca.as_bytes()) {
            self.folder.replace(CA, ca.as_bytes(), PUBLIC)?;
        }
        let token = self
            .admin_token(fleet)
            .map(|secret| secret.reveal_as_access());
        let mut config = self.admin_config()?.unwrap_or_else(|| Config {
            current_context: ADMIN_USER.into(),
            ..Config::default()
        });
        let before = config.contexts.get(ADMIN_USER).cloned();
        let Some(token) = token.or(before.as_ref().map(|context| context.token.clone())) else {
            return Ok(());
        };
        let context = config.contexts.entry(ADMIN_USER.into()).or_default();
        (context.token, context.ca) = (token.trim().into(), ca);
        if !brokers.is_empty() {
            context.brokers = brokers.iter().map(Address::to_string).collect();
        }
        if Some(&*context) != before.as_ref() {
            let text = manifest::to_yaml(&config).map_err(StartError::internal)?;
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
