//! Expressions from a grammar. They run without the guard, so that a panic fails the test.

use proptest::{prelude::*, sample::select};

use super::{pattern::Pattern, *};
use crate::model::spec::samples::{damaged, filled, object, seeded};

#[rustfmt::skip]
const LEAVES: &[&str] = &[
    "object", "object.a", "object.b.a", "object['c']", "object.?a.?b", "object.c[?'a']", "has(object.a.b)", "x", "true",
    "false", "null", "0", "1", "-1", "2u", "1.5", "1e308", "9223372036854775807", "-9223372036854775808", "'a'", "'é'",
    r"'\u00e9\x41\101'", r"b'\xff'", r"r'\w+('", "[]", "{}", "int", "optional.none()",
];

#[rustfmt::skip]
const FORMS: &[&str] = &[
    "(# + #)", "(# - #)", "(# * #)", "(# / #)", "(# % #)", "(# == #)", "(# != #)", "(# < #)", "(# in #)", "(# && #)",
    "(# || #)", "(# ? # : #)", "!(#)", "-(#)", "[#, #]", "[?#]", "{#: #}", "{?'a': #}", "(#)[#]", "(#)[?#]", "(#).a",
    "(#).?b", "has((#).c)", "size(#)", "int(#)", "uint(#)", "double(#)", "string(#)", "bytes(#)", "bool(#)", "type(#)",
    "dyn(#)", "optional.of(#)", "(#).orValue(#)", "(#).value()", "(#).hasValue()", "(#).contains(#)",
    "(#).startsWith(#)", "(#).all(x, #)", "(#).exists(x, #)", "(#).exists_one(x, #)", "(#).map(x, #)",
    "(#).map(x, #, #)", "(#).filter(object, #)", "(#).matches(#)",
];

#[rustfmt::skip]
const PATTERN_PARTS: &[&str] = &[
    "a", "é", ".", "^", "$", "*", "+?", "|", "(", ")", "(?i)", "(?:", "[", "[^", "]", "-", "&&", "{", "}", "{2,30}", r"\",
    r"\w", r"\S", r"\b", r"\B", r"\pL", r"\p{^Greek}", r"\x{e9}", r"\Q", r"\E", "[:alpha:]", "[:", ":]",
];

fn source() -> impl Strategy<Value = String> {
    let term = select(LEAVES)
        .prop_map(String::from)
        .prop_recursive(4, 16, 2, |inner| filled(FORMS, inner));
    filled(
        &[
            "[object.b].all(x, #)",
            "[1].all(x, # == #)",
            "['a'].all(x, size([#]) == 1)",
        ],
        term.boxed(),
    )
}

/// The answer of the library alone, from the whole object.
fn plain_answer(source: &str, object: &Value) -> Option<bool> {
    let mut whole = Budget::FULL;
    let projection = Condition::parse(OBJECT).unwrap().projection;
    let mut context = Context::default();
    context.add_variable_as_val(OBJECT, projection.convert(object, &mut whole).unwrap());
    let expression = Parser::new()
        .enable_optional_syntax(true)
        .parse(source)
        .unwrap();
    if let Ok(cel::Value::Bool(answer)) = context.resolve(&expression) {
        Some(answer)
    } else {
        None
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_expression_gets_the_librarys_answer(source in source(), object in object()) {
        let Ok(condition) = Condition::parse(&source) else { return Ok(()) };
        let Ok(answer) = condition.evaluate_within(&object, Budget::FULL) else { return Ok(()) };
        // Patterns differ by design, and the order in which a map is gone through differs from run
        // to run.
        if ![".matches(", ".map(", ".filter("].iter().any(|call| source.contains(call)) {
            prop_assert_eq!(answer.ok(), plain_answer(&source, &object));
        }
    }

    #[test]
    fn a_damaged_expression_is_refused_or_runs(source in damaged(source()), object in object()) {
        let Ok(condition) = Condition::parse(&source) else { return Ok(()) };
        let _any_outcome = condition.evaluate_within(&object, Budget::FULL);
    }

    #[test]
    fn any_pattern_is_refused_or_runs(
        parts in prop::collection::vec(select(PATTERN_PARTS), 0..10),
    ) {
        let mut budget = Budget::FULL;
        let Ok(pattern) = Pattern::compile(&parts.concat(), &mut budget) else { return Ok(()) };
        let _any_outcome = pattern.is_match("aé b", &mut budget);
    }
}
