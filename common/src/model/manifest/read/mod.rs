//! Turns YAML or JSON text into JSON values, one document at a time.

mod document;
mod duplicates;
mod json;
mod scalar;
mod yaml;

pub use document::{Document, SyntaxError, SyntaxProblem};

type Documents<'a> = Box<dyn Iterator<Item = Result<Document, SyntaxError>> + 'a>;

/// The documents of a text that are not empty, one at a time, so that only one is in memory. It
/// ends after the first error.
pub fn documents(text: &str) -> Documents<'_> {
    let mut all = in_either_syntax(text.trim_start_matches('\u{feff}'));
    let mut has_failed = false;
    Box::new(std::iter::from_fn(move || {
        while !has_failed {
            match all.next()? {
                Ok(document) if document.value.is_null() => {}
                Ok(document) => return Some(Ok(document)),
                Err(error) => {
                    has_failed = true;
                    return Some(Err(error));
                }
            }
        }
        None
    }))
}

/// YAML in flow style also starts with a brace, so JSON is tried and not assumed.
fn in_either_syntax(text: &str) -> Documents<'_> {
    if json::starts_with_collection(text) {
        let Err(json_error) = json::check(text) else {
            return Box::new(json::documents(text));
        };
        // A quoted first key shows that the author meant JSON, whose error says more than YAML's.
        if json::has_quoted_first_key(text) && yaml::documents(text).any(|read| read.is_err()) {
            return Box::new(std::iter::once(Err(json_error)));
        }
    }
    Box::new(yaml::documents(text))
}
