//! Seeded random histories, checked against models of what clusters were told.

mod holds;
mod objects;
mod rollouts;
