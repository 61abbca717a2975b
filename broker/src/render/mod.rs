//! Turns a revision's content into one cluster's. Nothing here does I/O.
//!
//! [`inspect()`] checks a Work when it is applied, and says what it takes from a cluster. A
//! [`Recipe`] holds one cluster's answers, and renders the Work with them.

pub(crate) mod chart;
mod chart_values;
mod demand;
mod division;
mod edit;
mod edit_error;
mod images;
mod inspect;
mod marks;
mod object;
mod recipe;
mod redact;
mod required;
mod strategic;
mod substitute;
#[cfg(test)]
mod tests;
mod variables;
mod workloads;

pub(crate) use chart_values::{ChartValues, StandIn};
pub(crate) use demand::{Demand, Workload};
pub(crate) use division::{Portion, Portions};
pub(crate) use inspect::inspect;
pub(crate) use object::{ManifestError, object_ids, read_object, replica_totals};
pub(crate) use recipe::{PlainObjects, Recipe, RenderError};
pub(crate) use redact::{redact, render_redacted};
pub(crate) use required::{is_var_or_secret, required_by_content, required_by_override};
pub(crate) use substitute::fill;
pub(crate) use variables::in_workspace;
pub(crate) use workloads::{Autoscaler, divides_by_workload};
