//! All that the broker knows, and every decision that it makes. Nothing here does I/O or reads a
//! clock.
//!
//! A [`Fleet`] is a persistent value: cloning it is cheap, and a clone never changes. A decision is
//! a free function over a [`Tx`], which the writer commits whole or drops.
//!
//! The modules are layers, and each imports only those listed before it:
//!
//! | Module       | Job                                                                         |
//! |--------------|-----------------------------------------------------------------------------|
//! | `records`    | The stored types                                                            |
//! | `model`      | `Fleet`, `Tx`, their indexes, events and errors                             |
//! | `notifier`   | Notifiers, and how far each has got                                         |
//! | `hold`       | The freezes, pins and closed windows that keep a change from a cluster      |
//! | `assignment` | One Work on one cluster: its content, directive, tombstone and status       |
//! | `rollout`    | When each cluster gets a new revision                                       |
//! | `status`     | The states of Works and clusters                                            |
//! | `placement`  | Which clusters get a Work. A new rule goes in `placement/filter.rs`         |
//! | `retention`  | Keeping a copy running until its replacement is there                       |
//! | `due`        | Running whatever a transaction, or the passing of time, has made due        |
//! | `brake`      | Holding back a destructive change until it is confirmed                     |
//! | `work`       | Applying and deleting Works                                                 |
//! | `schedule`   | Placing by capacity, and moving what is in trouble                          |
//! | `freeze`     | Setting and lifting freezes                                                 |
//! | `pin`        | Pinning a Work on a cluster to a revision                                   |
//! | `cluster`    | Editing, sharing and deleting clusters                                      |
//! | `source`     | Sources, their syncs, and the credentials that they fetch with              |
//! | `folder`     | Applying Works, clusters and Sources together; owners, and pruning Works    |
//! | `auth`       | Workspaces, tokens, joining, and agents' identities                         |
//! | `recovery`   | What agents hold that a restored store has lost                             |
//! | `session`    | What agents say, and the brokers that they say it to                        |

pub(crate) mod assignment;
pub(crate) mod auth;
pub(crate) mod brake;
pub(crate) mod cluster;
pub(crate) mod due;
pub(crate) mod folder;
pub(crate) mod freeze;
pub(crate) mod hold;
pub(crate) mod model;
pub(crate) mod notifier;
pub(crate) mod pin;
pub(crate) mod placement;
pub(crate) mod records;
pub(crate) mod recovery;
pub(crate) mod retention;
pub(crate) mod rollout;
pub(crate) mod schedule;
pub(crate) mod session;
pub(crate) mod source;
pub(crate) mod status;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod work;

pub(crate) use model::{
    changes::{Changes, RecordKey, Subject},
    fleet::{Fleet, within},
    replay::{Commit, Record},
    tx::Tx,
};
