//! What can save an object from a deletion that its policy allows. It is asked of the very version
//! that would go.

use towline_common::model::spec::marks::{DeletionCause, KeepMark};

use crate::executor::decide::object::live::Live;

#[derive(Clone, Copy)]
pub(crate) struct Safeguards {
    /// The mark that its manifest had, unless a rule outranks it.
    pub(crate) mark: Option<KeepMark>,
    /// None if a rule outranks the marks of the live object.
    pub(crate) cause: Option<DeletionCause>,
    /// It is released if a later revision than this took it over.
    pub(crate) last_lasting_revision: Option<u32>,
}

impl Safeguards {
    /// Why the object stays, if it does.
    pub(crate) fn reason_to_keep(self, live: Option<&Live>) -> Option<&'static str> {
        if let Some(mark) = self
            .mark
            .or_else(|| KeepMark::on(&live?.value(), self.cause?))
        {
            return Some(mark.reason());
        }
        self.is_provisionally_adopted(live?)
            .then_some("it was there before the revision that took it over, which did not last")
    }

    pub(crate) fn is_provisionally_adopted(self, live: &Live) -> bool {
        live.stamp
            .as_ref()
            .zip(self.last_lasting_revision)
            .is_some_and(|(stamp, last_lasting_revision)| stamp.taken > last_lasting_revision)
    }
}
