//! `matches`, in place of the library's, which compiles its pattern at each call and without a
//! limit.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, OnceLock},
};

use cel::{
    Context, ExecutionError, FunctionContext, IdedExpr,
    common::{ast::Expr, types::CelString},
};
use parking_lot::Mutex;

use super::{
    pattern::{Pattern, PatternError},
    syntax,
};
use crate::model::evaluator::{Budget, OverBudget};

/// The library lets none of its own functions be replaced. No user can write this name.
pub(super) const FUNCTION: &str = "@matches";

type CompiledPatterns = HashMap<String, Result<Pattern, PatternError>>;

/// The patterns that are written out in an expression. They are compiled once, when they are first
/// needed.
#[derive(Default)]
pub(super) struct LiteralPatterns {
    sources: BTreeSet<String>,
    compiled: OnceLock<Arc<CompiledPatterns>>,
}

impl LiteralPatterns {
    /// Points the expression's calls of `matches` at [`FUNCTION`].
    pub(super) fn redirect_calls(expression: &mut IdedExpr) -> Self {
        let mut literals = Self::default();
        literals.visit(expression);
        literals
    }

    fn visit(&mut self, expression: &mut IdedExpr) {
        if let Expr::Call(call) = &mut expression.expr
            && call.func_name.trim_start_matches('.') == "matches"
        {
            call.func_name = FUNCTION.into();
            if let Some(target) = call.target.take() {
                call.args.insert(0, *target);
            }
            if let Some(source) = call.args.get(1).and_then(syntax::text) {
                self.sources.insert(source.into());
            }
        }
        for child in syntax::children_mut(expression) {
            self.visit(child);
        }
    }

    /// One budget covers them all, and so also bounds the memory that they keep.
    fn compiled(&self) -> &Arc<CompiledPatterns> {
        self.compiled.get_or_init(|| {
            let mut budget = Budget::FULL;
            let compile = |source: &String| (source.clone(), Pattern::compile(source, &mut budget));
            Arc::new(self.sources.iter().map(compile).collect())
        })
    }

    pub(super) fn check(&self) -> Result<(), PatternError> {
        for source in &self.sources {
            if let Err(error) = &self.compiled()[source] {
                return Err(error.clone());
            }
        }
        Ok(())
    }

    /// Lets `context` match for as long as `budget` lasts.
    pub(super) fn install(
        &self,
        context: &mut Context,
        budget: Budget,
    ) -> Result<Matcher, OverBudget> {
        // Compiling them is not trivial.
        if budget.is_trivial() && !self.sources.is_empty() && self.compiled.get().is_none() {
            return Err(OverBudget);
        }
        let state = MatcherState {
            literals: self.compiled().clone(),
            computed: HashMap::new(),
            budget,
            is_over_budget: false,
        };
        let state = Arc::new(Mutex::new(state));
        let matcher = Matcher(state.clone());
        // This fails only for a name that the library has.
        let _added = context.add_function(FUNCTION, move |call: &FunctionContext| {
            state.lock().call(call)
        });
        Ok(matcher)
    }
}

/// The matching of one evaluation.
pub(super) struct Matcher(Arc<Mutex<MatcherState>>);

impl Matcher {
    pub(super) fn check_budget(&self) -> Result<(), OverBudget> {
        if self.0.lock().is_over_budget {
            Err(OverBudget)
        } else {
            Ok(())
        }
    }
}

struct MatcherState {
    literals: Arc<CompiledPatterns>,
    /// The patterns that the expression builds as it runs.
    computed: CompiledPatterns,
    budget: Budget,
    is_over_budget: bool,
}

impl MatcherState {
    fn call(&mut self, call: &FunctionContext) -> Result<bool, ExecutionError> {
        let failure =
            |problem: &dyn ToString| ExecutionError::function_error("matches", problem.to_string());
        let texts: Vec<_> = call
            .args
            .iter()
            .map(|argument| argument.downcast_ref::<CelString>())
            .collect();
        let [Some(text), Some(source)] = texts[..] else {
            return Err(failure(&"it takes a string and a pattern"));
        };
        let outcome = self.is_match(text.inner(), source.inner());
        self.is_over_budget |= outcome == Err(PatternError::TooCostly);
        outcome.map_err(|error| failure(&error))
    }

    fn is_match(&mut self, text: &str, source: &str) -> Result<bool, PatternError> {
        if self.is_over_budget {
            return Err(PatternError::TooCostly);
        }
        let pattern = match self.literals.get(source) {
            Some(literal) => literal,
            None => self
                .computed
                .entry(source.into())
                .or_insert_with(|| Pattern::compile(source, &mut self.budget)),
        };
        match pattern {
            Ok(pattern) => Ok(pattern.is_match(text, &mut self.budget)?),
            Err(error) => Err(error.clone()),
        }
    }
}
