//! Says in a few lines which clusters a wait is for, and why.

use towline_common::model::text::clip;
use towline_proto::v1;

use crate::view::{assignments, bounds::Extent, holds};

const MAX_LINE_CHARS: usize = 600;
const CLUSTERS_SHOWN: usize = 8;

/// `page` has assignments that are not Healthy, and `own_holds` are those of their Work.
pub(super) fn lines(page: v1::ListAssignmentsResponse, own_holds: &[v1::Hold]) -> Vec<String> {
    let is_whole = page.next_page_token.is_empty();
    let mut unhealthy = page.assignments;
    // Names are counted only where the count is true.
    let mut lines = if is_whole {
        holds::lines(holds::on_assignments(&unhealthy), Extent::Screen)
    } else {
        Vec::new()
    };
    if lines.is_empty() {
        lines.extend(
            own_holds
                .iter()
                .map(|hold| format!("held by {}", hold.message)),
        );
    }
    if !lines.is_empty() {
        unhealthy.retain(|assignment| !assignments::is_held(assignment));
    }
    unhealthy.sort_by_key(assignments::rank);
    let shown = unhealthy.iter().take(CLUSTERS_SHOWN);
    lines.extend(shown.map(|it| clip(&assignments::headline(it), MAX_LINE_CHARS)));
    if unhealthy.len() > CLUSTERS_SHOWN {
        lines.push("and more; see `towline status`".into());
    }
    lines
}
