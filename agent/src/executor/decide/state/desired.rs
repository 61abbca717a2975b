//! The broker's last word on one Work: its directive and its bundle. Both are saved.

use std::sync::Arc;

use towline_common::model::{
    bundle::{Digest, PackedBundle},
    names::{Account, NameError},
};
use towline_proto::v1::Directive;

use crate::{
    deadline::Deadline,
    executor::decide::plan::{ApplyPlan, PlanError},
};

/// A bundle, as it came and as a plan.
pub(crate) struct Content {
    pub(crate) packed: PackedBundle,
    /// The error says why this agent cannot run it.
    pub(crate) plan: Result<Arc<ApplyPlan>, Arc<PlanError>>,
}

impl Content {
    pub(crate) fn open(packed: PackedBundle) -> Arc<Self> {
        let plan = packed
            .unpack()
            .map_err(PlanError::from)
            .and_then(ApplyPlan::new)
            .map(Arc::new)
            .map_err(Arc::new);
        Arc::new(Self { packed, plan })
    }

    pub(crate) fn digest(&self) -> Digest {
        self.packed.digest
    }
}

/// A directive with its bundle. A tombstone has none, unless it is in dispute.
pub(crate) struct Desired {
    pub(crate) directive: Directive,
    pub(crate) content: Option<Arc<Content>>,
    /// In the place of the directive's `start_within`.
    pub(crate) start_by: Option<Deadline>,
    /// The agent's identity when this came. Under a later one, the broker must say it again for it
    /// to hold.
    pub(crate) identity: String,
}

impl Desired {
    /// The broker does not know this Work, and nobody has said yet whether it is to go or to be
    /// taken back.
    pub(crate) fn is_disputed(&self) -> bool {
        self.directive.suspend
            && self
                .directive
                .tombstone
                .as_ref()
                .is_some_and(|tombstone| tombstone.as_held)
    }
}

/// The account that a directive is carried out as: its share's, or else its Work's. None is the
/// agent's own.
pub(crate) fn account(
    directive: &Directive,
    plan: Option<&ApplyPlan>,
) -> Result<Option<Account>, NameError> {
    let last_set = directive
        .tombstone
        .as_ref()
        .map_or("", |tombstone| &tombstone.service_account);
    let named = if directive.run_as.is_empty() {
        last_set
    } else {
        &directive.run_as
    };
    Ok(Account::optional(named)?.or_else(|| plan?.account.clone()))
}
