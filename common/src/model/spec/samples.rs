//! What the property tests of CEL and JSONPath share: objects with few names, so that random paths
//! find something.

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::{Value, json};

pub(super) const NAMES: &[&str] = &["a", "b", "c"];

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` ask for more cases, or other ones.
pub(super) fn seeded() -> ProptestConfig {
    let config = ProptestConfig {
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let rng_seed = if config.rng_seed == RngSeed::Random {
        RngSeed::Fixed(1)
    } else {
        config.rng_seed
    };
    ProptestConfig { rng_seed, ..config }
}

pub(super) fn object() -> impl Strategy<Value = Value> {
    let scalars = [
        json!(null),
        json!(true),
        json!(0),
        json!(1),
        json!(-1.5),
        json!(i64::MIN),
        json!("a"),
        json!("é"),
    ];
    let value = select(scalars.to_vec()).prop_recursive(3, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((select(NAMES), inner), 0..4).prop_map(Value::from_iter),
        ]
    });
    prop::collection::vec(value, NAMES.len())
        .prop_map(|values| NAMES.iter().copied().zip(values).collect())
}

/// One of `forms`, with a part in place of each `#`.
pub(super) fn filled(
    forms: &'static [&'static str],
    part: BoxedStrategy<String>,
) -> BoxedStrategy<String> {
    let fill = |(form, parts): (&str, [String; 3])| {
        parts
            .iter()
            .fold(form.to_owned(), |text, part| text.replacen('#', part, 1))
    };
    (select(forms), [part.clone(), part.clone(), part])
        .prop_map(fill)
        .boxed()
}

/// With a few characters replaced, as by typos.
pub(super) fn damaged(text: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    let stray = select("\\'\"()[]{}.,?:@$*-!`0é\n ".chars().collect::<Vec<_>>());
    (text, prop::collection::vec((any::<Index>(), stray), 1..4)).prop_map(|(text, typos)| {
        let mut characters: Vec<_> = text.chars().collect();
        for (place, stray) in typos {
            *place.get_mut(&mut characters) = stray;
        }
        characters.into_iter().collect()
    })
}
