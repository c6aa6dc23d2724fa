//! Decodes terminal input into the keys that the screen handles.
//!
//! crossterm's reader does not work with an external poll loop: it blocks on a partial escape sequence, and loses a
//! key that arrives together with a resize.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// A printable character, converted to lower case.
    Char(u8),
    Control(u8),
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Home,
    End,
    F1,
    Other,
}

const ESCAPE: u8 = 0x1b;

pub fn decode_keys(mut bytes: &[u8]) -> Vec<Key> {
    let mut keys = Vec::new();
    loop {
        let (key, length) = match bytes {
            [] => return keys,
            [ESCAPE, b'[' | b'O', rest @ ..] => {
                let end = rest.iter().position(|byte| (b'@'..=b'~').contains(byte)).map_or(rest.len(), |last| last + 1);
                (parse_escape_sequence(&rest[..end]), 2 + end)
            }
            [ESCAPE, ..] => (Key::Home, 1),
            [control @ ..b' ', ..] => (Key::Control((control + b'@').to_ascii_lowercase()), 1),
            [byte, ..] => (Key::Char(byte.to_ascii_lowercase()), 1),
        };
        keys.push(key);
        bytes = &bytes[length..];
    }
}

fn parse_escape_sequence(bytes: &[u8]) -> Key {
    match bytes {
        [.., b'A'] => Key::Up,
        [.., b'B'] => Key::Down,
        [.., b'D'] => Key::Left,
        [.., b'C'] => Key::Right,
        b"5~" => Key::PageUp,
        b"6~" => Key::PageDown,
        b"H" | b"1~" | b"7~" => Key::Home,
        b"F" | b"4~" | b"8~" => Key::End,
        b"P" | b"11~" => Key::F1,
        _ => Key::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::{Key::*, decode_keys};

    #[test]
    fn decodes_known_keys() {
        let expected = [Char(b'q'), Down, Up, End, Control(b'c'), Control(b'\\')];
        assert_eq!(decode_keys(b"Q\x1b[B\x1bOA\x1b[4~\x03\x1c"), expected);
    }

    #[test]
    fn skips_unknown_and_truncated_sequences() {
        assert_eq!(decode_keys(b"\x1b[?99;q\x03\x1b["), [Other, Control(b'c'), Other]);
    }
}
