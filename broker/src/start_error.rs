//! Why the broker cannot start or go on.

use std::{io, net::SocketAddr};

use crate::{data_dir::DataDirError, pki, store};

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error("cannot listen on {address}: {cause}; --listen chooses another address")]
    Listen {
        address: SocketAddr,
        cause: io::Error,
    },
    #[error(transparent)]
    Store(#[from] store::StoreError),
    #[error(transparent)]
    Pki(#[from] pki::PkiError),
    #[error("the store's writer has stopped")]
    WriterStopped,
    #[error(transparent)]
    Thread(io::Error),
    #[error(transparent)]
    Reflection(#[from] tonic_reflection::server::Error),
}
