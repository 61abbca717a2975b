//! The broker's folder: its lock, its store, its key, and the files that the admin starts from.

use std::{
    fs::{self, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use towline_common::{
    clock::Time,
    config::Config,
    crypto::random,
    files::{self, PRIVATE, PUBLIC},
    names::{DEFAULT_WORKSPACE, Name},
    net::Address,
    token::TokenSecret,
};

use crate::{
    StartError,
    fleet::{
        Fleet, Tx, migration, rewinds,
        tokens::{self, ADMIN_USER},
        workspaces,
    },
    ledger,
    options::Storage,
    store::{Cipher, Database, Hold, KeyError, Postgres, Sqlite, Store},
};

pub(crate) const ADMIN_CONFIG: &str = "admin.yaml";
const ADMIN_TOKEN: &str = "admin.token";
const STORE: &str = "towline.db";
const KEY: &str = "encryption.key";
/// The actor of what is done by holding the store.
const STORE_HOLDER: &str = "towline-broker";

pub(crate) struct DataDir {
    path: PathBuf,
    /// Held for as long as the broker runs. Its modification time says when that last was.
    lock: File,
}

pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> StartError {
    move |cause| StartError::File { path: path.into(), cause }
}

fn open_private(path: &Path) -> Result<File, StartError> {
    OpenOptions::new().create(true).append(true).mode(PRIVATE).open(path).map_err(at(path))
}

pub(crate) fn read_key(storage: &Storage) -> Result<Cipher, StartError> {
    let path = match (&storage.encryption_key_file, storage.dir().join(KEY)) {
        (Some(given), _) => given.clone(),
        (None, default) if default.exists() => default,
        (None, default) => return Err(StartError::KeyMissing(default)),
    };
    Cipher::from_key_file(&fs::read(&path).map_err(at(&path))?).map_err(|cause| match cause {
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
        let dir = Self::lock(storage.dir())?;
        if storage.database_url.is_some() && dir.open_database(storage, u32::MAX)?.sequence()? == 0 {
            return Err(StartError::NoStore("the database".into()));
        }
        Ok(dir)
    }

    pub(crate) fn lock(path: &Path) -> Result<Self, StartError> {
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
        created.map_err(|cause| StartError::Folder { path: path.into(), cause })?;
        let lock = open_private(&path.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), lock }),
            Err(TryLockError::WouldBlock) => Err(StartError::Locked(path.into())),
            Err(TryLockError::Error(cause)) => Err(at(path)(cause)),
        }
    }

    /// Heartbeats are not stored, so after a crash this is the best that is known of when agents were last seen.
    pub(crate) fn last_served(&self) -> Time {
        self.lock.metadata().and_then(|metadata| metadata.modified()).map(Time::from).unwrap_or_default()
    }

    pub(crate) fn mark_serving(&self) {
        drop(self.lock.set_modified(SystemTime::now()));
    }

    pub(crate) fn open_database(&self, storage: &Storage, kept_events: u32) -> Result<Box<dyn Database>, StartError> {
        if let Some(url) = &storage.database_url {
            return Ok(Box::new(Postgres::open(url, kept_events)?));
        }
        let path = self.path.join(STORE);
        // With a handler, which stays for good, a limit on the size of files fails the write as a full disk does.
        drop(signal(SignalKind::from_raw(Signal::SIGXFSZ as i32)));
        // SQLite gives its other files the mode of this one.
        open_private(&path)?;
        Ok(Box::new(Sqlite::open(&path, kept_events)?))
    }

    fn open_store(&self, storage: &Storage, kept_events: u32) -> Result<Store, StartError> {
        let database = self.open_database(storage, kept_events)?;
        let file = self.path.join(STORE);
        if storage.database_url.is_some() && file.exists() && database.sequence()? == 0 {
            return Err(StartError::LeftBehind(file));
        }
        let default_key = self.path.join(KEY);
        if storage.encryption_key_file.is_none() && !default_key.exists() && database.sequence()? == 0 {
            files::replace(&default_key, Cipher::generate_key().as_bytes(), PRIVATE).map_err(at(&default_key))?;
        }
        Ok(Store::new(database, read_key(storage)?))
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
        let stored = ledger::catch_up(&store, &stored, Hold::Lock)?.map_or(stored, |(newer, _)| newer);
        let mut tx = Tx::begin(&stored, Time::now(), STORE_HOLDER);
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
        let (secret, path) = (TokenSecret::generate(), self.path.join(ADMIN_TOKEN));
        files::replace(&path, format!("{}\n", secret.reveal_as_access()).as_bytes(), PRIVATE).map_err(at(&path))?;
        tokens::replace_admin(tx, &secret);
        tracing::info!(
            "the admin's token is in {}, and the command line's configuration in admin.yaml beside it",
            path.display()
        );
        Ok(())
    }

    /// The one in the folder, if the store knows it.
    pub(crate) fn admin_token(&self, fleet: &Fleet) -> Option<TokenSecret> {
        let text = fs::read_to_string(self.path.join(ADMIN_TOKEN)).ok()?;
        TokenSecret::parse_access(&text).ok().filter(|secret| fleet.token(secret).is_some())
    }

    /// Brings ca.crt and admin.yaml up to date. If both admin.token and admin.yaml were moved out, neither comes back.
    pub(crate) fn publish(&self, fleet: &Fleet, brokers: &[Address]) -> Result<(), StartError> {
        let (ca_path, ca) = (self.path.join("ca.crt"), fleet.authority.bundle());
        if fs::read_to_string(&ca_path).ok().as_ref() != Some(&ca) {
            files::replace(&ca_path, ca.as_bytes(), PUBLIC).map_err(at(&ca_path))?;
        }
        let path = self.path.join(ADMIN_CONFIG);
        let token = self.admin_token(fleet).map(|secret| secret.reveal_as_access());
        let mut config =
            Config::load(&path)?.unwrap_or_else(|| Config { current_context: ADMIN_USER.into(), ..Config::default() });
        let before = config.contexts.get(ADMIN_USER).cloned();
        let Some(token) = token.or(before.as_ref().map(|context| context.token.clone())) else { return Ok(()) };
        let context = config.contexts.entry(ADMIN_USER.into()).or_default();
        (context.token, context.ca) = (token.trim().into(), ca);
        if !brokers.is_empty() {
            context.brokers = brokers.iter().map(Address::to_string).collect();
        }
        if Some(&*context) != before.as_ref() {
            config.save(&path)?;
        }
        Ok(())
    }
}
