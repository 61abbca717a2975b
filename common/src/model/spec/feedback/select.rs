//! Follows a parsed JSONPath through an object, and charges each step to a budget. The library's
//! evaluator cannot be stopped.

use std::{borrow::Cow, cmp::Ordering};

use jsonpath_rust::parser::model::{
    Comparable, Comparison, Filter, FilterAtom, FnArg, Literal, Segment, Selector, SingularQuery,
    SingularQuerySegment, Test, TestFunction,
};
use serde_json::Value;

use crate::model::evaluator::{Budget, OverBudget};

const STEP_COST: u64 = 50;

type Result<T> = std::result::Result<T, OverBudget>;
/// None where a path leads to nothing.
type Operand<'a> = Option<Cow<'a, Value>>;

/// Whose meaning a path has, where the two differ.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    /// It starts with `$`.
    Standard,
    Kubectl,
}

/// One evaluation of a path on an object.
pub(super) struct Selection<'a> {
    pub(super) root: &'a Value,
    pub(super) dialect: Dialect,
    pub(super) budget: Budget,
}

impl<'a> Selection<'a> {
    pub(super) fn follow(
        &mut self,
        segments: &[Segment],
        start: &'a Value,
    ) -> Result<Vec<&'a Value>> {
        let mut values = vec![start];
        for segment in segments {
            values = self.apply_segment(segment, &values)?;
        }
        Ok(values)
    }

    fn charge_step(&mut self) -> Result<()> {
        self.budget.spend(STEP_COST)
    }

    fn apply_segment(&mut self, segment: &Segment, values: &[&'a Value]) -> Result<Vec<&'a Value>> {
        self.charge_step()?;
        let selectors = match segment {
            Segment::Descendant(inner) => {
                let all = self.with_descendants(values)?;
                return self.apply_segment(inner, &all);
            }
            Segment::Selector(selector) => std::slice::from_ref(selector),
            Segment::Selectors(selectors) => selectors,
        };
        // kubectl takes each member of a union through all the values before the next.
        let group_size = if self.dialect == Dialect::Kubectl {
            values.len().max(1)
        } else {
            1
        };
        let mut found = Vec::new();
        for group in values.chunks(group_size) {
            for selector in selectors {
                for value in group {
                    self.select(selector, value, &mut found)?;
                }
            }
        }
        Ok(found)
    }

    fn with_descendants(&mut self, values: &[&'a Value]) -> Result<Vec<&'a Value>> {
        let mut all = Vec::new();
        let mut pending: Vec<_> = values.iter().rev().copied().collect();
        while let Some(value) = pending.pop() {
            all.push(value);
            for child in children(value).rev() {
                self.charge_step()?;
                pending.push(child);
            }
        }
        Ok(all)
    }

    fn select(
        &mut self,
        selector: &Selector,
        value: &'a Value,
        found: &mut Vec<&'a Value>,
    ) -> Result<()> {
        self.charge_step()?;
        match selector {
            Selector::Name(name) => found.extend(value.get(name)),
            Selector::Index(index) => found.extend(item(value, *index)),
            Selector::Slice(start, end, stride) => {
                let items = value.as_array().map_or(&[][..], Vec::as_slice);
                for index in slice_indexes(items.len() as i64, *start, *end, stride.unwrap_or(1)) {
                    self.charge_step()?;
                    found.push(&items[index as usize]);
                }
            }
            Selector::Wildcard => {
                for child in children(value) {
                    self.charge_step()?;
                    found.push(child);
                }
            }
            Selector::Filter(filter) => {
                for child in children(value) {
                    if self.passes(filter, child)? {
                        found.push(child);
                    }
                }
            }
        }
        Ok(())
    }

    fn passes(&mut self, filter: &Filter, value: &'a Value) -> Result<bool> {
        self.charge_step()?;
        match filter {
            Filter::Or(all) => {
                for filter in all {
                    if self.passes(filter, value)? {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
            Filter::And(all) => {
                for filter in all {
                    if !self.passes(filter, value)? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            Filter::Atom(FilterAtom::Filter { expr, not }) => Ok(self.passes(expr, value)? != *not),
            Filter::Atom(FilterAtom::Test { expr, not }) => {
                Ok(self.matches(expr, value)?.is_empty() == *not)
            }
            Filter::Atom(FilterAtom::Comparison(comparison)) => self.compare(comparison, value),
        }
    }

    fn matches(&mut self, test: &Test, value: &'a Value) -> Result<Vec<&'a Value>> {
        match test {
            Test::RelQuery(segments) => self.follow(segments, value),
            Test::AbsQuery(query) => self.follow(&query.segments, self.root),
            Test::Function(function) => match self.call(function, value)? {
                Some(Cow::Borrowed(found)) => Ok(vec![found]),
                _ => Ok(Vec::new()),
            },
        }
    }

    fn compare(&mut self, comparison: &Comparison, value: &'a Value) -> Result<bool> {
        let (left, right) = comparison.vals();
        let left = self.operand(left, value)?;
        let right = self.operand(right, value)?;
        let order = match (left, right) {
            (Some(left), Some(right)) => self.order(&left, &right)?,
            _ if self.dialect == Dialect::Kubectl => return Ok(false),
            (None, None) => Some(Ordering::Equal),
            _ => None,
        };
        Ok(match comparison {
            Comparison::Eq(..) => order.is_some_and(Ordering::is_eq),
            Comparison::Ne(..) => !order.is_some_and(Ordering::is_eq),
            Comparison::Gt(..) => order.is_some_and(Ordering::is_gt),
            Comparison::Gte(..) => order.is_some_and(Ordering::is_ge),
            Comparison::Lt(..) => order.is_some_and(Ordering::is_lt),
            Comparison::Lte(..) => order.is_some_and(Ordering::is_le),
        })
    }

    fn order(&mut self, left: &Value, right: &Value) -> Result<Option<Ordering>> {
        self.charge_read(left)?;
        Ok(match (left, right) {
            (Value::Number(left), Value::Number(right)) => {
                left.as_f64().partial_cmp(&right.as_f64())
            }
            (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
            _ => (left == right).then_some(Ordering::Equal),
        })
    }

    fn charge_read(&mut self, value: &Value) -> Result<()> {
        let bytes = match value {
            Value::String(text) => text.len(),
            Value::Object(fields) => fields.keys().map(String::len).sum(),
            _ => 0,
        };
        self.budget.spend(STEP_COST + bytes as u64)?;
        for child in children(value) {
            self.charge_read(child)?;
        }
        Ok(())
    }

    fn operand(&mut self, operand: &Comparable, value: &'a Value) -> Result<Operand<'a>> {
        let (start, segments) = match operand {
            Comparable::Literal(written) => return Ok(Some(Cow::Owned(literal(written)))),
            Comparable::Function(function) => return self.call(function, value),
            Comparable::SingularQuery(SingularQuery::Current(segments)) => (value, segments),
            Comparable::SingularQuery(SingularQuery::Root(segments)) => (self.root, segments),
        };
        self.budget.spend(STEP_COST * segments.len() as u64)?;
        let found = segments
            .iter()
            .try_fold(start, |value, segment| match segment {
                SingularQuerySegment::Index(index) => item(value, *index),
                SingularQuerySegment::Name(name) => value.get(name),
            });
        Ok(found.map(Cow::Borrowed))
    }

    fn call(&mut self, function: &TestFunction, value: &'a Value) -> Result<Operand<'a>> {
        let Some(argument) = argument(function) else {
            return Ok(None);
        };
        let mut values: Vec<Cow<Value>> = match argument {
            FnArg::Literal(written) => vec![Cow::Owned(literal(written))],
            FnArg::Filter(filter) => vec![Cow::Owned(self.passes(filter, value)?.into())],
            FnArg::Test(test) => match &**test {
                Test::Function(inner) => self.call(inner, value)?.into_iter().collect(),
                query => self
                    .matches(query, value)?
                    .into_iter()
                    .map(Cow::Borrowed)
                    .collect(),
            },
        };
        let number = match (function, &values[..]) {
            (TestFunction::Value(_), [_]) => return Ok(values.pop()),
            (TestFunction::Value(_), _) | (TestFunction::Length(_), []) => None,
            (TestFunction::Length(_), [only]) => self.length(only)?,
            _ => Some(values.len()),
        };
        Ok(number.map(|number| Cow::Owned(number.into())))
    }

    fn length(&mut self, value: &Value) -> Result<Option<usize>> {
        Ok(match value {
            Value::String(text) => {
                self.budget.spend(text.len() as u64)?;
                Some(text.chars().count())
            }
            Value::Array(items) => Some(items.len()),
            Value::Object(fields) => Some(fields.len()),
            _ => None,
        })
    }
}

/// False if the path calls a function of two arguments, such as `match` and `search` with their
/// regular expressions.
pub(super) fn supports(segments: &[Segment]) -> bool {
    let supports_selector = |selector: &Selector| match selector {
        Selector::Filter(filter) => supports_filter(filter),
        _ => true,
    };
    segments.iter().all(|segment| match segment {
        Segment::Descendant(inner) => supports(std::slice::from_ref(inner)),
        Segment::Selector(selector) => supports_selector(selector),
        Segment::Selectors(selectors) => selectors.iter().all(supports_selector),
    })
}

fn supports_filter(filter: &Filter) -> bool {
    match filter {
        Filter::Or(all) | Filter::And(all) => all.iter().all(supports_filter),
        Filter::Atom(FilterAtom::Filter { expr, .. }) => supports_filter(expr),
        Filter::Atom(FilterAtom::Test { expr, .. }) => supports_test(expr),
        Filter::Atom(FilterAtom::Comparison(comparison)) => {
            let (left, right) = comparison.vals();
            supports_operand(left) && supports_operand(right)
        }
    }
}

fn supports_operand(operand: &Comparable) -> bool {
    match operand {
        Comparable::Function(function) => supports_function(function),
        _ => true,
    }
}

fn supports_test(test: &Test) -> bool {
    match test {
        Test::RelQuery(segments) => supports(segments),
        Test::AbsQuery(query) => supports(&query.segments),
        Test::Function(function) => supports_function(function),
    }
}

fn supports_function(function: &TestFunction) -> bool {
    argument(function).is_some_and(|argument| match argument {
        FnArg::Literal(_) => true,
        FnArg::Test(test) => supports_test(test),
        FnArg::Filter(filter) => supports_filter(filter),
    })
}

fn argument(function: &TestFunction) -> Option<&FnArg> {
    match function {
        TestFunction::Length(argument) => Some(argument),
        TestFunction::Count(argument) | TestFunction::Value(argument) => Some(argument),
        TestFunction::Match(..) | TestFunction::Search(..) | TestFunction::Custom(..) => None,
    }
}

fn literal(written: &Literal) -> Value {
    match written {
        Literal::Int(number) => (*number).into(),
        Literal::Float(number) => (*number).into(),
        Literal::String(text) => text.as_str().into(),
        Literal::Bool(flag) => (*flag).into(),
        Literal::Null => Value::Null,
    }
}

fn children(value: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    let fields = value
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.values());
    value.as_array().into_iter().flatten().chain(fields)
}

fn item(list: &Value, index: i64) -> Option<&Value> {
    let items = list.as_array()?;
    items.get(usize::try_from(from_start(index, items.len() as i64)).ok()?)
}

/// A negative index counts from the end.
fn from_start(index: i64, length: i64) -> i64 {
    if index < 0 { length + index } else { index }
}

/// The indexes that `[start:end:stride]` selects.
fn slice_indexes(
    length: i64,
    start: Option<i64>,
    end: Option<i64>,
    stride: i64,
) -> impl Iterator<Item = i64> {
    let lowest = if stride < 0 { -1 } else { 0 };
    let highest = length + lowest;
    let clamp = |index| from_start(index, length).clamp(lowest, highest);
    let start = start.map_or(if stride < 0 { highest } else { lowest }, clamp);
    let end = end.map_or(if stride < 0 { lowest } else { highest }, clamp);
    let indexes = std::iter::successors(Some(start), move |index| index.checked_add(stride));
    indexes.take_while(move |index| (end - index).signum() * stride.signum() > 0)
}
