//! The broker's brake: a sweeping change goes through only when the user says so.

use towline_common::runtime::refusal::Refusal;

use crate::{
    error::{Error, Result},
    terminal,
};

/// Runs `attempt`, whose argument is the request's `confirm`, and runs it again if the user agrees
/// at a prompt.
pub(super) async fn with_confirmation<R>(
    yes: bool,
    attempt: impl AsyncFn(bool) -> Result<R>,
) -> Result<R> {
    match attempt(yes).await {
        Err(Error::Broker(status)) if Refusal::of(&status) == Some(Refusal::NeedsConfirmation) => {
            if !terminal::can_prompt() {
                return Err(Error::Failed(format!(
                    "{}\nNothing was changed. To go ahead, add --yes.",
                    status.message()
                )));
            }
            terminal::note(status.message());
            if terminal::confirm("Go ahead?").await {
                attempt(true).await
            } else {
                Err(Error::failed("nothing was changed"))
            }
        }
        outcome => outcome,
    }
}
