//! Splits kubectl's arguments into flags and operands, as kubectl's own parser does.

/// Short flags that take a value, in every command but `logs`.
const VALUED_LETTERS: &str = "cefkLlnoprsv";
/// There `-f` follows, and `-p` is the previous container.
const VALUED_LETTERS_OF_LOGS: &str = "clnsv";
/// Long flags that are known to take a value. Any other may or may not take the next word.
const VALUED: &[&str] = &[
    "as",
    "as-group",
    "as-uid",
    "cache-dir",
    "certificate-authority",
    "client-certificate",
    "client-key",
    "cluster",
    "container",
    "context",
    "field-selector",
    "filename",
    "kubeconfig",
    "kuberc",
    "kustomize",
    "label-columns",
    "log-flush-frequency",
    "namespace",
    "output",
    "password",
    "profile",
    "profile-output",
    "request-timeout",
    "selector",
    "server",
    "sort-by",
    "tls-server-name",
    "token",
    "user",
    "username",
    "v",
    "vmodule",
];
/// The only flags that take no value when they stand before the command.
const GLOBAL_SWITCHES: &[&str] = &[
    "disable-compression",
    "insecure-skip-tls-verify",
    "match-server-version",
    "warnings-as-errors",
];

pub(super) struct Flag<'a> {
    /// With its dashes: `-o` or `--output`.
    pub(super) name: String,
    pub(super) value: Option<&'a str>,
}

impl Flag<'_> {
    /// Of a switch, which may be given as `--watch=false`.
    pub(super) fn is_on(&self) -> bool {
        !matches!(
            self.value,
            Some("0" | "f" | "F" | "false" | "FALSE" | "False")
        )
    }
}

pub(super) struct Flags<'a> {
    pub(super) all: Vec<Flag<'a>>,
    /// The other words. The value of a long flag that is not known to take one is among them.
    pub(super) positional: Vec<&'a str>,
    /// The index of `--`, after which words are no longer kubectl's, or else the number of words.
    pub(super) end: usize,
}

impl<'a> Flags<'a> {
    pub(super) fn of(words: &'a [String], command: &str) -> Self {
        let valued_letters = match command {
            "logs" => VALUED_LETTERS_OF_LOGS,
            _ => VALUED_LETTERS,
        };
        let mut all = Vec::new();
        let mut positional = Vec::new();
        let mut end = words.len();
        let mut rest = words.iter().map(String::as_str).enumerate();
        while let Some((index, word)) = rest.next() {
            let next_word = || rest.next().map(|(_, word)| word);
            if word == "--" {
                end = index;
                break;
            } else if let Some(text) = word.strip_prefix("--") {
                all.push(long_flag(text, next_word));
            } else if let Some(letters) = word.strip_prefix('-') {
                all.extend(short_flags(letters, valued_letters, next_word));
            } else {
                positional.push(word);
            }
        }
        Self {
            all,
            positional,
            end,
        }
    }

    /// The one that counts, if it is given several times.
    pub(super) fn last(&self, names: &[&str]) -> Option<&Flag<'a>> {
        self.all.iter().rfind(|flag| names.contains(&&*flag.name))
    }

    pub(super) fn is_on(&self, names: &[&str]) -> bool {
        self.last(names).is_some_and(Flag::is_on)
    }
}

fn long_flag<'a>(text: &'a str, next_word: impl FnOnce() -> Option<&'a str>) -> Flag<'a> {
    let (name, value) = match text.split_once('=') {
        Some((name, value)) => (name, Some(value)),
        None => (text, None),
    };
    // kubectl takes either.
    let name = name.replace('_', "-");
    let value = match value {
        None if VALUED.contains(&&*name) => next_word(),
        given => given,
    };
    let name = format!("--{name}");
    Flag { name, value }
}

/// They may be joined, and the first that takes a value takes the rest of the word.
fn short_flags<'a>(
    letters: &'a str,
    valued_letters: &str,
    mut next_word: impl FnMut() -> Option<&'a str>,
) -> Vec<Flag<'a>> {
    let mut flags = Vec::new();
    for (index, letter) in letters.char_indices() {
        let rest = &letters[index + letter.len_utf8()..];
        let value = match rest.strip_prefix('=') {
            Some(value) => Some(value),
            None if !valued_letters.contains(letter) => None,
            None if rest.is_empty() => next_word(),
            None => Some(rest),
        };
        let name = format!("-{letter}");
        flags.push(Flag { name, value });
        if value.is_some() {
            break;
        }
    }
    flags
}

/// One of the words among which kubectl looks for its command.
pub(super) struct Operand<'a> {
    pub(super) word: &'a str,
    /// No flag stands before it that might have taken it, or left another in its place.
    pub(super) is_certain: bool,
}

/// While it looks for the command, kubectl takes every flag that it does not know to have a value.
pub(super) fn operands(words: &[String]) -> Vec<Operand<'_>> {
    let mut operands = Vec::new();
    let mut is_certain = true;
    let mut rest = words.iter().take_while(|word| *word != "--");
    while let Some(word) = rest.next() {
        let Some(flag) = word.strip_prefix('-') else {
            operands.push(Operand { word, is_certain });
            continue;
        };
        let is_known = match flag.strip_prefix('-') {
            _ if flag.contains('=') => continue,
            Some(long) if GLOBAL_SWITCHES.contains(&long) => continue,
            Some(long) => VALUED.contains(&long),
            None if flag.len() == 1 => VALUED_LETTERS.contains(flag),
            None => continue,
        };
        is_certain &= is_known;
        rest.next();
    }
    operands
}
