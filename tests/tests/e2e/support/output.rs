//! Reads what a command prints and what a stream sends.

use tonic::Streaming;
use towline_tests::{next, prelude::*};

/// Requires each of `words` in `text`, in which any run of white space counts as one space.
pub(crate) fn has_words(text: &str, words: &[&str]) -> Result<()> {
    let squeezed = text.split_whitespace().collect::<Vec<_>>().join(" ");
    words.iter().try_for_each(|word| {
        ensure!(squeezed.contains(word), "no {word:?} in:\n{text}");
        Ok(())
    })
}

/// Reads a stream until it fails, and returns that error.
pub(crate) async fn end_of<T>(stream: &mut Streaming<T>) -> Result<()> {
    loop {
        next(stream).await?;
    }
}
