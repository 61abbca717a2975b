//! Reads the answer to a check's query, and sets it beside the check's bounds.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;
use towline_common::model::{
    states::CheckState,
    text::{clip, quote},
};
use towline_proto::v1::{Check, CheckResult};

const MAX_MESSAGE_BYTES: usize = 512;

/// Why a check has no value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum CheckError {
    #[error("prometheus.service {} is not NAMESPACE/NAME:PORT", quote(.0))]
    Service(String),
    #[error("it needs the right to get services/proxy in the Service's namespace: {0}")]
    Forbidden(String),
    #[error("the API server cannot pass the query on: {0}")]
    Proxy(String),
    #[error("{0}")]
    Unreachable(String),
    #[error("there was no answer within {0} s")]
    Timeout(u64),
    #[error("the answer is over {0} MiB; have the query give fewer series, as with sum or max")]
    TooLarge(usize),
    #[error("Prometheus says: {0}")]
    Prometheus(String),
    /// The body is left out, as the Service may be anything.
    #[error("the answer, with status {0}, is not Prometheus's; check the Service and its port")]
    Foreign(u16),
    #[error("the query must give a number or an instant vector of numbers")]
    Shape,
}

/// Prometheus's answer, or else the API server's own Status.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    data: Option<Data<'a>>,
    error: Option<String>,
    status: String,
    message: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    result_type: String,
    #[serde(borrow)]
    result: &'a RawValue,
}

/// A time and a number.
#[derive(Deserialize)]
struct Sample(IgnoredAny, String);

#[derive(Deserialize)]
struct Series {
    value: Sample,
}

/// The value of each series.
pub(super) fn values_in(code: u16, body: &[u8]) -> Result<Vec<f64>, CheckError> {
    let envelope: Envelope<'_> =
        serde_json::from_slice(body).map_err(|_| CheckError::Foreign(code))?;
    let message = envelope.message.unwrap_or_default();
    match (envelope.status.as_str(), envelope.data) {
        ("success", Some(data)) if code == 200 => data.values().ok_or(CheckError::Shape),
        ("error", _) => Err(CheckError::Prometheus(envelope.error.unwrap_or_default())),
        ("Failure", _) if code == 403 => Err(CheckError::Forbidden(message)),
        ("Failure", _) => Err(CheckError::Proxy(message)),
        _ => Err(CheckError::Foreign(code)),
    }
}

impl Data<'_> {
    fn values(&self) -> Option<Vec<f64>> {
        let result = self.result.get();
        let samples: Vec<Sample> = match self.result_type.as_str() {
            "scalar" => vec![serde_json::from_str(result).ok()?],
            "vector" => {
                let series: Vec<Series> = serde_json::from_str(result).ok()?;
                series.into_iter().map(|it| it.value).collect()
            }
            _ => return None,
        };
        samples.iter().map(|it| it.1.parse().ok()).collect()
    }
}

pub(super) fn without_value(check: &Check, state: CheckState, message: &str) -> CheckResult {
    CheckResult {
        name: check.name.clone(),
        state: state.to_string(),
        value: None,
        message: clip(message, MAX_MESSAGE_BYTES),
    }
}

/// How far inside the check's bounds a value is. It is negative outside them.
fn margin(check: &Check, value: f64) -> f64 {
    let below_max = check.max.map_or(f64::INFINITY, |max| max - value);
    let above_min = check.min.map_or(f64::INFINITY, |min| value - min);
    below_max.min(above_min)
}

fn beside_bounds(check: &Check, value: f64) -> String {
    match (check.min, check.max) {
        (_, Some(max)) if value > max => format!("{value} is over the maximum of {max}"),
        (Some(min), _) if value < min => format!("{value} is under the minimum of {min}"),
        (Some(min), Some(max)) => format!("{value} is between {min} and {max}"),
        (Some(min), None) => format!("{value} is at least {min}"),
        (None, Some(max)) => format!("{value} is at most {max}"),
        (None, None) => value.to_string(),
    }
}

/// A breach in one series counts even if another has no number.
pub(super) fn judge(check: &Check, values: &[f64]) -> CheckResult {
    let no_data = |message| without_value(check, CheckState::NoData, message);
    if values.is_empty() {
        return no_data("the query gives no series; if that means zero, add `or vector(0)`");
    }
    let numbers = values.iter().copied().filter(|value| !value.is_nan());
    let worst = numbers.min_by(|a, b| margin(check, *a).total_cmp(&margin(check, *b)));
    let (state, value) = match worst {
        Some(value) if margin(check, value) < 0.0 => (CheckState::Breached, value),
        Some(value) if !values.iter().any(|it| it.is_nan()) => (CheckState::Passed, value),
        _ => return no_data("the query gives NaN, as a ratio does without traffic"),
    };
    let mut message = beside_bounds(check, value);
    if values.len() > 1 {
        message += &format!(", in the worst of {} series", values.len());
    }
    CheckResult {
        // JSON has no infinity.
        value: value.is_finite().then_some(value),
        ..without_value(check, state, &message)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(code: u16, body: Value) -> Result<Vec<f64>, CheckError> {
        values_in(code, body.to_string().as_bytes())
    }

    fn success(kind: &str, result: Value) -> Result<Vec<f64>, CheckError> {
        let data = json!({"resultType": kind, "result": result});
        read(200, json!({"status": "success", "data": data}))
    }

    fn judged(min: Option<f64>, max: Option<f64>, values: &[f64]) -> (String, Option<f64>) {
        let check = Check {
            min,
            max,
            ..Check::default()
        };
        let result = judge(&check, values);
        (result.state, result.value)
    }

    #[test]
    fn only_numbers_and_instant_vectors_have_values() {
        assert_eq!(success("scalar", json!([1.5, "2e3"])), Ok(vec![2000.0]));
        let vector = json!([{"metric": {}, "value": [1, "0.5"]}, {"value": [1, "+Inf"]}]);
        assert_eq!(success("vector", vector), Ok(vec![0.5, f64::INFINITY]));
        assert!(success("scalar", json!([1, "NaN"])).unwrap()[0].is_nan());
        for (kind, result) in [
            ("matrix", json!([])),
            ("string", json!([1, "1"])),
            ("vector", json!([{"histogram": [1, {}]}])),
        ] {
            assert_eq!(success(kind, result), Err(CheckError::Shape), "{kind}");
        }
    }

    #[test]
    fn a_failure_says_whose_it_is_and_quotes_no_stranger() {
        let status = json!({"kind": "Status", "status": "Failure", "message": "no"});
        let error = json!({"status": "error", "error": "no"});
        let no = || "no".to_owned();
        assert_eq!(read(403, status.clone()), Err(CheckError::Forbidden(no())));
        assert_eq!(read(404, status), Err(CheckError::Proxy(no())));
        assert_eq!(read(422, error), Err(CheckError::Prometheus(no())));
        assert_eq!(values_in(200, b"<html>"), Err(CheckError::Foreign(200)));
        let other = json!({"status": "ok", "message": "a password"});
        assert_eq!(read(200, other), Err(CheckError::Foreign(200)));
    }

    #[test]
    fn every_series_must_be_within_the_bounds_and_the_worst_is_shown() {
        let passed = |value| ("Passed".to_owned(), Some(value));
        let breached = |value| ("Breached".to_owned(), value);
        assert_eq!(judged(None, Some(1.0), &[0.2, 1.0, 0.5]), passed(1.0));
        assert_eq!(judged(Some(1.0), None, &[4.0, 2.0]), passed(2.0));
        assert_eq!(judged(Some(1.0), Some(9.0), &[3.0, 8.0]), passed(8.0));
        assert_eq!(
            judged(Some(1.0), Some(9.0), &[10.0, -5.0]),
            breached(Some(-5.0))
        );
        assert_eq!(judged(None, Some(1.0), &[f64::INFINITY]), breached(None));
        assert_eq!(
            judged(None, Some(1.0), &[f64::NAN, 2.0]),
            breached(Some(2.0))
        );
        for values in [&[][..], &[f64::NAN], &[0.5, f64::NAN]] {
            assert_eq!(judged(None, Some(1.0), values), ("NoData".into(), None));
        }
    }
}
