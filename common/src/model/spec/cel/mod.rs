//! CEL conditions. The interpreter cannot be stopped, so an upper bound on the cost is worked out
//! before it starts. Only regular expressions, which it leaves to us, are charged as they run.

mod cost;
mod matching;
mod pattern;
mod projection;
#[cfg(test)]
mod properties;
mod scan;
mod states;
mod syntax;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};

use cel::{Context, Env, IdedExpr, ParseErrors, common::types::CelBool, parser::Parser};
use serde_json::Value;

pub use self::pattern::PatternError;
use self::{matching::LiteralPatterns, projection::Projection};
use crate::model::{
    evaluator::{self, Budget, OverBudget, Panicked, Stopped},
    text::clip,
};

const MAX_SOURCE_BYTES: usize = 1024;
const OBJECT: &str = "object";

static STANDARD_LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

/// A compiled CEL expression that says true or false of an object.
pub struct Condition {
    expression: IdedExpr,
    projection: Projection,
    patterns: LiteralPatterns,
}

/// Why a condition has no answer for an object.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvaluationError {
    #[error("the expression is over the cost limit for this object")]
    TooCostly,
    #[error("the expression does not give true or false")]
    NotBoolean,
    #[error(transparent)]
    Panicked(#[from] Panicked),
    /// The interpreter's message. Most often a field that the object does not have yet.
    #[error("{0}")]
    Interpreter(String),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ExpressionError {
    #[error("the expression is over the limit of {MAX_SOURCE_BYTES} bytes")]
    TooLong,
    #[error("the expression is over the cost limit whatever the object; use fewer nested loops")]
    TooCostly,
    #[error("invalid CEL at column {column}: {problem}")]
    Syntax { column: isize, problem: String },
    #[error("invalid CEL")]
    Malformed,
    #[error("{0:?} is not defined; the object is called `{OBJECT}`")]
    Undefined(String),
    #[error(transparent)]
    Pattern(#[from] PatternError),
    #[error(transparent)]
    Panicked(#[from] Panicked),
}

impl Condition {
    /// Takes whatever any release has stored, however costly. [`Self::check`] is for what is new.
    pub fn compile(source: &str) -> Result<Self, ExpressionError> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(ExpressionError::TooLong);
        }
        evaluator::compile(|| Self::parse(source))
    }

    /// Refuses an expression that no object could get an answer from, or that has a pattern which
    /// cannot be used.
    pub fn check(&self) -> Result<(), ExpressionError> {
        evaluator::compile(|| {
            self.patterns.check()?;
            let mut budget = Budget::FULL;
            cost::charge(&self.expression, &Value::Null, &mut budget)
                .map_err(|OverBudget| ExpressionError::TooCostly)
        })
    }

    pub fn evaluate(&self, object: &Value) -> Result<bool, EvaluationError> {
        match evaluator::run(|budget| self.evaluate_within(object, budget)) {
            Ok(answer) => answer,
            Err(Stopped::OverBudget) => Err(EvaluationError::TooCostly),
            Err(Stopped::Panicked) => Err(Panicked.into()),
        }
    }

    fn parse(source: &str) -> Result<Self, ExpressionError> {
        let parser = Parser::new()
            .max_recursion_depth(24)
            .error_recovery_limit(1)
            .enable_optional_syntax(true);
        let mut expression = parser.parse(source).map_err(syntax_error)?;
        if let Some(name) = syntax::undefined_name(&expression) {
            return Err(ExpressionError::Undefined(name.into()));
        }
        let patterns = LiteralPatterns::redirect_calls(&mut expression);
        let projection = Projection::of(&expression);
        Ok(Self {
            expression,
            projection,
            patterns,
        })
    }

    fn evaluate_within(
        &self,
        object: &Value,
        mut budget: Budget,
    ) -> Result<Result<bool, EvaluationError>, OverBudget> {
        cost::charge(&self.expression, object, &mut budget)?;
        let mut context = Context::with_env(STANDARD_LIBRARY.clone());
        context.add_variable_as_val(OBJECT, self.projection.convert(object, &mut budget)?);
        let matcher = self.patterns.install(&mut context, budget)?;
        let outcome = cel::Value::resolve_val(&self.expression, &context);
        // `||` and `exists` pass over errors, so the outcome may not show this.
        matcher.check_budget()?;
        Ok(match outcome {
            Ok(value) => match value.downcast_ref::<CelBool>() {
                Some(answer) => Ok(*answer.inner()),
                None => Err(EvaluationError::NotBoolean),
            },
            Err(error) => Err(EvaluationError::Interpreter(clip(&error.to_string(), 200))),
        })
    }
}

fn syntax_error(failure: ParseErrors) -> ExpressionError {
    match failure.errors.first() {
        Some(error) => ExpressionError::Syntax {
            column: error.pos.1,
            problem: clip(&error.msg, 200),
        },
        None => ExpressionError::Malformed,
    }
}
