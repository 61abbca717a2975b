//! Checks the parts of a spec that choose clusters.

use towline_proto::v1::{DivideReplicas, LabelSelector, Placement, Toleration, WorkSpec};

use super::limits::{MAX_LIST_ENTRIES, check_limit};
use crate::model::{
    AtField, Invalid,
    clock::parse_duration,
    names::{Name, check_label_key, check_label_value},
    selector,
    states::{DivideBy, TaintEffect},
    text::quote,
};

const MAX_NAMED_CLUSTERS: usize = 20_000;
const MAX_WEIGHT: u32 = 1_000_000;

/// Checks the placement, and the clusters that each override is for.
pub(super) fn check(spec: &WorkSpec) -> Result<(), Invalid> {
    let has_targets =
        |placement: &&Placement| !placement.clusters.is_empty() || placement.selector.is_some();
    let Some(placement) = spec.placement.as_ref().filter(has_targets) else {
        return Err(Invalid::new(
            "placement",
            "clusters or selector is required; `selector: {}` is every cluster",
        ));
    };
    check_targets(placement).map_err(|invalid| invalid.within("placement"))?;
    check_scheduling(placement).map_err(|invalid| invalid.within("placement"))?;
    for (index, entry) in spec.overrides.iter().enumerate() {
        let in_override = |invalid: Invalid| invalid.within(format!("overrides[{index}]"));
        check_selector(entry.selector.as_ref(), "selector").map_err(in_override)?;
        check_cluster_names(&entry.clusters).map_err(in_override)?;
    }
    Ok(())
}

fn check_targets(placement: &Placement) -> Result<(), Invalid> {
    check_limit(placement.clusters.len(), MAX_NAMED_CLUSTERS, "entries").at("clusters")?;
    check_cluster_names(&placement.clusters)?;
    check_selector(placement.selector.as_ref(), "selector")
}

fn check_cluster_names(names: &[String]) -> Result<(), Invalid> {
    for name in names {
        Name::cluster(name).at("clusters")?;
    }
    Ok(())
}

fn check_selector(selector: Option<&LabelSelector>, field: &str) -> Result<(), Invalid> {
    match selector {
        Some(selector) => selector::validate(selector).map_err(|invalid| invalid.within(field)),
        None => Ok(()),
    }
}

/// The fields that choose among the target clusters.
fn check_scheduling(placement: &Placement) -> Result<(), Invalid> {
    let Placement {
        claim_selector,
        tolerations,
        count,
        spread_by,
        divide_replicas,
        ..
    } = placement;
    check_limit(tolerations.len(), MAX_LIST_ENTRIES, "entries").at("tolerations")?;
    check_selector(claim_selector.as_ref(), "claimSelector")?;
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
        if count.is_none() {
            return Err(Invalid::new("spreadBy", "it needs a count to spread"));
        }
    }
    if let Some(division) = divide_replicas {
        check_division(division).map_err(|invalid| invalid.within("divideReplicas"))?;
    }
    check_preferences(placement)?;
    check_timers(placement)
}

fn leaves_a_choice(placement: &Placement) -> bool {
    placement.count.is_some() || placement.divide_replicas.is_some()
}

fn check_division(DivideReplicas { weights, by }: &DivideReplicas) -> Result<(), Invalid> {
    check_limit(weights.len(), MAX_LIST_ENTRIES, "entries").at("weights")?;
    if !by.is_empty()
        && by.parse::<DivideBy>().at("by")? != DivideBy::Weights
        && !weights.is_empty()
    {
        let problem = format!("they are not used with `by: {by}`; remove one of the two");
        return Err(Invalid::new("weights", problem));
    }
    for (index, weight) in weights.iter().enumerate() {
        check_selector(
            weight.selector.as_ref(),
            &format!("weights[{index}].selector"),
        )?;
        if weight.weight > MAX_WEIGHT {
            return Err(Invalid::new(
                format!("weights[{index}].weight"),
                format!("it is over the limit of {MAX_WEIGHT}"),
            ));
        }
    }
    Ok(())
}

fn check_preferences(placement: &Placement) -> Result<(), Invalid> {
    check_limit(placement.prefer.len(), MAX_LIST_ENTRIES, "entries").at("prefer")?;
    for (index, preference) in placement.prefer.iter().enumerate() {
        let field = format!("prefer[{index}].selector");
        if preference.selector.is_none() {
            return Err(Invalid::new(
                field,
                "it is required; `selector: {}` is every cluster",
            ));
        }
        check_selector(preference.selector.as_ref(), &field)?;
    }
    if !placement.prefer.is_empty() && !leaves_a_choice(placement) {
        return Err(Invalid::new(
            "prefer",
            "it needs count or divideReplicas, or every cluster is chosen anyway",
        ));
    }
    Ok(())
}

fn check_timers(placement: &Placement) -> Result<(), Invalid> {
    let moving = [
        ("failoverAfter", &placement.failover_after),
        (
            "failoverUnhealthyAfter",
            &placement.failover_unhealthy_after,
        ),
        ("rescheduleAfter", &placement.reschedule_after),
    ];
    for (field, text) in moving.iter().filter(|(_, text)| !text.is_empty()) {
        parse_duration(text).at(field)?;
        if !leaves_a_choice(placement) {
            return Err(Invalid::new(
                *field,
                "it needs count or divideReplicas, or there is nothing to move",
            ));
        }
    }
    if !placement.fail_back_after.is_empty() {
        parse_duration(&placement.fail_back_after).at("failBackAfter")?;
        if moving.iter().all(|(_, text)| text.is_empty()) {
            return Err(Invalid::new(
                "failBackAfter",
                "it needs failoverAfter, failoverUnhealthyAfter or rescheduleAfter, or nothing moves away",
            ));
        }
    }
    Ok(())
}

fn check_toleration(toleration: &Toleration) -> Result<(), Invalid> {
    let Toleration {
        key,
        operator,
        value,
        effect,
    } = toleration;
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
