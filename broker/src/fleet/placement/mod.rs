//! Decides which clusters run which Works. It goes in four steps:
//!
//! 1. `filter` rules clusters out, one at a time. A new placement rule goes there.
//! 2. `choose` takes `count` of those that are left, in the order that `spread` gives.
//! 3. `divide` shares the replicas out among them.
//! 4. `place` makes the assignments match.
//!
//! `edits` does only as much of that as a change of clusters needs, with `redivide` for step 3.
//! `failover` replaces clusters that stay silent, and `explain` tells users why a cluster was not
//! chosen. Of a Work that `fleet::schedule` places, only step 1 is done here, by `scheduled`.

pub(crate) mod assign;
pub(crate) mod choose;
pub(crate) mod divide;
pub(crate) mod edits;
pub(crate) mod explain;
pub(crate) mod failover;
pub(crate) mod filter;
pub(crate) mod place;
mod redivide;
pub(crate) mod scheduled;
pub(crate) mod spread;
