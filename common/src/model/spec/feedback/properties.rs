//! Paths from a grammar. They run without the guard, so that a panic fails the test.

use jsonpath_rust::query::js_path_process;
use proptest::{prelude::*, sample::select};

use super::*;
use crate::model::spec::samples::{damaged, filled, object, seeded};

#[rustfmt::skip]
const SEGMENTS: &[&str] = &[
    ".a", ".b", "['c']", r#"["a"]"#, ".*", "[*]", "[0]", "[-1]", "[9007199254740991]", "[1:]", "[-2:9]", "[::-1]",
    "[2:0:-1]", "[::0]", "[::2]",
];

#[rustfmt::skip]
const TESTS: &[&str] = &[
    "@", "@.a", "!@.b", "@.*", "@ == 1", "@.a != 'a'", "@.a == @.b", "@[0] <= 0", "@ > -1.5", "@.c >= \"a\"", "@ == null",
    "@.b == true", "length(@) == 1", "length(@.a) < 2", "count(@.*) > 1", "value(@.*) == 1",
];

fn path() -> impl Strategy<Value = String> {
    let test = select(TESTS).prop_map(String::from).boxed();
    let filter = filled(
        &["[?#]", "[?(#)]", "[?# && #]", "[?!(# || #)]", "[?@.a[?#]]"],
        test,
    );
    let segment = prop_oneof![3 => select(SEGMENTS).prop_map(String::from), 1 => filter];
    prop::collection::vec(segment, 1..4).prop_map(|segments| format!("${}", segments.concat()))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_standard_path_finds_what_the_library_does(path in path(), object in object()) {
        let Ok(json_path) = JsonPath::parse(&path) else { return Ok(()) };
        let dialect = json_path.dialect;
        let mut selection = Selection { root: &object, dialect, budget: Budget::FULL };
        let matches = js_path_process(&json_path.query, &object).unwrap();
        let expected: Vec<_> = matches.into_iter().map(|found| found.val()).collect();
        prop_assert_eq!(selection.follow(&json_path.query.segments, &object), Ok(expected));
    }

    #[test]
    fn respelling_leaves_a_standard_path_as_it_is(path in path()) {
        let respelled = kubectl_syntax::to_standard(&path).unwrap();
        prop_assert_eq!(parse_json_path(&respelled).ok(), parse_json_path(&path).ok());
    }

    #[test]
    fn a_damaged_path_is_refused_or_runs(path in damaged(path()), object in object()) {
        let Ok(json_path) = JsonPath::parse(&path) else { return Ok(()) };
        let value = json_path.read_within(&object, Budget::FULL).ok().flatten();
        prop_assert!(value.is_none_or(|value| value.len() <= MAX_VALUE_BYTES));
    }
}
