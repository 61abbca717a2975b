//! Where to look for what makes a valid manifest invalid on a live object, such as the other member
//! of a union.

use crate::member::ApiError;

/// How far from a field that the server names. Each takes in those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Reach {
    Field,
    Children,
    Siblings,
    /// Other items of its list, as when two ports have one name.
    Items,
}

/// Places in which all that the manifest lacks is to go, whoever owns it. Paths have no indexes of
/// lists.
pub(crate) struct Obstacles {
    named: Vec<Vec<String>>,
    reach: Reach,
}

impl Obstacles {
    /// The guesses that a refusal allows, narrowest first.
    pub(crate) fn guesses(refusal: &ApiError) -> impl Iterator<Item = Self> {
        let causes = refusal.details.causes.iter().flatten();
        let named = causes.filter_map(|cause| match cause.field.as_deref().unwrap_or_default() {
            // A schema's `oneOf` names its place only in words: Invalid value: "": "spec.source"
            // must validate one...
            "" | "<nil>" => cause
                .message
                .as_deref()?
                .split_once("\" must ")?
                .0
                .rsplit('"')
                .next()
                .map(steps),
            field => Some(steps(field)),
        });
        let named: Vec<_> = named.filter(|steps| !steps.is_empty()).collect();
        [Reach::Field, Reach::Children, Reach::Siblings, Reach::Items]
            .into_iter()
            .map(move |reach| Self {
                named: named.clone(),
                reach,
            })
    }

    pub(super) fn has_field(&self, path: &[&str]) -> bool {
        self.named.iter().any(|named| {
            named == path
                || self.reach >= Reach::Children && named == parent(path)
                || self.reach >= Reach::Siblings && parent(named) == parent(path)
        })
    }

    pub(super) fn has_items_of(&self, list: &[&str]) -> bool {
        self.reach == Reach::Items
            && self
                .named
                .iter()
                .any(|named| named == list || parent(named) == list)
    }
}

fn parent<T>(path: &[T]) -> &[T] {
    path.split_last().map_or(path, |(_, parent)| parent)
}

/// Reads `spec.containers[0].env[1].valueFrom`.
fn steps(field: &str) -> Vec<String> {
    let outside_brackets = field
        .split('[')
        .map(|part| part.rsplit(']').next().unwrap_or_default());
    outside_brackets
        .flat_map(|part| part.split('.'))
        .filter(|step| !step.is_empty())
        .map(str::to_owned)
        .collect()
}
