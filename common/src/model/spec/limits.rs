//! Bounds on the lists of a spec.

/// For each list that has no limit of its own.
pub(super) const MAX_LIST_ENTRIES: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error("{found} {unit} are over the limit of {limit}")]
pub(super) struct OverLimit {
    found: usize,
    limit: usize,
    unit: &'static str,
}

pub(super) fn check_limit(found: usize, limit: usize, unit: &'static str) -> Result<(), OverLimit> {
    if found > limit {
        return Err(OverLimit { found, limit, unit });
    }
    Ok(())
}
