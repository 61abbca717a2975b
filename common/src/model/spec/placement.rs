//! Checks the parts of a spec that choose clusters.

use towline_proto::v1::{LabelSelector, Placement, Toleration, WorkSpec};

use super::{MAX_LIST_ENTRIES, check_limit};
use crate::model::{
    AtField, Invalid,
    clock::parse_duration,
    names::{Name, check_label_key, check_label_value},
    selector,
    states::TaintEffect,
    text::quote,
};

const MAX_NAMED_CLUSTERS: usize = 20_000;
const MAX_WEIGHT: u32 = 1_000_000;

pub(super) fn check(spec: &WorkSpec) -> Result<(), Invalid> {
    check_targets(spec.placement.as_ref())?;
    spec.placement
        .iter()
        .try_for_each(check_placement)
        .map_err(|invalid| invalid.within("placement"))?;
    for (index, change) in spec.overrides.iter().enumerate() {
        check_selector(&change.selector, format!("overrides[{index}].selector"))?;
        change
            .clusters
            .iter()
            .try_for_each(|name| Name::cluster(name).map(drop))
            .at(format!("overrides[{index}].clusters"))?;
    }
    Ok(())
}

fn check_targets(placement: Option<&Placement>) -> Result<(), Invalid> {
    let Some(placement) = placement
        .filter(|placement| !placement.clusters.is_empty() || placement.selector.is_some())
    else {
        return Err(Invalid::new(
            "placement",
            "clusters or selector is required; `selector: {}` is every cluster",
        ));
    };
    check_limit(placement.clusters.len(), MAX_NAMED_CLUSTERS, "entries")
        .at("placement.clusters")?;
    placement
        .clusters
        .iter()
        .try_for_each(|name| Name::cluster(name).map(drop))
        .at("placement.clusters")?;
    placement
        .selector
        .iter()
        .try_for_each(selector::validate)
        .map_err(|invalid| invalid.within("placement.selector"))
}

fn check_selector(wanted: &Option<LabelSelector>, field: String) -> Result<(), Invalid> {
    wanted
        .iter()
        .try_for_each(selector::validate)
        .map_err(|invalid| invalid.within(field))
}

fn check_placement(placement: &Placement) -> Result<(), Invalid> {
    let Placement {
        claim_selector,
        tolerations,
        count,
        spread_by,
        failover_after,
        divide_replicas,
        ..
    } = placement;
    let weights = divide_replicas
        .as_ref()
        .map_or(&[][..], |division| &division.weights);
    check_limit(tolerations.len(), MAX_LIST_ENTRIES, "entries").at("tolerations")?;
    check_limit(weights.len(), MAX_LIST_ENTRIES, "entries").at("divideReplicas.weights")?;
    check_selector(claim_selector, "claimSelector".into())?;
    for (index, toleration) in tolerations.iter().enumerate() {
        check_toleration(toleration)
            .map_err(|invalid| invalid.within(format!("tolerations[{index}]")))?;
    }
    if *count == Some(0) {
        return Err(Invalid::new(
            "count",
            "it must be at least 1; leave it out for every cluster that qualifies",
        ));
    }
    if !spread_by.is_empty() {
        check_label_key(spread_by).at("spreadBy")?;
        count.ok_or_else(|| Invalid::new("spreadBy", "it needs a count to spread"))?;
    }
    if !failover_after.is_empty() {
        parse_duration(failover_after).at("failoverAfter")?;
        if count.is_none() && divide_replicas.is_none() {
            return Err(Invalid::new(
                "failoverAfter",
                "it needs count or divideReplicas, or there is nothing to move",
            ));
        }
    }
    for (index, weight) in weights.iter().enumerate() {
        let field = format!("divideReplicas.weights[{index}]");
        check_selector(&weight.selector, format!("{field}.selector"))?;
        if weight.weight > MAX_WEIGHT {
            return Err(Invalid::new(
                format!("{field}.weight"),
                format!("it is over the limit of {MAX_WEIGHT}"),
            ));
        }
    }
    Ok(())
}

fn check_toleration(
    Toleration {
        key,
        operator,
        value,
        effect,
    }: &Toleration,
) -> Result<(), Invalid> {
    match operator.as_str() {
        "Exists" if !value.is_empty() => {
            return Err(Invalid::new("value", "Exists takes no value"));
        }
        "Exists" if key.is_empty() => {}
        "" | "Equal" | "Exists" => check_label_key(key).at("key")?,
        other => {
            return Err(Invalid::new(
                "operator",
                format!("{} is not one of Equal, Exists", quote(other)),
            ));
        }
    }
    check_label_value(value).at("value")?;
    if !effect.is_empty() {
        effect.parse::<TaintEffect>().at("effect")?;
    }
    Ok(())
}
