//! What keeps the cost of a large fleet in line with it: what stays out of commits, what is sent as
//! a delta, and what waits for no lock.

mod deltas;
mod observed;
mod sharing;
