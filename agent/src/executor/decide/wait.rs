//! Why an object that has left its Work is not removed yet.

use towline_common::states::ObjectState;

use super::finding::Finding;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Wait {
    Suspended,
    NewRevision,
    Broker,
    Heir,
    Saving,
    /// For a request, a list or discovery that is under way.
    Answer,
    LaterTurns,
}

impl Wait {
    pub(crate) fn finding(self) -> Finding {
        let (reason, message) = match self {
            Self::Suspended => ("Suspended", "the Work is suspended"),
            Self::NewRevision => ("WaitingToPrune", "it is removed once all of the new revision has been applied"),
            Self::Broker => ("WaitingForBroker", "nothing is deleted until the broker has been heard from"),
            Self::Heir => ("WaitingForBroker", "a Work that may take this object over is still being received"),
            Self::Saving => ("Saving", "the agent must first save this revision in its namespace"),
            Self::Answer => ("Pruning", "it is being removed"),
            Self::LaterTurns => ("WaitingToPrune", "it is removed after the objects that were applied later"),
        };
        Finding::new(ObjectState::Pending, reason, message)
    }
}
