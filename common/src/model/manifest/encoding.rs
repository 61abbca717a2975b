//! Turns a file's bytes into text, whichever system saved it.

use super::SyntaxError;

/// Takes UTF-8, and UTF-16 in either byte order, with or without a byte-order mark.
pub fn decode(bytes: Vec<u8>) -> Result<String, SyntaxError> {
    let text = match bytes[..] {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            return Err(unreadable(1, "is in UTF-32"));
        }
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            unreadable(
                line_after(valid),
                "is not valid UTF-8 (perhaps a Windows code page)",
            )
        })?,
    };
    if let Some(at) = text.find('\0') {
        return Err(unreadable(
            line_after(&text.as_bytes()[..at]),
            "holds a NUL byte, so it is binary or mixes encodings",
        ));
    }
    // Files that were joined end to end carry a mark at the start of each part.
    let text = if text.contains("\n\u{feff}") {
        text.replace("\n\u{feff}", "\n")
    } else {
        text
    };
    Ok(text
        .strip_prefix('\u{feff}')
        .map(str::to_owned)
        .unwrap_or(text))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, SyntaxError> {
    let (pairs, rest) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    let broken = |text: &str| unreadable(line_after(text.as_bytes()), "is not valid UTF-16");
    for c in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(c.map_err(|_| broken(&text))?);
    }
    if rest.is_empty() {
        Ok(text)
    } else {
        Err(broken(&text))
    }
}

pub(super) fn line_after(bytes: &[u8]) -> usize {
    1 + bytes.iter().filter(|byte| **byte == b'\n').count()
}

fn unreadable(line: usize, problem: &str) -> SyntaxError {
    SyntaxError {
        line,
        problem: format!("the text {problem}; save it as UTF-8"),
    }
}
