//! Places the Works whose clusters depend on room, on health or on load.
//!
//! [`plan`] is pure, and runs away from the writer. It says what it must know of clusters, is run
//! again with that, and ends with a [`Plan`], which [`carry_out`] checks and stores.
//!
//! | Module      | Job                                                             |
//! |-------------|-----------------------------------------------------------------|
//! | `apportion` | Shares a number out among bidders                               |
//! | `knowledge` | What has been found out about clusters, and what is still to be |
//! | `situation` | The Work, and its clusters in the order in which they are tried |
//! | `sketch`    | A plan in the making                                            |
//! | `questions` | What a cluster is asked                                         |
//! | `timers`    | Timers that are stored as they run                              |
//! | `displaced` | The clusters that have lost some of the Work                    |
//! | `troubles`  | The clusters that are to lose it                                |
//! | `pick`      | Takes some clusters, evenly over a label's values               |
//! | `shortfall` | Says what is missing, and why                                   |
//! | `copies`    | Places whole copies                                             |
//! | `bounds`    | Shares out an autoscaler's bounds                               |
//! | `replicas`  | Divides replicas                                                |
//! | `ledger`    | The room that plans have taken since a cluster was asked        |
//! | `commit`    | Checks a plan, and stores it                                    |
//! | `shares`    | Shows each cluster's share and room                             |

mod apportion;
mod bounds;
mod commit;
mod copies;
mod displaced;
mod knowledge;
mod ledger;
mod pick;
mod questions;
mod replicas;
mod shares;
mod shortfall;
mod situation;
mod sketch;
mod timers;
mod troubles;

pub(crate) use commit::{Stale, carry_out, check_rebalance};
pub(crate) use knowledge::{Estimate, Knowledge, Needs, NoEstimate};
pub(crate) use ledger::Ledger;
pub(crate) use questions::{asked_workloads, question, reserved_groups};
pub(crate) use shares::{cluster_share, shown_clusters};
pub(crate) use situation::{Scope, Situation};
pub(crate) use sketch::Plan;

/// The same situation and knowledge give the same plan.
pub(crate) fn plan(situation: &Situation<'_>, knowledge: &Knowledge) -> Result<Plan, Needs> {
    let mut sketch = sketch::Sketch::of(situation);
    let moves = troubles::follow(situation, knowledge, &mut sketch)?;
    if situation.work.divides_replicas() {
        replicas::divide(situation, knowledge, &mut sketch, &moves)?;
    } else {
        copies::place(situation, knowledge, &mut sketch, &moves)?;
    }
    Ok(sketch.finish(situation))
}
