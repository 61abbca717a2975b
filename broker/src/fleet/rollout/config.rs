//! A rollout's settings, read and checked.

use std::time::Duration;

use towline_common::{
    model::{
        AtField, Invalid,
        clock::parse_duration,
        names::{Labels, Name},
        selector,
        states::WindowPolicy,
        text::quote,
    },
    string_enum,
};
use towline_proto::v1;

use super::checks::check_checks;
use crate::fleet::{
    model::error::{DecisionError, Result},
    records::LAST_STAGE,
};

const MAX_STAGES: usize = 32;

const DEFAULT_DEADLINE: Duration = Duration::from_mins(10);

string_enum! {
    pub(crate) enum OnFailure { Halt, Rollback }
}

/// A number of clusters, which may be given as a share of them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Limit {
    Clusters(u32),
    Percent(u32),
}

#[derive(Debug, thiserror::Error)]
#[error("{} is not a whole number, or a whole percentage from 0% to 100%", quote(.0))]
struct InvalidLimit(String);

impl Limit {
    fn parse(text: &str, default: Self) -> Result<Self, InvalidLimit> {
        let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('+'));
        let limit = match text.strip_suffix('%') {
            _ if text.is_empty() => Some(default),
            Some(digits) => number(digits)
                .filter(|percent| *percent <= 100)
                .map(Self::Percent),
            None => number(text).map(Self::Clusters),
        };
        limit.ok_or_else(|| InvalidLimit(text.into()))
    }

    pub(crate) fn of(self, clusters: u32) -> u32 {
        match self {
            Self::Clusters(number) => number,
            Self::Percent(percent) => {
                (u64::from(clusters) * u64::from(percent)).div_ceil(100) as u32
            }
        }
    }
}

/// A spec's `rollout`, with its texts parsed and its defaults filled in.
pub(crate) struct RolloutConfig<'a> {
    /// The last is [`LAST_STAGE`].
    pub(crate) stages: Vec<Stage<'a>>,
    pub(crate) max_concurrent: Limit,
    pub(crate) max_failures: Limit,
    pub(crate) deadline: Duration,
    pub(crate) on_failure: OnFailure,
}

pub(crate) struct Stage<'a> {
    pub(crate) name: &'a str,
    min_healthy: Limit,
    pub(crate) soak: Duration,
    pub(crate) needs_approval: bool,
}

impl<'a> RolloutConfig<'a> {
    pub(crate) fn read(spec: &'a v1::Rollout) -> Result<Self, Invalid> {
        let mut stages = Vec::with_capacity(spec.stages.len() + 1);
        for (index, stage) in spec.stages.iter().enumerate() {
            let within_stage = |invalid: Invalid| invalid.within(format!("stages[{index}]"));
            stages.push(Stage::read(stage).map_err(within_stage)?);
        }
        stages.push(Stage {
            name: LAST_STAGE,
            min_healthy: Limit::Clusters(0),
            soak: Duration::ZERO,
            needs_approval: false,
        });
        Ok(Self {
            stages,
            max_concurrent: Limit::parse(&spec.max_concurrent, Limit::Percent(100))
                .at("maxConcurrent")?,
            max_failures: Limit::parse(&spec.max_failures, Limit::Clusters(0)).at("maxFailures")?,
            deadline: match spec.deadline.as_str() {
                "" => DEFAULT_DEADLINE,
                text => parse_duration(text).at("deadline")?,
            },
            on_failure: match spec.on_failure.as_str() {
                "" => OnFailure::Halt,
                text => text.parse().at("onFailure")?,
            },
        })
    }
}

impl<'a> Stage<'a> {
    fn read(spec: &'a v1::Stage) -> Result<Self, Invalid> {
        Ok(Self {
            name: &spec.name,
            min_healthy: Limit::parse(&spec.min_healthy, Limit::Clusters(1)).at("minHealthy")?,
            soak: match spec.soak.as_str() {
                "" | "0" | "0s" | "0m" => Duration::ZERO,
                text => parse_duration(text).at("soak")?,
            },
            needs_approval: spec.manual_approval,
        })
    }

    /// How many of its clusters must be Healthy. A share of none is still one, so a mistyped
    /// selector skips no stage.
    pub(crate) fn needs(&self, clusters: u32) -> u32 {
        self.min_healthy.of(clusters.max(1))
    }
}

pub(crate) fn check_rollout(spec: &v1::Rollout) -> Result<()> {
    let within_rollout = |invalid: Invalid| invalid.within("spec.rollout");
    check_stages(&spec.stages).map_err(within_rollout)?;
    let config = RolloutConfig::read(spec).map_err(within_rollout)?;
    for (index, (stage, read)) in spec.stages.iter().zip(&config.stages).enumerate() {
        check_checks(stage, !read.soak.is_zero())
            .map_err(|invalid| invalid.within(format!("spec.rollout.stages[{index}]")))?;
    }
    if !spec.windows.is_empty() {
        spec.windows
            .parse::<WindowPolicy>()
            .at("spec.rollout.windows")?;
    }
    if config.max_concurrent.of(1) == 0 {
        return Err(DecisionError::ZeroMaxConcurrent);
    }
    Ok(())
}

fn check_stages(stages: &[v1::Stage]) -> Result<(), Invalid> {
    if stages.len() > MAX_STAGES {
        let problem = format!("{} stages are over the limit of {MAX_STAGES}", stages.len());
        return Err(Invalid::new("stages", problem));
    }
    for (index, stage) in stages.iter().enumerate() {
        let field = format!("stages[{index}]");
        let name = &stage.name;
        Name::label(name).at(format!("{field}.name"))?;
        if name == LAST_STAGE || stages[..index].iter().any(|earlier| earlier.name == *name) {
            let problem = format!(
                "{name:?} is taken; the last stage, of all other clusters, is {LAST_STAGE:?}"
            );
            return Err(Invalid::new(format!("{field}.name"), problem));
        }
        if let Some(wanted) = &stage.selector {
            selector::validate(wanted).map_err(|it| it.within(format!("{field}.selector")))?;
        }
    }
    Ok(())
}

/// The index of the first stage that selects a cluster with these labels.
pub(crate) fn stage_of(spec: &v1::Rollout, labels: &Labels) -> u8 {
    let takes = |stage: &v1::Stage| {
        stage
            .selector
            .as_ref()
            .is_none_or(|wanted| selector::matches(wanted, labels))
    };
    spec.stages
        .iter()
        .position(takes)
        .unwrap_or(spec.stages.len()) as u8
}
