//! Helpers that more than one folder of tests uses. What the demo or the benchmark could use too is
//! in the rig.

pub(crate) mod agent;
pub(crate) mod barriers;
pub(crate) mod clusters;
pub(crate) mod estate;
pub(crate) mod member;
pub(crate) mod output;
pub(crate) mod rights;
pub(crate) mod shop;
pub(crate) mod site;
pub(crate) mod store;
pub(crate) mod works;
