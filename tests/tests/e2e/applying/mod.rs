//! How objects get onto a member and stay there: order, ownership, policies, and sharing with other
//! controllers.

mod adoption;
mod gates;
mod immutable;
mod isolation;
mod large;
mod order;
mod policies;
mod rollback;
mod support;
mod webhook;
mod yielding;
