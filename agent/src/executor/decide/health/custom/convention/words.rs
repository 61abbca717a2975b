//! What the words of a phase, a reason or a condition's type mean, however they are spelled.

/// Longer text is a sentence, and no phase.
const MAX_PHASE_BYTES: usize = 96;

pub(super) const GOOD: &str = "accepted active admitted applied attached available bound complete \
    completed compliant connected deployed done enabled established exists finished green healthy \
    installed ok online operational passed programmed provisioned published ready reconciled \
    running serving stable succeed succeeded success successful successfully synced synchronised \
    synchronized up valid";
/// Steps that must be passed, and that are seldom the last.
pub(super) const INTERMEDIATE: &str = "approved configured created generated initialised \
    initialized issued reachable registered resolved scheduled updated validated verified";
pub(super) const PROBLEM: &str = "abort aborted backoff bad blocked broken canceled cancelled \
    conflict conflicted conflicting crash crashed critical dead degraded denied disconnected down \
    err error errored errors exceeded exception expired fail failed failing failure failures \
    fatal faulted inconclusive insufficient invalid lost misconfigured missing offline orphan \
    problem red refused rejected stalled stuck terminal timeout unable unavailable unhealthy \
    unreachable unready unrecoverable unschedulable unsuccessful unsynced";
pub(super) const BUSY: &str = "applying attaching awaiting bootstrapping building cloning \
    configuring connecting creating decommissioning deleting deploying deprovisioning downloading \
    draining expanding finalising finalizing importing initialising initializing inspecting \
    installing issuing migrating modifying pending preparing processing progress progressing \
    promoting provisioning queued rebooting reconciling recovering registering replacing resizing \
    restarting restoring resuming retrying rolling scaling scheduling shrinking starting stopping \
    submitted syncing terminating transitioning updating upgrading validating waiting";
/// These say that all is not well in a phase, and little in a condition's type.
const UNFINISHED: &str =
    "deleted incomplete init new outdated partial partially terminated warn warning yellow";
pub(super) const PAUSED: &str =
    "halted hibernated hibernating paused pausing stopped suspended suspending";
const IDLE: &str = "disabled inactive unknown";
pub(super) const NEGATIONS: &str = "no non not out un without";

/// What a kind of object does with its life.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lifecycle {
    LongRunning,
    /// It runs to an end, as a backup does, so to be running is to be unfinished.
    RunsOnce,
}

/// What a phase or a reason says of health.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Sentiment {
    Good,
    Bad,
    Paused,
    /// Bad of a whole object, and usual for an optional part of one.
    Idle,
    Unknown,
}

/// `list` is words with one space between them, as is every `list` in this module.
pub(super) fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// The words of `UpdateFailed`, `HEALTH_OK`, `in-progress` or `DNSReady`, in lower case.
pub(super) struct Words(Vec<String>);

impl Words {
    pub(super) fn of(text: &str) -> Self {
        let spaced = with_spaces(text);
        let mut words: Vec<String> = Vec::new();
        for word in spaced.split_whitespace() {
            words.push(word.into());
            join_idiom(&mut words);
        }
        Self(words)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn first(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }

    pub(super) fn last(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }

    pub(super) fn has(&self, list: &str) -> bool {
        self.0.iter().any(|word| is_listed(list, word))
    }

    pub(super) fn starts_with(&self, list: &str) -> bool {
        is_listed(list, self.first())
    }

    pub(super) fn ends_with(&self, list: &str) -> bool {
        is_listed(list, self.last())
    }

    /// Whether it is one word, of those listed.
    pub(super) fn is(&self, list: &str) -> bool {
        self.len() == 1 && self.has(list)
    }

    /// `UpgradeAvailable` is news, and says nothing of health.
    pub(super) fn announces_upgrade(&self) -> bool {
        self.ends_with("available")
            && self.has("new update updates upgrade upgrades")
            && !self.has("replica replication")
    }
}

/// Lower-case letters, with a space wherever a word ends.
fn with_spaces(text: &str) -> String {
    let letters: Vec<char> = text.chars().take(2 * MAX_PHASE_BYTES).collect();
    let mut spaced = String::from(" ");
    for (index, letter) in letters.iter().enumerate() {
        let follows_lower = index > 0 && letters[index - 1].is_ascii_lowercase();
        let precedes_lower = letters.get(index + 1).is_some_and(char::is_ascii_lowercase);
        if letter.is_ascii_uppercase() && (follows_lower || precedes_lower) {
            spaced.push(' ');
        }
        if letter.is_ascii_alphabetic() {
            spaced.push(letter.to_ascii_lowercase());
        } else {
            spaced.push(' ');
        }
    }
    spaced
}

/// Replaces words that mean something else together with one word that means it.
fn join_idiom(words: &mut Vec<String>) {
    const IDIOMS: &[(&[&str], &str)] = &[
        (&["up", "to", "date"], "synced"),
        (&["uptodate"], "synced"),
        (&["in", "sync"], "synced"),
        (&["out", "of", "sync"], "unsynced"),
        (&["at", "latest", "known"], "synced"),
        (&["inprogress"], "progress"),
        (&["notready"], "unready"),
        (&["timed", "out"], "timeout"),
        (&["back", "off"], "backoff"),
        (&["rolled", "back"], "aborted"),
        (&["rolled", "out"], "deployed"),
        (&["rolling", "out"], "progressing"),
        (&["rolling", "restart"], "restarting"),
        (&["rolling", "update"], "updating"),
        (&["rolling", "upgrade"], "upgrading"),
        (&["scaling", "up"], "scaling"),
        (&["scaling", "down"], "scaling"),
        (&["setting", "up"], "creating"),
        (&["starting", "up"], "starting"),
        (&["backing", "up"], "processing"),
    ];
    for (idiom, meaning) in IDIOMS {
        if let Some(start) = words.len().checked_sub(idiom.len())
            && words[start..] == **idiom
        {
            words.truncate(start);
            words.push((*meaning).into());
        }
    }
}

impl Sentiment {
    pub(super) fn of(text: &str, lifecycle: Lifecycle) -> Self {
        let runs_once = lifecycle == Lifecycle::RunsOnce;
        let words = Words::of(text);
        let is_negated = words.has(NEGATIONS);
        if words.has(PROBLEM) {
            return if words.starts_with("no") {
                Self::Unknown
            } else {
                Self::Bad
            };
        }
        if words.has(PAUSED) && !is_negated {
            return Self::Paused;
        }
        if words.has(IDLE) || (is_negated && words.has("enabled")) {
            return Self::Idle;
        }
        if is_negated {
            return if words.has(GOOD) || words.has(INTERMEDIATE) {
                Self::Bad
            } else {
                Self::Unknown
            };
        }
        let is_finished =
            words.ends_with("complete completed done finished succeeded success successful");
        let is_yet_to_come = words.has("awaiting for partial partially pending to until waiting");
        let is_busy = words.has(BUSY)
            || (words.has(UNFINISHED) && !words.ends_with(GOOD))
            || words.has("partially");
        let is_in_progress = is_busy && (is_yet_to_come || !is_finished);
        let is_still_running = runs_once && words.has("active running started");
        if is_in_progress || is_still_running {
            return Self::Bad;
        }
        let is_good = if runs_once {
            is_finished || words.has("available enabled healthy ok passed ready successfully")
        } else {
            words.has(GOOD)
                || words.is("configured created issued normal registered started updated")
        };
        let is_plain =
            !is_yet_to_come && !words.announces_upgrade() && text.len() <= MAX_PHASE_BYTES;
        if is_good && is_plain {
            Self::Good
        } else {
            Self::Unknown
        }
    }
}
