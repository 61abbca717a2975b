//! Standard output, standard error and the prompt. Text from elsewhere loses its control characters
//! here.

use std::{
    cell::RefCell,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use towline_common::model::text::is_display_control;

use crate::error::{Error, Result};

/// One line that a terminal only shows.
pub(crate) fn clean(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_whitespace() { ' ' } else { c })
        .filter(|c| !is_display_control(*c))
        .collect()
}

/// Writes lines that are already fit for a terminal. False once the reader has gone, as `head`
/// does.
pub(crate) fn print_unless_closed(text: &str) -> Result<bool> {
    let end = if text.ends_with('\n') { "" } else { "\n" };
    match write!(io::stdout().lock(), "{text}{end}") {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Error::failed(format!(
            "cannot write to standard output: {error}"
        ))),
    }
}

/// As [`print_unless_closed`], for a command whose outcome does not depend on being read.
pub(crate) fn print(text: &str) -> Result<()> {
    print_unless_closed(text)?;
    Ok(())
}

/// One line of result.
pub(crate) fn say(line: &str) -> Result<()> {
    print(&clean(line))
}

/// One line of progress or advice.
pub(crate) fn note(line: &str) {
    // There is nowhere left to report a failure of standard error.
    let _ = writeln!(io::stderr().lock(), "{}", clean(line));
}

pub(crate) fn note_lines(text: &str) {
    for line in text.lines() {
        note(line);
    }
}

pub(crate) fn warn(warning: &str) {
    note(&format!("warning: {warning}"));
}

pub(crate) fn takes_colour() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none()
}

pub(crate) fn can_prompt() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

pub(crate) async fn confirm(question: &str) -> bool {
    // There is nowhere left to report a failure of standard error.
    let _ = write!(io::stderr().lock(), "{} [y/N] ", clean(question));
    // Off the runtime's thread, so that the connection answers pings while the user thinks.
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await;
    let Ok(Some(Ok(line))) = answer else {
        return false;
    };
    matches!(line.trim().to_lowercase().as_str(), "y" | "yes")
}

/// What a command is waiting for: redrawn in place on a terminal, and elsewhere a line for each
/// change.
pub(crate) struct Progress {
    spinner: ProgressBar,
    shown: RefCell<Vec<String>>,
}

impl Progress {
    pub(crate) fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {msg}");
        let spinner = ProgressBar::new_spinner()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        if !spinner.is_hidden() {
            spinner.enable_steady_tick(Duration::from_millis(120));
        }
        Self {
            spinner,
            shown: RefCell::default(),
        }
    }

    pub(crate) fn show(&self, lines: Vec<String>) {
        if self.spinner.is_hidden() {
            for line in &lines {
                if !self.shown.borrow().contains(line) {
                    note(line);
                }
            }
        } else {
            let cleaned: Vec<_> = lines.iter().map(|line| clean(line)).collect();
            self.spinner.set_message(cleaned.join("\n"));
        }
        self.shown.replace(lines);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_and_line_breaks_do_not_reach_the_terminal() {
        assert_eq!(super::clean("a\u{1b}[2J\r\nb\u{9b}\u{202e}é"), "a[2J  bé");
    }
}
