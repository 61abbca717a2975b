//! The macro behind every fixed vocabulary: of the API, of the stored formats and of flags.

use super::text::quote;

/// A text that is no variant of a [`string_enum!`](crate::string_enum).
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} is not one of {}", quote(text), expected.join(", "))]
pub struct UnknownWord {
    pub text: String,
    pub expected: Vec<&'static str>,
}

/// Defines an enum that travels and is stored as its variant's name, or as the spelling given.
#[macro_export]
macro_rules! string_enum {
    (
        $(#[$meta:meta])*
        $vis:vis enum $name:ident {
            $($(#[$doc:meta])* $variant:ident $(= $word:literal)?),+ $(,)?
        }
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        $vis enum $name { $($(#[$doc])* $(#[serde(rename = $word)])? $variant),+ }

        impl $name {
            $vis const ALL: &[Self] = &[$(Self::$variant),+];

            $vis fn as_str(self) -> &'static str {
                // The spelling if one is given, and otherwise the name.
                match self { $(Self::$variant => [$($word,)? stringify!($variant)][0]),+ }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::model::UnknownWord;
            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let found = Self::ALL.iter().copied().find(|word| word.as_str() == text);
                found.ok_or_else(|| $crate::model::UnknownWord {
                    text: text.into(),
                    expected: Self::ALL.iter().map(|word| word.as_str()).collect(),
                })
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl PartialEq<$name> for String {
            fn eq(&self, word: &$name) -> bool {
                self == word.as_str()
            }
        }
    };
}
