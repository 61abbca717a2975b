//! Finds the most pods that fit. The order in which the scheduler will see them is not known, so they
//! are tried smallest first, which scatters the free room the most, and all must find a node.

use super::{eligible::Pods, survey::Survey, trial::Trial};

pub(super) struct Search<'a> {
    start: Trial<'a>,
    all: &'a [Pods<'a>],
    /// Indexes of `all`, the smallest pods first.
    order: Vec<usize>,
}

pub(super) struct Outcome<'a> {
    pub(super) trial: Trial<'a>,
    pub(super) placed: Vec<u32>,
}

impl<'a> Search<'a> {
    pub(super) fn new(survey: &Survey, start: Trial<'a>, all: &'a [Pods<'a>]) -> Self {
        let width = survey.resources.len();
        let largest = |column| {
            survey
                .allocatable
                .iter()
                .skip(column)
                .step_by(width)
                .max()
                .map_or(1, |it| *it.max(&1))
        };
        let node: Vec<_> = (0..width).map(largest).collect();
        let size = |pods: &Pods<'_>| {
            let parts = pods
                .row
                .iter()
                .zip(&node)
                .map(|(amount, whole)| i128::from(*amount) * 1_000_000 / i128::from(*whole));
            (pods.shape.repulsion.is_some(), parts.max())
        };
        let mut order: Vec<_> = (0..all.len()).rev().collect();
        order.sort_by_key(|index| size(&all[*index]));
        Self { start, all, order }
    }

    fn run(&self, counts: &[u32]) -> Outcome<'a> {
        let mut trial = self.start.clone();
        let mut placed = vec![0; counts.len()];
        for &index in &self.order {
            placed[index] = trial.place(&self.all[index], counts[index]);
        }
        Outcome { trial, placed }
    }

    /// `wanted` is for the first of `all`. They grow from their `floors` in proportion, and where one can
    /// grow no further, the others go on.
    pub(super) fn most(&self, floors: &[u32], wanted: &[u32]) -> Outcome<'a> {
        let mut best = self.run(floors);
        let mut growing: Vec<_> = (0..wanted.len()).collect();
        while !growing.is_empty() {
            let floors = best.placed.clone();
            let steps = growing
                .iter()
                .map(|it| u64::from(wanted[*it]))
                .max()
                .unwrap_or_default();
            let counts_at = |step: u64| {
                let mut counts = floors.clone();
                for &index in &growing {
                    let part = (u64::from(wanted[index]) * step).div_ceil(steps.max(1));
                    counts[index] = counts[index].max(part as u32);
                }
                counts
            };
            let mut reached = 0;
            let mut refused = steps + 1;
            let mut step = steps;
            while reached + 1 < refused {
                let counts = counts_at(step);
                let outcome = self.run(&counts);
                if outcome.placed == counts {
                    best = outcome;
                    reached = step;
                } else {
                    refused = step;
                }
                step = reached.midpoint(refused);
            }
            if reached == steps {
                break;
            }
            // Each round ends the growth of at least one.
            let next = counts_at(refused);
            let was_at_fault = growing.iter().position(|it| next[*it] > best.placed[*it]);
            let before = growing.len();
            growing.retain(|it| {
                best.placed[*it] < wanted[*it] && best.trial.spare(&self.all[*it]).0 > 0
            });
            if growing.len() == before {
                growing.remove(was_at_fault.unwrap_or_default());
            }
        }
        best
    }
}
