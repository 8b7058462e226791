//! An error's text as the words that grouping compares.

use std::ops::Range;

/// Words past these are not compared. Texts of one cause are cut to length at different words.
const MOST_IN_A_LINK: usize = 40;
const MOST_WORDS: usize = 56;
/// As in `Tue, 29 Dec 2026 07:00:01 GMT`.
const HTTP_DATE: &[u8] = b"Aaa, 00 Aaa 0000 00:00:00 GMT";

/// What a word's shape suggests, for where too few errors have it to tell.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// It has no digit, and is part of the message unless it takes very many values.
    Plain,
    /// A status, a host or a URL, which tells causes apart unless it takes many values.
    Name,
    /// It has digits or looks random, and tells causes apart only where a few values recur.
    Id,
}

/// A word's shape, and 30 bits of its hash. Four bytes keep 200,000 errors small.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Word(pub u32);

impl Word {
    /// Any count, time or date. None of those ever tells a cause.
    pub const VARIABLE: Self = Self(3);

    pub fn of(text: &str) -> Self {
        let is_count = text.len() <= 2 && text.bytes().all(|byte| byte.is_ascii_digit());
        if is_count
            || text.as_bytes().windows(4).any(|part| fits(part, b"0:00"))
                && !text.contains("://")
                && !is_dotted(text)
        {
            return Self::VARIABLE;
        }
        let shape = if fits(text.as_bytes(), b"000")
            || text.contains("://")
            || (is_dotted(text) && !text.contains('@'))
        {
            Shape::Name
        } else if text.contains(|it: char| it.is_ascii_digit() || it == '@') || looks_random(text) {
            Shape::Id
        } else {
            Shape::Plain
        };
        Self((fnv(text.as_bytes()) as u32) << 2 | shape as u32)
    }

    pub fn shape(self) -> Shape {
        match self.0 & 3 {
            0 => Shape::Plain,
            1 => Shape::Name,
            _ => Shape::Id,
        }
    }
}

/// Gives the links joined into one text, and where its words are.
pub fn split(chain: &[String]) -> (String, Vec<Range<usize>>) {
    let (mut text, mut words) = (String::new(), Vec::new());
    for link in chain {
        text.push_str(if text.is_empty() { "" } else { ": " });
        let (start, is_cut) = (text.len(), link.ends_with('…'));
        let whole = ranges(link.trim_end_matches('…'))
            .filter(|word| !is_cut || word.end + '…'.len_utf8() < link.len());
        words.extend(whole.take(MOST_IN_A_LINK).map(|word| start + word.start..start + word.end));
        text.push_str(link);
    }
    // The innermost cause says the most.
    words.drain(..words.len().saturating_sub(MOST_WORDS));
    (text, words)
}

/// Runs between spaces, quotes and brackets. A change between ASCII and another script also ends one.
fn ranges(text: &str) -> impl Iterator<Item = Range<usize>> {
    let is_break = |byte: &u8| byte.is_ascii_whitespace() || b"\"'`,;()[]{}<>".contains(byte);
    let (bytes, mut end) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        let start =
            end + bytes[end..].iter().position(|byte| !is_break(byte) && !b":.".contains(byte))?;
        let rest = &bytes[start..];
        let length = match rest.get(..HTTP_DATE.len()) {
            Some(date) if fits(date, HTTP_DATE) => date.len(),
            _ => rest
                .iter()
                .take_while(|byte| !is_break(byte) && byte.is_ascii() == rest[0].is_ascii())
                .count(),
        };
        end = start + length;
        Some(start..start + text[start..end].trim_end_matches([':', '.']).len())
    })
}

/// In `pattern`, `0` is any digit, and `A` and `a` are any letter of that case.
fn fits(text: &[u8], pattern: &[u8]) -> bool {
    let fits = |(byte, wanted): (&u8, &u8)| match wanted {
        b'0' => byte.is_ascii_digit(),
        b'A' => byte.is_ascii_uppercase(),
        b'a' => byte.is_ascii_lowercase(),
        _ => byte == wanted,
    };
    text.len() == pattern.len() && text.iter().zip(pattern).all(fits)
}

/// As a host's name or address is.
fn is_dotted(text: &str) -> bool {
    text.bytes().filter(|byte| *byte == b'.').count() >= 2
}

/// Some ids in base 62 have no digit. Names in camel case have fewer capitals.
fn looks_random(word: &str) -> bool {
    let capitals = || word.bytes().filter(u8::is_ascii_uppercase).count();
    word.len() >= 12 && (20..=80).contains(&(100 * capitals() / word.len()))
}

/// FNV-1a. Unlike the standard hasher it is the same in every build, so a link keeps working.
pub fn fnv(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}
