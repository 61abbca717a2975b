//! Checks the `checks` of a stage when they are applied.

use promql_parser::parser::{self, value::ValueType};
use towline_common::model::{
    AtField, Invalid,
    evaluator::guard,
    names::Name,
    text::{clip, quote},
};
use towline_proto::v1;

const MAX_CHECKS: usize = 16;
/// It also bounds how deep the parser's tree gets.
const MAX_QUERY_BYTES: usize = 2048;

#[derive(Debug, thiserror::Error)]
enum CheckError {
    #[error("{0} are over the limit of {MAX_CHECKS}")]
    TooMany(usize),
    #[error("checks are made during the soak, so the stage needs one")]
    NoSoak,
    #[error("{0:?} is taken by an earlier check")]
    NameTaken(String),
    #[error("it is required")]
    Required,
    #[error("give `max`, `min` or both")]
    NoBound,
    #[error("it must be a finite number")]
    NotFinite,
    #[error("it is above `max`, so nothing could pass")]
    EmptyRange,
    #[error("{} is not NAMESPACE/NAME:PORT, such as monitoring/prometheus:9090", quote(.0))]
    Service(String),
    #[error("it is over the limit of {MAX_QUERY_BYTES} bytes")]
    LongQuery,
    #[error("it is not PromQL: {0}")]
    Syntax(String),
    #[error(
        "it must give a number or an instant vector; put a function such as rate() around a range"
    )]
    NotInstant,
}

/// An error's field is within the stage.
pub(super) fn check_checks(stage: &v1::Stage, soaks: bool) -> Result<(), Invalid> {
    let checks = &stage.checks;
    if checks.len() > MAX_CHECKS {
        return Err(CheckError::TooMany(checks.len())).at("checks");
    }
    if !checks.is_empty() && !soaks {
        return Err(CheckError::NoSoak).at("soak");
    }
    for (index, check) in checks.iter().enumerate() {
        check_one(check, &checks[..index]).map_err(|it| it.within(format!("checks[{index}]")))?;
    }
    Ok(())
}

fn check_one(check: &v1::Check, earlier: &[v1::Check]) -> Result<(), Invalid> {
    Name::label(&check.name).at("name")?;
    if earlier.iter().any(|other| other.name == check.name) {
        return Err(CheckError::NameTaken(check.name.clone())).at("name");
    }
    let prometheus = check.prometheus.as_ref();
    let prometheus = prometheus.ok_or(CheckError::Required).at("prometheus")?;
    check_service(&prometheus.service).at("prometheus.service")?;
    check_query(&prometheus.query).at("prometheus.query")?;
    match (check.min, check.max) {
        (None, None) => Err(CheckError::NoBound).at("max"),
        (Some(min), _) if !min.is_finite() => Err(CheckError::NotFinite).at("min"),
        (_, Some(max)) if !max.is_finite() => Err(CheckError::NotFinite).at("max"),
        (Some(min), Some(max)) if min > max => Err(CheckError::EmptyRange).at("min"),
        _ => Ok(()),
    }
}

fn check_service(text: &str) -> Result<(), CheckError> {
    let is_valid = || {
        let (namespace, rest) = text.split_once('/')?;
        let (name, port) = rest.split_once(':')?;
        let is_number = port.bytes().all(|byte| byte.is_ascii_digit());
        let is_in_range = !is_number || port.parse().is_ok_and(|port: u16| port > 0);
        let are_labels = [namespace, name, port]
            .iter()
            .all(|it| Name::label(it).is_ok());
        Some(are_labels && is_in_range)
    };
    if is_valid() == Some(true) {
        Ok(())
    } else {
        Err(CheckError::Service(text.into()))
    }
}

fn check_query(query: &str) -> Result<(), CheckError> {
    if query.trim().is_empty() {
        return Err(CheckError::Required);
    }
    if query.len() > MAX_QUERY_BYTES {
        return Err(CheckError::LongQuery);
    }
    let parsed = guard(|| parser::parse(query).map(|tree| tree.value_type()));
    match parsed {
        Ok(Ok(ValueType::Vector | ValueType::Scalar)) => Ok(()),
        Ok(Ok(ValueType::Matrix | ValueType::String)) => Err(CheckError::NotInstant),
        Ok(Err(problem)) => Err(CheckError::Syntax(clip(&problem, 256))),
        Err(panic) => Err(CheckError::Syntax(panic.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stage(edit: impl FnOnce(&mut v1::Check)) -> v1::Stage {
        let mut check = v1::Check {
            name: "errors".into(),
            prometheus: Some(v1::PrometheusQuery {
                service: "monitoring/prometheus:9090".into(),
                query: "sum(rate(errors_total[1m]))".into(),
            }),
            max: Some(0.0),
            min: None,
        };
        edit(&mut check);
        v1::Stage {
            checks: vec![check],
            ..v1::Stage::default()
        }
    }

    fn refused_field(stage: &v1::Stage) -> String {
        let refusal = check_checks(stage, true).unwrap_err().to_string();
        refusal.split_once(": ").unwrap().0.into()
    }

    fn with_query(query: &str) -> v1::Stage {
        stage(|check| check.prometheus.as_mut().unwrap().query = query.into())
    }

    #[test]
    fn queries_as_people_write_them_are_taken() {
        let long_sum = "1+".repeat(1023) + "1";
        let nested = "(".repeat(1023) + "1" + &")".repeat(1023);
        let negated = "-".repeat(2046) + "up";
        for query in [
            "up",
            "sum(rate(http_requests_total{code=~\"5..\"}[5m])) / sum(rate(http_requests_total[5m]))",
            "histogram_quantile(0.99, sum by (le) (rate(latency_seconds_bucket[1m])))\n",
            "sum(rate(errors_total[1m])) or vector(0) # none yet is none",
            "max_over_time(job:errors:ratio[10m:30s] offset 1m)",
            "sum(rate({\"http.server.errors\", \"service.name\"=\"till\"}[1m]))",
            "scalar(count(up == 0))",
            &long_sum,
            &nested,
            &negated,
        ] {
            assert_eq!(check_checks(&with_query(query), true), Ok(()), "{query}");
        }
    }

    #[test]
    fn a_bad_check_is_refused_with_its_field() {
        let too_long = "a".repeat(2049);
        for query in [
            "",
            "sum(rate(x[1m])",
            "rat(x[1m])",
            "x[1m]",
            "\"x\"",
            "é{",
            &too_long,
        ] {
            let field = refused_field(&with_query(query));
            assert_eq!(field, "checks[0].prometheus.query", "{query}");
        }
        for service in [
            "prometheus:9090",
            "a/b",
            "a/b:0",
            "a/b:70000",
            "a/b:80/../x",
            "a/b:",
        ] {
            let stage = stage(|check| check.prometheus.as_mut().unwrap().service = service.into());
            assert_eq!(refused_field(&stage), "checks[0].prometheus.service");
        }
        assert_eq!(refused_field(&stage(|it| it.max = None)), "checks[0].max");
        assert_eq!(
            refused_field(&stage(|it| it.max = Some(f64::NAN))),
            "checks[0].max"
        );
        assert_eq!(
            refused_field(&stage(|it| it.min = Some(1.0))),
            "checks[0].min"
        );
        assert_eq!(
            refused_field(&stage(|it| it.prometheus = None)),
            "checks[0].prometheus"
        );
        let without_soak = check_checks(&stage(|_| {}), false).unwrap_err();
        assert!(without_soak.to_string().starts_with("soak: "));
    }
}
