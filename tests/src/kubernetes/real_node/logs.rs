//! The logs of every container that a real node has run, also after the kubelet has removed them.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Seek},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::sandbox::background;

/// The kubelet takes seconds to remove even the shortest-lived container.
const SCAN_INTERVAL: Duration = Duration::from_millis(100);

/// One run of one container.
pub(super) struct Log {
    /// `NAMESPACE_POD_UID/CONTAINER/RUN.log`
    pub(super) name: String,
    pub(super) text: String,
}

pub(super) struct Logs {
    files: Arc<OpenFiles>,
    _scanning: AbortOnDropHandle<()>,
}

/// An open file stays readable when it is removed.
struct OpenFiles {
    root: PathBuf,
    by_name: Mutex<BTreeMap<String, File>>,
}

impl Logs {
    pub(super) fn follow(root: PathBuf) -> Self {
        let files = Arc::new(OpenFiles {
            root,
            by_name: Mutex::default(),
        });
        let scanned = files.clone();
        let scanning = background().spawn(async move {
            loop {
                scanned.scan();
                tokio::time::sleep(SCAN_INTERVAL).await;
            }
        });
        Self {
            files,
            _scanning: AbortOnDropHandle::new(scanning),
        }
    }

    pub(super) fn read(&self) -> io::Result<Vec<Log>> {
        self.files.scan();
        let mut logs = Vec::new();
        for (name, file) in self.files.by_name.lock().iter_mut() {
            let mut bytes = Vec::new();
            file.rewind()?;
            file.read_to_end(&mut bytes)?;
            logs.push(Log {
                name: name.clone(),
                text: String::from_utf8_lossy(&bytes).into_owned(),
            });
        }
        Ok(logs)
    }
}

impl OpenFiles {
    fn scan(&self) {
        let mut by_name = self.by_name.lock();
        for path in entries(&self.root)
            .flat_map(|pod| entries(&pod))
            .flat_map(|container| entries(&container))
        {
            let name = path
                .strip_prefix(&self.root)
                .unwrap_or(&path)
                .display()
                .to_string();
            if !by_name.contains_key(&name)
                && let Ok(file) = File::open(&path)
            {
                by_name.insert(name, file);
            }
        }
    }
}

/// Nothing, for a folder that the kubelet has not yet made or has just removed.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}
