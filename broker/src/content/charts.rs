//! Finds a cluster's output of a chart: one that is stored, one that is shared, or a new one.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use tokio::{task::spawn_blocking, time::Instant};
use towline_common::model::bundle::{Digest, PackedBundle};
use towline_proto::v1::{HelmChart, Release};
use towline_templates::{HelmJob, Templates};

use super::{
    error::ContentError,
    helm::{Generated, HelmRender},
    member::Member,
    revision::OpenRevision,
    sharing::{Found, SharedOutputs},
};
use crate::{
    agents::queries::Queries,
    fleet::{
        Fleet,
        assignment::{
            chart_facts::platform_for_charts,
            render_request::{Presence, RenderRequest},
        },
        records::{AssignmentKey, ChartOutput},
    },
    render::ChartValues,
    store::bundles::Bundles,
};

/// How long the output of a forecast stays good for the renderer. What it looked up grows old.
const FORECAST_TTL: Duration = Duration::from_secs(30);

/// Who wants a render.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// The renderer, for the cluster.
    Delivery,
    /// A change that is about to be committed, and then rendered at once.
    Forecast,
    Preview,
    /// A viewer, who may not have a cluster read for a Work that is not on it.
    PreviewWithoutAsking,
}

/// An output and the record that it would be stored under.
#[derive(Clone)]
pub(super) struct Output {
    pub(super) record: ChartOutput,
    pub(super) bundle: PackedBundle,
}

pub(super) struct Charts {
    templates: Templates,
    bundles: Arc<Bundles>,
    queries: Arc<Queries>,
    shared: SharedOutputs,
    /// Each is taken once, so that a forecast costs no second render.
    forecasts: Mutex<BTreeMap<AssignmentKey, (Instant, Output)>>,
}

/// One cluster's call for the output of a revision's chart.
pub(super) struct Demand<'a> {
    pub(super) fleet: &'a Fleet,
    pub(super) request: &'a RenderRequest,
    pub(super) revision: &'a Arc<OpenRevision>,
    pub(super) chart: &'a HelmChart,
    pub(super) purpose: Purpose,
}

/// What a new render is, to the cluster.
struct Occasion {
    is_upgrade: bool,
    generated: Generated,
}

impl Charts {
    pub(super) fn new(templates: Templates, bundles: Arc<Bundles>, queries: Arc<Queries>) -> Self {
        Self {
            templates,
            bundles,
            queries,
            shared: SharedOutputs::default(),
            forecasts: Mutex::default(),
        }
    }

    pub(super) async fn output(&self, demand: &Demand<'_>) -> Result<Output, ContentError> {
        let request = demand.request;
        let (values, inputs) = values_of(demand).await?;
        let facts = request.recipe.as_ref().and_then(|recipe| recipe.facts);
        let adopts = demand.revision.adopts();
        let stored = request.reusable.iter().find(|it| it.inputs == inputs);
        // An output that the cluster has refused as somebody else's knows nothing of what is there.
        let is_installed = request.presence == Presence::Installed;
        let stored = stored.filter(|stored| is_installed || stored.adopts || !adopts);
        if let Some(stored) = stored.filter(|stored| stored.facts == facts) {
            let revision = request.revision;
            return Ok(Output {
                record: ChartOutput {
                    revision,
                    ..*stored
                },
                bundle: self.bundles.get(stored.bundle).await?,
            });
        }
        let mut record = ChartOutput {
            bundle: inputs,
            inputs,
            facts,
            is_upgrade: false,
            adopts,
            revision: request.revision,
        };
        if let Some(output) = self.take_forecast(demand, &record) {
            return Ok(output);
        }
        let account = &demand.revision.spec().service_account;
        let mut member = Member::new(&self.queries, demand.fleet, &request.at, account);
        if demand.purpose == Purpose::PreviewWithoutAsking {
            member.forbid("only an editor may have it asked for a Work that is not on it");
        }
        let occasion = occasion(demand, stored, &member).await?;
        record.is_upgrade = occasion.is_upgrade;
        let bundle = self
            .render(demand, values, inputs, occasion, &member)
            .await?;
        record.bundle = bundle.digest;
        let output = Output { record, bundle };
        self.keep_forecast(demand, &output);
        Ok(output)
    }

    async fn render(
        &self,
        demand: &Demand<'_>,
        values: ChartValues,
        inputs: Digest,
        occasion: Occasion,
        member: &Member<'_>,
    ) -> Result<PackedBundle, ContentError> {
        let at = &demand.request.at;
        let platform = platform_for_charts(demand.fleet, &at.cluster);
        let platform = platform.ok_or(ContentError::NoFacts)?;
        let all_inputs = hash(&json!([inputs, occasion.is_upgrade, platform.digest()]));
        let turn = match self.shared.find(all_inputs).await {
            Found::Shared(outcome) => return outcome,
            Found::Render(turn) => turn,
        };
        let renders_to_agree = renders_to_agree(demand.request);
        let render = HelmRender {
            templates: &self.templates,
            bundles: &self.bundles,
            revision: demand.revision,
            workspace: &at.cluster.workspace,
            member,
            turn: &turn,
            job: HelmJob {
                archive: demand.chart.archive.clone(),
                release: demand.chart.release_name.clone(),
                namespace: demand.revision.namespace().into(),
                integers: demand.chart.integers.clone(),
                values: values.values,
                is_upgrade: occasion.is_upgrade,
                kubernetes_version: platform.kubernetes_version.clone(),
                apis: platform.apis(),
            },
            stand_in: values.stand_in,
            may_generate: renders_to_agree > 1,
        };
        let outcome = render.output(occasion.generated).await;
        turn.finish(&outcome, renders_to_agree);
        outcome
    }

    fn keep_forecast(&self, demand: &Demand<'_>, output: &Output) {
        if demand.purpose == Purpose::Forecast {
            let mut forecasts = self.forecasts.lock();
            forecasts.retain(|_, (made, _)| made.elapsed() < FORECAST_TTL);
            forecasts.insert(demand.request.at.clone(), (Instant::now(), output.clone()));
        }
    }

    /// Only the bundle and the occasion of `wanted` are still open.
    fn take_forecast(&self, demand: &Demand<'_>, wanted: &ChartOutput) -> Option<Output> {
        // A forecast may be from before the doubt arose.
        if demand.purpose != Purpose::Delivery || demand.request.presence == Presence::Unsure {
            return None;
        }
        let (made, output) = self.forecasts.lock().remove(&demand.request.at)?;
        let wanted = ChartOutput {
            bundle: output.record.bundle,
            is_upgrade: output.record.is_upgrade,
            ..*wanted
        };
        (output.record == wanted && made.elapsed() < FORECAST_TTL).then_some(output)
    }
}

/// A chart's `tpl` can run what a variable holds, of which the chart's own text shows nothing.
fn renders_to_agree(request: &RenderRequest) -> u8 {
    let mut values = request.recipe.iter().flat_map(|it| it.values.values());
    match request.chart() {
        Some(chart) if !values.any(|value| value.contains("{{")) => chart.renders_to_agree,
        _ => u8::MAX,
    }
}

fn hash(value: &serde_json::Value) -> Digest {
    Digest::of(value.to_string().as_bytes())
}

/// With the hash for [`ChartOutput::inputs`].
async fn values_of(demand: &Demand<'_>) -> Result<(ChartValues, Digest), ContentError> {
    let revision = demand.revision.clone();
    let recipe = demand.request.recipe.clone().unwrap_or_default();
    let release = demand.chart.release_name.clone();
    let integers = demand.chart.integers.clone();
    let merge = move || {
        let values = recipe.chart_values(revision.spec());
        let values = values.map_err(ContentError::failed)?;
        let inputs = hash(&json!([
            &revision.bundle.salt[..],
            revision.archive,
            release,
            revision.namespace(),
            values.values,
            integers,
            // The same values are marked otherwise once they come from a secret.
            values.stand_in.as_ref().map(|it| &it.secrets),
        ]));
        Ok((values, inputs))
    };
    spawn_blocking(merge).await?
}

/// `stored` is an output of the same chart and values, for other facts.
async fn occasion(
    demand: &Demand<'_>,
    stored: Option<&ChartOutput>,
    member: &Member<'_>,
) -> Result<Occasion, ContentError> {
    // Nobody has asked for an upgrade, so only what the facts decide may change.
    if let Some(stored) = stored {
        return Ok(Occasion {
            is_upgrade: stored.is_upgrade,
            generated: Generated::Output(stored.bundle),
        });
    }
    let request = demand.request;
    let may_adopt = demand.revision.adopts() && request.presence != Presence::Installed;
    let mut is_upgrade = request.presence == Presence::Installed;
    if may_adopt || request.presence == Presence::Unsure {
        let release = may_adopt.then(|| Release {
            name: demand.chart.release_name.clone(),
            namespace: demand.revision.namespace().into(),
            crds: Vec::new(),
        });
        let found = member.check_install(release).await?;
        if !found.release_manifests.is_empty() {
            return Ok(Occasion {
                is_upgrade: true,
                generated: Generated::Release(found.release_manifests),
            });
        }
        is_upgrade = found.is_installed;
    }
    // Another tool, another Work, a lost store or plain manifests may have made its objects.
    let may_find_objects = may_adopt || request.may_inherit;
    let generated = if may_find_objects {
        Generated::Live
    } else {
        Generated::Nowhere
    };
    Ok(Occasion {
        is_upgrade,
        generated,
    })
}
