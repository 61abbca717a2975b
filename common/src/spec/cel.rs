//! CEL conditions. The interpreter cannot be stopped, so an upper bound on the cost is worked out before it starts.

use std::collections::HashMap;

use cel::{
    Context, IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr},
    parser::Parser,
};
use serde_json::Value;

use crate::text::clip;

const MAX_SOURCE_BYTES: usize = 1024;
/// In about bytes touched; the worst that fits takes some tens of milliseconds.
const MAX_COST: f64 = 20e6;
const STEP_COST: f64 = 50.0;
const REGEX_COST: f64 = 200e3;

pub struct Condition {
    expression: IdedExpr,
    source_bytes: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unanswered {
    TooCostly,
    /// Most often a field that the object does not have yet.
    Error(String),
}

impl Condition {
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!("the expression is over the limit of {MAX_SOURCE_BYTES} bytes"));
        }
        let parser = Parser::new().max_recursion_depth(24).error_recovery_limit(1).enable_optional_syntax(true);
        let expression = parser.parse(source).map_err(|failure| match failure.errors.first() {
            Some(error) => format!("invalid CEL at column {}: {}", error.pos.1, clip(&error.msg, 200)),
            None => "invalid CEL".into(),
        })?;
        let condition = Self { expression, source_bytes: source.len() };
        let estimate = condition.estimate(&Value::Null);
        if let Some(name) = estimate.unknown {
            return Err(format!("{name:?} is not defined; the object is called `object`"));
        }
        if estimate.is_too_costly() {
            return Err("the expression is over the cost limit whatever the object; use fewer nested loops".into());
        }
        Ok(condition)
    }

    pub fn evaluate(&self, object: &Value) -> Result<bool, Unanswered> {
        if self.estimate(object).is_too_costly() {
            return Err(Unanswered::TooCostly);
        }
        let failed = |error: &dyn std::fmt::Display| Unanswered::Error(clip(&error.to_string(), 200));
        let mut context = Context::default();
        context.add_variable_from_value("object", to_cel(object));
        match context.resolve(&self.expression).map_err(|error| failed(&error))? {
            cel::Value::Bool(answer) => Ok(answer),
            _ => Err(failed(&"the expression does not give true or false")),
        }
    }

    fn estimate<'a>(&'a self, object: &'a Value) -> Estimate<'a> {
        let mut estimate = Estimate {
            scope: vec![("object", Bound::of(object))],
            literal: Bound::scalar(self.source_bytes as f64),
            repeats: 1.0,
            cost: 0.0,
            unknown: None,
        };
        estimate.bound(&self.expression);
        estimate
    }
}

/// The library's own conversion makes positive numbers unsigned, and then `replicas - 1` does not type-check.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), to_cel(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

/// The most that an expression's value can be.
#[derive(Clone, Copy)]
struct Bound<'a> {
    /// The value itself, while the expression is a plain path into the object.
    exact: Option<&'a Value>,
    bytes: f64,
    /// Of its largest element.
    element_bytes: f64,
    /// Of the longest list or map anywhere in it.
    length: f64,
}

impl<'a> Bound<'a> {
    fn scalar(bytes: f64) -> Self {
        Self { exact: None, bytes, element_bytes: bytes, length: 0.0 }
    }

    fn of(value: &'a Value) -> Self {
        let bound = match value {
            Value::String(text) => Self::scalar(8.0 + text.len() as f64),
            Value::Array(items) => Self::holding(items.iter().map(Self::of)),
            Value::Object(fields) => {
                Self::holding(fields.iter().map(|(key, value)| Self::of(value).plus(Self::scalar(key.len() as f64))))
            }
            _ => Self::scalar(8.0),
        };
        Self { exact: Some(value), ..bound }
    }

    fn holding(elements: impl Iterator<Item = Self>) -> Self {
        let mut all = Self::scalar(8.0);
        for (index, element) in elements.enumerate() {
            all.bytes += element.bytes;
            all.element_bytes = all.element_bytes.max(element.bytes);
            all.length = all.length.max(element.length).max(index as f64 + 1.0);
        }
        all
    }

    fn plus(self, other: Self) -> Self {
        let element_bytes = self.element_bytes.max(other.element_bytes);
        Self { exact: None, bytes: self.bytes + other.bytes, element_bytes, length: self.length + other.length }
    }

    fn element(self) -> Self {
        Self { exact: None, bytes: self.element_bytes, ..self }
    }
}

struct Estimate<'a> {
    scope: Vec<(&'a str, Bound<'a>)>,
    literal: Bound<'a>,
    /// How often the loops around the current expression may run it.
    repeats: f64,
    cost: f64,
    unknown: Option<&'a str>,
}

impl<'a> Estimate<'a> {
    /// An unbounded value in a loop over nothing costs zero times infinity, which would compare as cheap.
    fn is_too_costly(&self) -> bool {
        self.cost.is_nan() || self.cost > MAX_COST
    }

    fn bound(&mut self, expression: &'a IdedExpr) -> Bound<'a> {
        self.cost += self.repeats * STEP_COST;
        let bound = match &expression.expr {
            Expr::Ident(name) => return self.variable(name),
            Expr::Select(select) => {
                let operand = self.bound(&select.operand);
                return operand.exact.map_or(operand.element(), |value| Bound::of(&value[&select.field]));
            }
            Expr::Call(call) => self.call(call),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::List(list) => Bound::holding(list.elements.iter().map(|element| self.bound(element))),
            Expr::Map(map) => Bound::holding(map.entries.iter().map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => self.bound(&entry.key).plus(self.bound(&entry.value)),
                EntryExpr::StructField(field) => self.bound(&field.value),
            })),
            Expr::Literal(_) | Expr::Unspecified => return self.literal,
            Expr::Struct(_) => Bound::scalar(f64::INFINITY),
        };
        self.cost += self.repeats * bound.bytes;
        bound
    }

    fn variable(&mut self, name: &'a str) -> Bound<'a> {
        const TYPES: &[&str] =
            &["int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type", "optional"];
        let found = self.scope.iter().rev().find(|(known, _)| *known == name).map(|(_, bound)| *bound);
        if found.is_none() && !TYPES.contains(&name) {
            self.unknown = Some(name);
        }
        found.unwrap_or(self.literal)
    }

    fn call(&mut self, call: &'a CallExpr) -> Bound<'a> {
        let operands = call.target.as_deref().into_iter().chain(&call.args);
        let all = operands.fold(Bound::scalar(8.0), |all, operand| all.plus(self.bound(operand)));
        self.cost += self.repeats * all.bytes;
        match call.func_name.as_str() {
            "matches" => self.cost += self.repeats * (REGEX_COST + 100.0 * all.bytes),
            "_==_" | "_!=_" | "_<_" | "_<=_" | "_>_" | "_>=_" | "_&&_" | "_||_" | "!_" | "@in" | "size" => {}
            _ => return all,
        }
        Bound::scalar(8.0)
    }

    fn comprehension(&mut self, comprehension: &'a ComprehensionExpr) -> Bound<'a> {
        let range = self.bound(&comprehension.iter_range);
        let (outer_scope, outer_repeats) = (self.scope.len(), self.repeats);
        let variables = std::iter::once(&comprehension.iter_var).chain(&comprehension.iter_var2);
        self.scope.extend(variables.map(|name| (name.as_str(), range.element())));
        self.scope.push((&comprehension.accu_var, Bound::scalar(8.0)));
        self.repeats *= range.length;
        self.bound(&comprehension.loop_cond);
        let step = self.bound(&comprehension.loop_step);
        self.scope.truncate(outer_scope);
        self.repeats = outer_repeats;
        match comprehension.accu_init.expr {
            Expr::Literal(_) => Bound::scalar(8.0),
            _ => Bound {
                exact: None,
                bytes: step.bytes * range.length,
                element_bytes: step.bytes,
                length: step.length.max(range.length),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn evaluate(source: &str, object: &Value) -> Result<bool, Unanswered> {
        Condition::compile(source).unwrap().evaluate(object)
    }

    #[test]
    fn usual_checks_run_on_large_objects() {
        let conditions = json!([{"type": "Synced", "status": "False"}, {"type": "Ready", "status": "True"}]);
        let object = json!({"metadata": {"generation": 2}, "spec": vec!["x".repeat(100); 20_000], "status": {"seen": 2, "conditions": conditions}});
        assert_eq!(
            evaluate("object.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')", &object),
            Ok(true)
        );
        assert_eq!(
            evaluate("object.status.conditions.filter(c, c.type == 'Synced').all(c, c.status == 'True')", &object),
            Ok(false)
        );
        assert_eq!(
            evaluate("has(object.status) && object.status.seen == object.metadata.generation", &object),
            Ok(true)
        );
        assert_eq!(evaluate("object.status.seen + 1 > 2 && object.status.seen - 3 < 0", &object), Ok(true));
        assert!(matches!(evaluate("object.status.phase == 'Up'", &object), Err(Unanswered::Error(_))));
    }

    #[test]
    fn what_would_run_long_never_starts() {
        let object = json!({"items": vec![1; 3000]});
        let cubic = "object.items.all(a, object.items.all(b, object.items.all(c, a == c)))";
        assert_eq!(evaluate(cubic, &object), Err(Unanswered::TooCostly));
        let doubling = format!("['ab']{}.size() > 0", ".map(a, a+a+a+a+a+a+a+a)".repeat(12));
        let loops = format!("{}true{}", "[1,2,3,4,5,6,7,8,9].all(a, ".repeat(9), ")".repeat(9));
        let masked = format!("[].all(x, A{{}} == 1) && {loops}");
        for source in [doubling, loops, masked] {
            assert!(Condition::compile(&source).err().unwrap().contains("cost limit"));
        }
        assert!(Condition::compile("self.ready").err().unwrap().contains("`object`"));
        assert!(Condition::compile(&format!("{}1{}", "(".repeat(500), ")".repeat(500))).is_err());
    }
}
