//! Seeded random histories, checked against models of what clusters were told.

mod objects;
mod rollouts;
