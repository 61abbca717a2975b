//! What the brake has against a change.

use std::fmt;

use towline_common::model::{
    names::Name,
    text::{count, list_some},
};

use crate::{fleet::records::AssignmentKey, render::in_workspace};

/// One way in which a change would destroy much.
#[derive(Debug, PartialEq)]
pub(crate) enum Objection {
    /// The Work would have no manifests. `objects` is None if it is new.
    Empties {
        work: Name,
        objects: Option<u32>,
    },
    /// The Work would leave over half of the clusters that it `had`, with those that `earlier`
    /// edits took.
    Evacuates {
        work: Name,
        lost: Vec<Name>,
        earlier: usize,
        had: usize,
    },
    Prunes {
        at: AssignmentKey,
        pruned: usize,
        objects: u32,
        cause: PruneCause,
    },
    /// A variable would go that is part of the names of `named` objects.
    UnsetsVariable {
        at: AssignmentKey,
        named: usize,
    },
    /// A var or a secret would go that the Work uses on `clusters` without a default. `variable` is
    /// as a revision lists it.
    RemovesValue {
        work: Name,
        variable: String,
        clusters: Vec<Name>,
    },
    PrunesAfterRestore {
        pruned: Vec<Name>,
    },
    /// The folder of `source` could not be read, and may hold the documents of the `pruned`.
    MayHaveMoved {
        pruned: Vec<Name>,
        source: Name,
    },
    /// The chart of the new `work` could not be tried, and may want objects of the `pruned` one.
    UnknownSuccessor {
        pruned: Name,
        work: Name,
    },
    HasDependents {
        work: Name,
        dependents: Vec<Name>,
    },
    /// An apply would delete most of the Works that `owner` `had`.
    PrunesWorks {
        owner: String,
        pruned: Vec<Name>,
        had: usize,
    },
    TakesOver {
        work: Name,
        owner: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum PruneCause {
    Revision,
    Variables,
    ChartOutput,
}

/// One confirmation lifts every objection, so a refusal tells of them all.
#[derive(Debug, PartialEq)]
pub(crate) struct Objections {
    pub(crate) listed: Vec<Objection>,
    pub(crate) unlisted: usize,
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empties {
                work,
                objects: None,
            } => write!(f, "there are no manifests, so work {work:?} would be empty"),
            Self::Empties {
                work,
                objects: Some(objects),
            } => {
                let objects = count(*objects, "object");
                write!(
                    f,
                    "there are no manifests, so this would empty work {work:?} and prune its {objects}"
                )
            }
            Self::Evacuates {
                work,
                lost,
                earlier,
                had,
            } => {
                write!(
                    f,
                    "this would take work {work:?} off {} of its {} ({})",
                    lost.len(),
                    count(*had, "cluster"),
                    list_some(lost)
                )?;
                if *earlier > 0 {
                    write!(
                        f,
                        ", and other edits have taken it off {earlier} in the last ten minutes"
                    )?;
                }
                Ok(())
            }
            Self::Prunes {
                at,
                pruned,
                objects,
                cause,
            } => {
                let objects = count(*objects, "object");
                let cause = match cause {
                    PruneCause::Revision => {
                        "as the new revision lacks them or names them otherwise"
                    }
                    PruneCause::Variables => "as it changes their names or namespaces",
                    PruneCause::ChartOutput => "as the chart no longer renders them",
                };
                write!(
                    f,
                    "this would prune {pruned} of the {objects} of work {:?} on cluster {}, {cause}",
                    at.work, at.cluster.name
                )
            }
            Self::UnsetsVariable { at, named } => write!(
                f,
                "this would take away a value that names objects of work {:?} on cluster {}, \
                 and another value would then prune up to {named} unasked",
                at.work, at.cluster.name
            ),
            Self::RemovesValue {
                work,
                variable,
                clusters,
            } => {
                let scope = match in_workspace(variable) {
                    Some(_) => "",
                    None => "cluster.",
                };
                write!(
                    f,
                    "this would remove ${{{scope}{variable}}}, which work {work:?} needs \
                     on {} ({})",
                    count(clusters.len(), "cluster"),
                    list_some(clusters)
                )
            }
            Self::PrunesAfterRestore { pruned } => write!(
                f,
                "this is the Source's first sync since the store was restored, and it would delete {}",
                list_some(pruned)
            ),
            Self::MayHaveMoved { pruned, source } => write!(
                f,
                "this would delete {}, which may have moved to the folder of source {source:?}, \
                 and that folder has a mistake",
                list_some(pruned)
            ),
            Self::UnknownSuccessor { pruned, work } => write!(
                f,
                "this would delete the objects of work {pruned:?}, and the chart of the new work {work:?}, \
                 which may want some of them, could not be rendered for every cluster"
            ),
            Self::HasDependents { work, dependents } => write!(
                f,
                "other Works depend on work {work:?}: {}; delete those first",
                list_some(dependents)
            ),
            Self::PrunesWorks { owner, pruned, had } => write!(
                f,
                "this would delete {} of the {} of {owner} ({}), as the input lacks them",
                pruned.len(),
                count(*had, "Work"),
                list_some(pruned)
            ),
            Self::TakesOver { work, owner } => {
                write!(f, "this would take work {work:?} from its owner {owner:?}")
            }
        }
    }
}

impl fmt::Display for Objections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<_> = self.listed.iter().map(Objection::to_string).collect();
        if self.unlisted > 0 {
            parts.push(format!("and {} more like these", self.unlisted));
        }
        f.write_str(&parts.join("; "))
    }
}
