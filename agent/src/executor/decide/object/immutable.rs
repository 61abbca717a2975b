//! The many ways in which an API server, a validation rule or a webhook says that a field cannot
//! change.

use crate::member::ApiError;

const PHRASES: &[&str] = &[
    "immutable",
    "immutability",
    "self == oldself",
    "oldself == self",
    "updates to statefulset spec",
    "updates to volumeattributesclass",
    "once set",
    "once it is set",
    "after creation",
    "only be set at creation",
    "only be set on creation",
    "is read-only",
    "is readonly",
    "is unchangeable",
    "requires replacement",
    "recreat",
    "re-creat",
    "not mutable",
    "not updatable",
    "not updateable",
    "not modifiable",
    "not changeable",
    "not support update",
];

const NEGATIONS: &[&str] = &[
    "cannot",
    "can not",
    "can't",
    "may not",
    "must not",
    "should not",
    "unable to",
    "not allowed to",
    "not permitted to",
    "forbidden to",
];
const CHANGES: &[&str] = &[
    "change",
    "modify",
    "be changed",
    "be updated",
    "be modified",
    "be edited",
    "be altered",
    "be mutated",
    "be unset",
    "update",
];

/// As in "updates to parameters are forbidden", or "changing the class is not supported".
const SUBJECTS: &[&str] = &[
    "updates to",
    "update to",
    "update of",
    "changes to",
    "change of",
    "changing",
    "modifying",
    "updating",
];
const BANS: &[&str] = &[
    "forbidden",
    "not allowed",
    "not permitted",
    "not supported",
    "unsupported",
    "prohibited",
];

/// With one of these, a change is refused only for now, for somebody, or together with another.
const CONDITIONS: &[&str] = &[
    "at the same time",
    "simultaneous",
    "together",
    "while",
    "during",
    "until",
    "unless",
    "when ",
    "without",
    "before",
    "freeze",
    "you are",
    "you do",
    "you have",
    "user ",
    "users ",
    "manually",
    "directly",
];

/// For a refusal as invalid, or by admission.
pub(crate) fn is_said_by(error: &ApiError) -> bool {
    let causes = error
        .details
        .causes
        .iter()
        .flatten()
        .filter_map(|cause| cause.message.as_deref());
    let causes: Vec<_> = causes.collect();
    // Before these words stand only names, which may be anything.
    let leads = ["denied the request:", "denied request:", " is invalid:"];
    let text = leads
        .iter()
        .find_map(|lead| error.message.split_once(lead))
        .map_or(&*error.message, |(_, text)| text);
    if causes.is_empty() {
        says_so(text)
    } else {
        causes.into_iter().any(says_so)
    }
}

fn says_so(text: &str) -> bool {
    let text = text.to_lowercase();
    let after = |lead: &&str| {
        text.match_indices(*lead)
            .map(|(at, lead)| &text[at + lead.len()..])
            .collect::<Vec<_>>()
    };
    let is_change = |rest: &str| {
        CHANGES
            .iter()
            .any(|change| rest.trim_start().starts_with(change))
    };
    let bans_change = NEGATIONS.iter().flat_map(after).any(is_change)
        || SUBJECTS
            .iter()
            .flat_map(after)
            .any(|rest| BANS.iter().any(|ban| rest.contains(ban)));
    // A field's own name, such as spec.username, is no condition.
    let is_condition = |word: &&str| text.starts_with(word) || text.contains(&format!(" {word}"));
    // A policy with no message shows its expression.
    let compares_with_old = text.contains("== oldobject.")
        || text.contains("failed expression: oldobject.") && text.contains(" == object.");
    PHRASES.iter().any(|phrase| text.contains(phrase))
        || compares_with_old
        || bans_change && !CONDITIONS.iter().any(is_condition)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_immutable(message: &str) -> bool {
        is_said_by(&ApiError::from_response(
            400,
            json!({"message": message}).to_string().as_bytes(),
        ))
    }

    #[test]
    fn each_wording_is_known_and_no_name_is_taken_for_one() {
        for text in [
            "Value is Immutable",
            "spec.zone: Invalid value: \"string\": failed rule: self == oldSelf",
            "the storage class cannot be changed",
            "cannot change roleRef",
            "failed expression: object.data.v == oldObject.data.v",
            "You cannot change the storage class",
            "Changing zone is not allowed without recreating the resource",
            "the field is not updatable",
            "changing the region is not supported",
            "updates to reclaimPolicy are forbidden.",
            "spec.name can't be updated",
        ] {
            assert!(
                is_immutable(&format!(
                    "admission webhook \"w\" denied the request: {text}"
                )),
                "{text}"
            );
        }
        for message in [
            "admission webhook \"immutable.example.test\" denied the request: the label team is required",
            "admission webhook \"w\" denied the request: Can't change image name and configuration at the same time",
            "admission webhook \"w\" denied the request: changes to production are forbidden during the freeze",
            "ConfigMap \"immutable\" is invalid: data: Too long",
            "admission webhook \"w\" denied the request: the volume cannot shrink",
        ] {
            assert!(!is_immutable(message), "{message}");
        }
    }
}
