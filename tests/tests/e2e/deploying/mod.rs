//! The charts and `towline join`, as far as no pod must run. The rest is in `tests/node`.

mod joining;
mod rendering;

use towline_tests::prelude::*;

fn parse(yaml: &str) -> Result<Vec<Value>> {
    towline_common::model::manifest::documents(yaml)
        .map(|document| Ok(document?.value))
        .collect()
}
