//! A rollout's settings, read and checked.

use std::time::Duration;

use towline_common::{
    model::{
        AtField, Invalid,
        clock::parse_duration,
        names::{Labels, Name},
        selector,
        text::quote,
    },
    string_enum,
};
use towline_proto::v1;

/// The stage of the clusters that no other takes.
const REST: &str = "rest";
const MAX_STAGES: usize = 32;
const DEFAULT_DEADLINE: Duration = Duration::from_mins(10);

string_enum! {
    pub(super) enum OnFailure { Halt, Rollback }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Limit {
    Clusters(u32),
    Percent(u32),
}

impl Limit {
    fn parse(text: &str, default: Self) -> Result<Self, String> {
        let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('+'));
        let limit = match text.strip_suffix('%') {
            _ if text.is_empty() => Some(default),
            Some(digits) => number(digits)
                .filter(|percent| *percent <= 100)
                .map(Self::Percent),
            None => number(text).map(Self::Clusters),
        };
        limit.ok_or_else(|| {
            format!(
                "{} is not a whole number, or a whole percentage from 0% to 100%",
                quote(text)
            )
        })
    }

    pub(super) fn of(self, clusters: u32) -> u32 {
        match self {
            Self::Clusters(number) => number,
            Self::Percent(percent) => {
                (u64::from(clusters) * u64::from(percent)).div_ceil(100) as u32
            }
        }
    }
}

pub(in crate::fleet) struct RolloutConfig<'a> {
    /// The last is [`REST`].
    pub(super) stages: Vec<Stage<'a>>,
    pub(super) max_concurrent: Limit,
    pub(super) max_failures: Limit,
    pub(super) deadline: Duration,
    pub(super) on_failure: OnFailure,
}

pub(super) struct Stage<'a> {
    pub(super) name: &'a str,
    min_healthy: Limit,
    pub(super) soak: Duration,
    pub(super) needs_approval: bool,
}

impl<'a> RolloutConfig<'a> {
    pub(super) fn read(spec: &'a v1::Rollout) -> Result<Self, Invalid> {
        let read = |(index, stage)| {
            Stage::read(stage).map_err(|invalid| invalid.within(format!("stages[{index}]")))
        };
        let mut stages = spec
            .stages
            .iter()
            .enumerate()
            .map(read)
            .collect::<Result<Vec<_>, _>>()?;
        stages.push(Stage {
            name: REST,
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

    /// Fields are named from inside the rollout.
    pub(in crate::fleet) fn check(spec: &v1::Rollout) -> Result<(), Invalid> {
        if spec.stages.len() > MAX_STAGES {
            return Err(Invalid::new(
                "stages",
                format!(
                    "{} stages are over the limit of {MAX_STAGES}",
                    spec.stages.len()
                ),
            ));
        }
        for (index, stage) in spec.stages.iter().enumerate() {
            let field = format!("stages[{index}]");
            Name::label(&stage.name).at(format!("{field}.name"))?;
            if stage.name == REST
                || spec.stages[..index]
                    .iter()
                    .any(|earlier| earlier.name == stage.name)
            {
                let problem = format!(
                    "{:?} is taken; the last stage, of all other clusters, is {REST:?}",
                    stage.name
                );
                return Err(Invalid::new(format!("{field}.name"), problem));
            }
            stage
                .selector
                .iter()
                .try_for_each(selector::validate)
                .map_err(|it| it.within(format!("{field}.selector")))?;
        }
        if RolloutConfig::read(spec)?.max_concurrent.of(1) == 0 {
            return Err(Invalid::new(
                "maxConcurrent",
                "it must be more than 0; `towline rollout pause` stops a rollout",
            ));
        }
        Ok(())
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

    /// How many of its clusters must be Healthy. A share of none is still one, so a mistyped selector skips no stage.
    pub(super) fn needs(&self, clusters: u32) -> u32 {
        self.min_healthy.of(clusters.max(1))
    }
}

pub(super) fn stage_of(spec: &v1::Rollout, labels: &Labels) -> u8 {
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

pub(super) fn stage_name(spec: &v1::Rollout, stage: u8) -> &str {
    spec.stages
        .get(usize::from(stage))
        .map_or(REST, |stage| &stage.name)
}
