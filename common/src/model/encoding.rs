//! Turns a file's bytes into text.

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct DecodeError {
    pub line: usize,
    pub problem: NotText,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum NotText {
    #[error(
        "the text holds a NUL byte, so it is binary, UTF-32, or UTF-16 without a byte-order mark; save it as UTF-8"
    )]
    HoldsNul,
    #[error("the text is not valid {encoding} (perhaps a Windows code page); save it as UTF-8")]
    Malformed { encoding: &'static str },
}

/// Takes UTF-8, and UTF-16 that starts with a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<String, DecodeError> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(DecodeError {
            line: line_of_first('\0', &text),
            problem: NotText::HoldsNul,
        });
    }
    if is_malformed {
        let encoding = encoding.name();
        return Err(DecodeError {
            line: line_of_first(char::REPLACEMENT_CHARACTER, &text),
            problem: NotText::Malformed { encoding },
        });
    }
    // Files that were joined end to end carry a mark at the start of each part.
    Ok(text.replace("\n\u{feff}", "\n"))
}

fn line_of_first(wanted: char, text: &str) -> usize {
    let before = text.split(wanted).next().unwrap_or_default();
    1 + before.matches('\n').count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_page_is_refused_and_not_guessed() {
        let error = decode(b"a: b\nc: gr\xf6\xdfe").unwrap_err();
        assert_eq!(error.line, 2);
        assert_eq!(error.problem, NotText::Malformed { encoding: "UTF-8" });
    }

    #[test]
    fn utf16_is_read_with_a_mark_and_refused_by_name_without_one() {
        for byte_order in [u16::to_le_bytes, u16::to_be_bytes] {
            let saved = |text: &str| {
                text.encode_utf16()
                    .flat_map(byte_order)
                    .collect::<Vec<u8>>()
            };
            assert_eq!(decode(&saved("\u{feff}a: größe")).unwrap(), "a: größe");
            let error = decode(&saved("a: größe")).unwrap_err();
            assert!(
                error
                    .to_string()
                    .contains("UTF-16 without a byte-order mark"),
                "{error}"
            );
        }
    }

    #[test]
    fn joined_files_lose_all_their_marks() {
        let joined = "\u{feff}a: 1\n\u{feff}b: 2\n";
        assert_eq!(decode(joined.as_bytes()).unwrap(), "a: 1\nb: 2\n");
    }
}
