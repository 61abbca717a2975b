//! Adds and deletes notifiers, and records how far each has got.

use crate::fleet::model::tx::Tx;

pub(crate) fn count_backlogs(_: &mut Tx) {}
