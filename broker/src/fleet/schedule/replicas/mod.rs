//! Divides a Work's replicas. It asks further clusters only until those that it knows of will do.
//!
//! `parties` says who takes part, `moving` finds each one's replicas, `autoscaling` adds the bounds of
//! autoscalers, `recording` puts the result in the plan, and `other_revisions` derives theirs from it.

mod autoscaling;
mod moving;
mod other_revisions;
mod parties;
mod recording;

use towline_common::model::states::DivideBy;

use self::{moving::Outcome, parties::Division};
use super::{
    knowledge::{Knowledge, Needs},
    situation::{Ranked, Situation},
    sketch::Sketch,
    troubles::Moves,
};

/// The fewest clusters that are asked where there is a choice.
const SAMPLE: usize = 8;

pub(super) fn divide<'a>(
    situation: &'a Situation<'a>,
    knowledge: &'a Knowledge,
    sketch: &mut Sketch,
    moves: &Moves,
) -> Result<(), Needs> {
    knowledge.need_demands(sketch.members.keys(), situation.revision)?;
    let (mut division, mut outcome) = search(situation, knowledge, sketch, moves)?;
    if outcome.is_futile {
        let staying = Moves {
            stuck: moves.stuck.clone(),
            ..Moves::default()
        };
        (division, outcome) = search(situation, knowledge, sketch, &staying)?;
    }
    if recording::holds_back(&division, &outcome, sketch) {
        return Ok(());
    }
    autoscaling::add_bounds(&division, &mut outcome, sketch)?;
    recording::record(&division, &outcome, sketch)
}

fn search<'a>(
    situation: &'a Situation<'a>,
    knowledge: &'a Knowledge,
    sketch: &Sketch,
    moves: &Moves,
) -> Result<(Division<'a>, Outcome), Needs> {
    let placement = situation.work.placement();
    let by = situation.work.divides_by();

    let others = || {
        let is_other = |it: &Ranked<'_>| {
            !sketch.members.contains_key(it.name) && moves.returning.as_ref() != Some(it.name)
        };
        situation.ranked().filter(is_other)
    };
    let mut asked = if situation.work.goes_everywhere() {
        usize::MAX
    } else {
        0
    };
    loop {
        let tried: Vec<_> = if asked == 0 {
            Vec::new()
        } else {
            others().take(asked).collect()
        };
        let division = Division::new(situation, knowledge, sketch, moves, &tried)?;
        let outcome = moving::move_replicas(&division)?;
        let is_complete =
            outcome.missing.is_empty() && outcome.left_stuck == 0 && !division.lacks_clusters();
        if is_complete && outcome.grown == 0 && !situation.is_afresh() && !division.has_newcomers()
        {
            return Ok((division, outcome));
        }
        let sample = match by {
            _ if !placement.spread_by.is_empty() => usize::MAX,
            Some(DivideBy::Weights) if placement.count.is_none() => usize::MAX,
            Some(DivideBy::Capacity) => SAMPLE.max(outcome.grown as usize),
            _ => SAMPLE,
        };
        let is_packed = by != Some(DivideBy::Packing)
            || placement.count.is_some()
            || outcome.newcomers_used(&division) <= 1;
        let is_best = |next: Ranked<'_>| {
            is_complete && is_packed && asked >= sample && outcome.worst_level <= next.level
        };
        if others().nth(asked).is_none_or(is_best) {
            return Ok((division, outcome));
        }
        asked = sample.max(asked.saturating_mul(2));
    }
}
