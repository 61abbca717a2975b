//! Gives the interpreter only the fields that an expression names, so that the rest of an object
//! costs nothing.

use std::collections::{BTreeMap, HashMap};

use cel::{
    IdedExpr,
    common::{
        ast::Expr,
        types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString},
        value::Val,
    },
};
use serde_json::Value;

use super::{
    OBJECT,
    cost::{MAP_COST, VALUE_COST},
    syntax::{self, Field},
};
use crate::model::evaluator::{Budget, OverBudget};

/// What an expression can see of one value.
#[derive(Default)]
pub(super) struct Projection {
    /// All of it is seen, whatever `fields` says.
    is_whole: bool,
    fields: BTreeMap<String, Projection>,
}

static WHOLE: Projection = Projection {
    is_whole: true,
    fields: BTreeMap::new(),
};

impl Projection {
    pub(super) fn of(expression: &IdedExpr) -> Self {
        let mut projection = Self::default();
        projection.add(expression);
        projection
    }

    fn add(&mut self, expression: &IdedExpr) {
        match self.follow(expression) {
            Some(end) => end.is_whole |= !syntax::is_presence_test(expression),
            None => {
                for child in syntax::children(expression) {
                    self.add(child);
                }
            }
        }
    }

    /// None unless the expression is a plain path into the object. A loop's variable of that name
    /// only adds fields.
    fn follow(&mut self, expression: &IdedExpr) -> Option<&mut Self> {
        if let Expr::Ident(name) = &expression.expr {
            return (name.trim_start_matches('.') == OBJECT).then_some(self);
        }
        let field = Field::read_by(expression)?;
        let parent = self.follow(field.operand)?;
        Some(parent.fields.entry(field.name.into()).or_default())
    }

    /// The library's own conversion makes positive numbers unsigned, and then `replicas - 1` does
    /// not type-check.
    pub(super) fn convert<'v>(
        &self,
        value: &'v Value,
        budget: &mut Budget,
    ) -> Result<Box<dyn Val + 'v>, OverBudget> {
        budget.spend(VALUE_COST)?;
        Ok(match value {
            Value::Null => Box::new(CelNull),
            Value::Bool(flag) => Box::new(CelBool::from(*flag)),
            Value::Number(number) => match number.as_i64() {
                Some(whole) => Box::new(CelInt::from(whole)),
                None => Box::new(CelDouble::from(number.as_f64().unwrap_or_default())),
            },
            Value::String(text) => Box::new(CelString::from(text.as_str())),
            Value::Array(items) => {
                let mut list = Vec::new();
                if self.is_whole {
                    for item in items {
                        list.push(WHOLE.convert(item, budget)?);
                    }
                }
                Box::new(CelList::from(list))
            }
            Value::Object(fields) => {
                budget.spend(MAP_COST)?;
                let mut map = HashMap::new();
                for (name, field) in fields {
                    budget.spend(VALUE_COST + name.len() as u64)?;
                    let projection = if self.is_whole {
                        Some(&WHOLE)
                    } else {
                        self.fields.get(name)
                    };
                    if let Some(projection) = projection {
                        map.insert(
                            CelMapKey::from(name.as_str()),
                            projection.convert(field, budget)?,
                        );
                    }
                }
                Box::new(CelMap::from(map))
            }
        })
    }
}
