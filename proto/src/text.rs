//! Text files as people save them.

/// Bytes that are not text in an encoding that [`decode`] knows.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is neither UTF-8 nor UTF-16 with a byte order mark; save the file as UTF-8")]
pub struct NotText {
    pub line: usize,
}

/// Reads UTF-8, or UTF-16 that has a byte order mark, and ends every line with `\n` alone.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    match text.split_once(|c| c == '\0' || is_malformed && c == char::REPLACEMENT_CHARACTER) {
        Some((before, _)) => Err(NotText {
            line: before.matches('\n').count() + 1,
        }),
        None => Ok(text),
    }
}

/// What is hard to see in a line that was pasted from a web page or a chat, and trips a parser.
pub fn pasting_fault(line: &str) -> Option<&'static str> {
    let start = line.trim_start_matches(' ');
    Some(if start.starts_with("```") {
        "is a Markdown fence; remove it"
    } else if start.starts_with("//") {
        "starts with //; a comment starts with #"
    } else if line.contains('\u{a0}') {
        "holds a no-break space; type it again with plain spaces"
    } else if line.contains(['“', '”']) {
        "holds curly quotes; type them again as straight ones"
    } else {
        return None;
    })
}

/// The rule of [`is_plain_name`], for errors.
pub const PLAIN_NAME: &str =
    "it takes up to 64 letters, digits and - _ . and starts with a letter or digit";

/// Whether it is safe as a file's name, and as a word of a command.
pub fn is_plain_name(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str) -> [Vec<u8>; 2] {
        [u16::to_le_bytes, u16::to_be_bytes]
            .map(|unit| text.encode_utf16().flat_map(unit).collect())
    }

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        for saved in [
            "a: é\r\n\u{FFFD}\r\n",
            "a: é\n\u{FFFD}\n",
            "a: é\r\u{FFFD}\r",
        ] {
            let marked = format!("\u{FEFF}{saved}");
            let [little, big] = utf16(&marked);
            for bytes in [saved.as_bytes(), marked.as_bytes(), &little, &big] {
                assert_eq!(decode(bytes).unwrap(), "a: é\n\u{FFFD}\n");
            }
        }
    }

    #[test]
    fn utf16_without_a_byte_order_mark_is_refused_for_that() {
        for bytes in utf16("a: b\n") {
            let error = decode(&bytes).unwrap_err().to_string();
            assert!(error.contains("UTF-16 with a byte order mark"), "{error}");
        }
    }

    #[test]
    fn other_encodings_are_refused_with_their_line() {
        assert_eq!(decode(b"a\nb: \xE9\n"), Err(NotText { line: 2 }));
        assert_eq!(decode(b"\xFF\xFEa\0\n\0b"), Err(NotText { line: 2 }));
        assert_eq!(decode(b"\xFF\xFE\0\0a\0\0\0"), Err(NotText { line: 1 }));
    }
}
