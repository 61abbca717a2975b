//! Who is calling, and the guards against those who cannot say. What each call needs is in
//! `server::permissions`.

mod agent;
mod caller;
mod error;
mod failed_tokens;
mod pre_auth;

pub(crate) use agent::{Expiry, check_agent, check_fallback, check_returning_agent};
pub(crate) use caller::Caller;
pub(crate) use error::AuthError;
pub(crate) use failed_tokens::FailedTokens;
pub(crate) use pre_auth::{Permit, PreAuthLimiter, Remote};
