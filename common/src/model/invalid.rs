//! Refusals of a value that name the field it is in.

use std::fmt::Display;

/// A value that is not allowed, and the field that holds it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self {
            field: field.into(),
            problem: problem.into(),
        }
    }

    /// Places the field inside its parent.
    pub fn within(self, parent: impl Display) -> Self {
        Self {
            field: format!("{parent}.{}", self.field),
            ..self
        }
    }
}

/// Names the field that a check was made on.
pub trait AtField<T> {
    fn at(self, field: impl Display) -> Result<T, Invalid>;
}

impl<T, E: Display> AtField<T> for Result<T, E> {
    fn at(self, field: impl Display) -> Result<T, Invalid> {
        self.map_err(|problem| Invalid::new(field.to_string(), problem.to_string()))
    }
}
