//! An upper bound on what the interpreter does with one expression and one object.

use std::collections::HashMap;

use cel::{
    IdedExpr,
    common::ast::{
        CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedEntryExpr, LiteralValue, operators,
    },
};
use serde_json::Value;

use super::{
    OBJECT, matching,
    syntax::{self, Field},
};
use crate::model::evaluator::{Budget, OverBudget};

/// Of making, copying or comparing one value. Text costs one more for each byte.
pub(super) const VALUE_COST: u64 = 50;
/// What a map costs beyond that and its entries.
pub(super) const MAP_COST: u64 = 100;
const STEP_COST: f64 = 70.0;
/// A name is looked up in each loop around it, and a path once for each of its fields.
const SCOPE_COST: f64 = 15.0;
/// The text of the largest double.
const NUMBER_BYTES: usize = 330;

/// Spends the bound, and the cost of working it out.
pub(super) fn charge(
    expression: &IdedExpr,
    object: &Value,
    budget: &mut Budget,
) -> Result<(), OverBudget> {
    let mut estimate = CostEstimator {
        object,
        variables: Vec::new(),
        measured: HashMap::new(),
        repeats: 1.0,
        budget,
    };
    estimate.bound(expression)?;
    Ok(())
}

/// The most that an expression's value can be.
#[derive(Clone, Copy)]
struct Bound {
    /// The cost of copying it.
    weight: f64,
    /// Of its heaviest element.
    element_weight: f64,
    /// How many elements it has.
    length: f64,
    /// Of the longest list or map inside it.
    inner_length: f64,
}

impl Bound {
    const SCALAR: Self = Self::text(0);
    const EMPTY_MAP: Self = Self::text(MAP_COST as usize);

    const fn text(bytes: usize) -> Self {
        let weight = VALUE_COST as f64 + bytes as f64;
        Self {
            weight,
            element_weight: weight,
            length: 0.0,
            inner_length: 0.0,
        }
    }

    fn of(value: &Value, budget: &mut Budget) -> Result<Self, OverBudget> {
        budget.spend(VALUE_COST / 4)?;
        match value {
            Value::String(text) => Ok(Self::text(text.len())),
            Value::Array(items) => {
                let mut list = Self::SCALAR;
                for item in items {
                    list = list.with_element(Self::of(item, budget)?);
                }
                Ok(list)
            }
            Value::Object(fields) => {
                let mut map = Self::EMPTY_MAP;
                for (name, field) in fields {
                    let entry = Self::of(field, budget)?.plus(Self::text(name.len()));
                    map = map.with_element(entry);
                }
                Ok(map)
            }
            _ => Ok(Self::SCALAR),
        }
    }

    fn with_element(self, element: Self) -> Self {
        Self {
            weight: self.weight + element.weight,
            element_weight: self.element_weight.max(element.weight),
            length: self.length + 1.0,
            inner_length: self
                .inner_length
                .max(element.length)
                .max(element.inner_length),
        }
    }

    /// Either of the two, or both joined.
    fn plus(self, other: Self) -> Self {
        Self {
            weight: self.weight + other.weight,
            element_weight: self.element_weight.max(other.element_weight),
            length: self.length + other.length,
            inner_length: self.inner_length.max(other.inner_length),
        }
    }

    fn element(self) -> Self {
        Self {
            weight: self.element_weight,
            length: self.inner_length,
            ..self
        }
    }
}

/// Walks an expression, and spends the most that each part of it can cost.
struct CostEstimator<'a> {
    object: &'a Value,
    /// Those of the loops around the current expression, outermost first.
    variables: Vec<(&'a str, Bound)>,
    /// Of the object's values, by address, so that each is walked once.
    measured: HashMap<*const Value, Bound>,
    /// How often those loops may run it.
    repeats: f64,
    budget: &'a mut Budget,
}

impl<'a> CostEstimator<'a> {
    /// Spends `cost` for each time that the current expression may run.
    fn spend(&mut self, cost: f64) -> Result<(), OverBudget> {
        let cost = self.repeats * cost;
        // An unbounded value in a loop over nothing costs zero times infinity, which would be cast
        // to zero.
        self.budget
            .spend(if cost.is_nan() { u64::MAX } else { cost as u64 })
    }

    /// Spends the cost of evaluating the expression, and returns the bound on its value.
    fn bound(&mut self, expression: &'a IdedExpr) -> Result<Bound, OverBudget> {
        if let Some(field) = Field::read_by(expression) {
            return self.field(expression, &field);
        }
        self.spend(STEP_COST)?;
        let made = match &expression.expr {
            Expr::Ident(name) => return self.variable(name),
            Expr::Literal(LiteralValue::String(text)) => {
                return Ok(Bound::text(text.inner().len()));
            }
            Expr::Literal(LiteralValue::Bytes(bytes)) => {
                return Ok(Bound::text(bytes.inner().len()));
            }
            Expr::Literal(_) | Expr::Select(_) | Expr::Unspecified => return Ok(Bound::SCALAR),
            Expr::Struct(_) => return Err(OverBudget),
            Expr::Call(call) => return self.call(call),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Expr::List(list) => self.list(&list.elements)?,
            Expr::Map(map) => self.map(&map.entries)?,
        };
        self.spend(made.weight)?;
        Ok(made)
    }

    fn list(&mut self, elements: &'a [IdedExpr]) -> Result<Bound, OverBudget> {
        let mut list = Bound::SCALAR;
        for element in elements {
            list = list.with_element(self.bound(element)?);
        }
        Ok(list)
    }

    fn map(&mut self, entries: &'a [IdedEntryExpr]) -> Result<Bound, OverBudget> {
        let mut map = Bound::EMPTY_MAP;
        for entry in entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else {
                return Err(OverBudget);
            };
            let key = self.bound(&entry.key)?;
            let value = self.bound(&entry.value)?;
            map = map.with_element(key.plus(value));
        }
        Ok(map)
    }

    fn field(&mut self, expression: &'a IdedExpr, field: &Field<'a>) -> Result<Bound, OverBudget> {
        let found = match self.exact(expression) {
            Some(value) => self.exact_field(expression, value)?,
            None => {
                self.charge_lookup(expression)?;
                let found = self.bound(field.operand)?.element();
                // A field of an optional is copied, and any variable of a loop may hold one.
                self.spend(found.weight)?;
                found
            }
        };
        Ok(if syntax::is_presence_test(expression) {
            Bound::SCALAR
        } else {
            found
        })
    }

    fn exact_field(
        &mut self,
        expression: &'a IdedExpr,
        value: &'a Value,
    ) -> Result<Bound, OverBudget> {
        for step in path(expression) {
            self.charge_lookup(step)?;
            if let Some(copied) = self.exact(step)
                && path(step).any(is_optional)
            {
                let copy = self.measure(copied)?;
                self.spend(copy.weight)?;
            }
        }
        if syntax::is_presence_test(expression) {
            Ok(Bound::SCALAR)
        } else {
            self.measure(value)
        }
    }

    fn charge_lookup(&mut self, expression: &IdedExpr) -> Result<(), OverBudget> {
        let lookups = self.variables.len() + path(expression).count();
        self.spend(STEP_COST + SCOPE_COST * lookups as f64)
    }

    /// The value itself, if the expression is a plain path into the object.
    fn exact(&self, expression: &IdedExpr) -> Option<&'a Value> {
        if let Expr::Ident(name) = &expression.expr {
            return self.is_object(name).then_some(self.object);
        }
        let field = Field::read_by(expression)?;
        Some(&self.exact(field.operand)?[field.name])
    }

    /// A leading dot passes over the variables of loops, even one that has the dot in its name.
    fn is_object(&self, name: &str) -> bool {
        match name.strip_prefix('.') {
            Some(global) => global == OBJECT,
            None => name == OBJECT && self.variables.iter().all(|(known, _)| *known != OBJECT),
        }
    }

    fn measure(&mut self, value: &'a Value) -> Result<Bound, OverBudget> {
        let address = std::ptr::from_ref(value);
        if let Some(known) = self.measured.get(&address) {
            return Ok(*known);
        }
        let bound = Bound::of(value, self.budget)?;
        self.measured.insert(address, bound);
        Ok(bound)
    }

    fn variable(&mut self, name: &str) -> Result<Bound, OverBudget> {
        self.spend(SCOPE_COST * self.variables.len() as f64)?;
        if self.is_object(name) {
            return self.measure(self.object);
        }
        let found = self
            .variables
            .iter()
            .rev()
            .find(|(known, _)| *known == name);
        Ok(found.map_or(Bound::SCALAR, |(_, bound)| *bound))
    }

    fn call(&mut self, call: &'a CallExpr) -> Result<Bound, OverBudget> {
        use operators::*;
        let operands = call.target.as_deref().into_iter().chain(&call.args);
        let operands = operands
            .map(|operand| self.bound(operand))
            .collect::<Result<Vec<_>, _>>()?;
        let all = operands.iter().copied().fold(Bound::SCALAR, Bound::plus);
        self.spend(all.weight)?;
        if let (IN, [wanted, list]) = (call.func_name.as_str(), &operands[..]) {
            // Each number that it is compared with copies it into an error, and drops that.
            self.spend(list.length * wanted.weight)?;
        }
        match call.func_name.as_str() {
            EQUALS
            | NOT_EQUALS
            | LESS
            | LESS_EQUALS
            | GREATER
            | GREATER_EQUALS
            | IN
            | LOGICAL_AND
            | LOGICAL_OR
            | LOGICAL_NOT
            | NOT_STRICTLY_FALSE
            | matching::FUNCTION
            | "size"
            | "hasValue" => Ok(Bound::SCALAR),
            INDEX | OPT_INDEX => Ok(all.element()),
            "string" => {
                self.spend(NUMBER_BYTES as f64)?;
                Ok(all.plus(Bound::text(NUMBER_BYTES)))
            }
            _ => {
                self.spend(all.weight)?;
                Ok(all)
            }
        }
    }

    fn comprehension(&mut self, comprehension: &'a ComprehensionExpr) -> Result<Bound, OverBudget> {
        let range = self.bound(&comprehension.iter_range)?;
        // Setting the loop up, and a copy of each element for its variable.
        self.spend(4.0 * STEP_COST + range.weight)?;
        let outer_repeats = self.repeats;
        self.repeats *= range.length;
        self.variables
            .push((&comprehension.iter_var, range.element()));
        self.spend(STEP_COST)?;
        self.bound(&comprehension.loop_cond)?;
        let step = self.bound(&comprehension.loop_step)?;
        self.variables.pop();
        self.repeats = outer_repeats;
        Ok(match comprehension.accu_init.expr {
            Expr::Literal(_) => Bound::SCALAR,
            _ => Bound {
                weight: Bound::SCALAR.weight + step.element_weight * range.length,
                length: range.length,
                ..step
            },
        })
    }
}

/// `a.b.c`, `a.b` and `a`.
fn path(expression: &IdedExpr) -> impl Iterator<Item = &IdedExpr> {
    std::iter::successors(Some(expression), |step| Some(Field::read_by(step)?.operand))
}

fn is_optional(step: &IdedExpr) -> bool {
    matches!(&step.expr, Expr::Call(call) if call.func_name != operators::INDEX)
}
