//! Reading a request: an array of bulk strings, or an inline one, which is a line of words.

use std::borrow::Cow;
use std::fmt;

use super::limits;

/// Only a word in quotes is a copy.
pub type Word<'a> = Cow<'a, [u8]>;

/// Why there is no request.
#[derive(Debug, PartialEq)]
pub enum Stop {
    /// It has at least this many bytes, and they have not all come.
    Needs(usize),
    /// The start of the next request cannot be known after this.
    Flaw(Flaw),
}

#[derive(Debug, PartialEq)]
pub enum Flaw {
    BadLength,
    NoBulkString,
    NoLineEnd,
    OpenQuote,
    TooManyWords,
    TooLong,
    LineTooLong,
}

impl fmt::Display for Flaw {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Protocol error: ")?;
        match self {
            Self::BadLength => out.write_str("invalid length"),
            Self::NoBulkString => out.write_str("expected '$'"),
            Self::NoLineEnd => out.write_str("a string is longer than its length"),
            Self::OpenQuote => out.write_str("unbalanced quotes in request"),
            Self::TooManyWords => write!(out, "a request may have up to {} words", limits::WORDS),
            Self::TooLong => write!(out, "a request may have up to {} MiB", limits::MESSAGE >> 20),
            Self::LineTooLong => write!(out, "an inline request may have up to {} KiB", limits::LINE >> 10),
        }
    }
}

impl From<Flaw> for Stop {
    fn from(flaw: Flaw) -> Self {
        Self::Flaw(flaw)
    }
}

/// Makes `words` those of the first request, which may have none, and returns its length.
pub fn parse<'a>(input: &'a [u8], words: &mut Vec<Word<'a>>) -> Result<usize, Stop> {
    words.clear();
    match input.first() {
        None => Err(Stop::Needs(1)),
        Some(b'*') => array(input, words),
        Some(_) => inline(input, words),
    }
}

fn array<'a>(input: &'a [u8], words: &mut Vec<Word<'a>>) -> Result<usize, Stop> {
    let (count, mut at) = length(input, 1)?;
    if count > limits::WORDS {
        return Err(Flaw::TooManyWords.into());
    }
    for _ in 0..count {
        if *input.get(at).ok_or(Stop::Needs(at + 1))? != b'$' {
            return Err(Flaw::NoBulkString.into());
        }
        let (size, start) = length(input, at + 1)?;
        at = start + size + 2;
        if at > limits::MESSAGE {
            return Err(Flaw::TooLong.into());
        }
        let word = input.get(start..at).ok_or(Stop::Needs(at))?;
        words.push(word.strip_suffix(b"\r\n").ok_or(Flaw::NoLineEnd)?.into());
    }
    Ok(at)
}

/// The number at `start`, and where the line after it begins.
#[inline]
fn length(input: &[u8], start: usize) -> Result<(usize, usize), Stop> {
    const DIGITS: usize = 18;
    let (mut number, mut at) = (0, start);
    loop {
        match input[at..] {
            [digit @ b'0'..=b'9', ..] if at - start < DIGITS => {
                number = 10 * number + usize::from(digit - b'0');
            }
            [b'\r', b'\n', ..] if at > start => return Ok((number, at + 2)),
            [] | [b'\r'] => return Err(Stop::Needs(input.len() + 1)),
            _ => return Err(Flaw::BadLength.into()),
        }
        at += 1;
    }
}

fn inline<'a>(input: &'a [u8], words: &mut Vec<Word<'a>>) -> Result<usize, Stop> {
    let end = match input.iter().take(limits::LINE).position(|&byte| byte == b'\n') {
        Some(end) => end,
        None if input.len() < limits::LINE => return Err(Stop::Needs(input.len() + 1)),
        None => return Err(Flaw::LineTooLong.into()),
    };
    let mut rest = input[..end].trim_ascii();
    while let Some(&first) = rest.first() {
        let (word, after) = if matches!(first, b'"' | b'\'') {
            quoted(first, &rest[1..])?
        } else {
            let (word, after) = rest.split_at(rest.iter().take_while(|it| !it.is_ascii_whitespace()).count());
            (word.into(), after)
        };
        words.push(word);
        rest = after.trim_ascii_start();
    }
    Ok(end + 1)
}

/// The word up to the closing `quote`, and what follows that. In single quotes only `\'` is an escape.
fn quoted(quote: u8, mut rest: &[u8]) -> Result<(Word<'_>, &[u8]), Flaw> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let mut word = Vec::new();
    loop {
        let (byte, taken) = match rest {
            [b'\\', b'x', high, low, ..]
                if quote == b'"'
                    && let Some((high, low)) = digit(high).zip(digit(low)) =>
            {
                ((16 * high + low) as u8, 4)
            }
            [b'\\', letter, ..] if quote == b'"' || *letter == quote => {
                let known = b"nrtba".iter().position(|known| known == letter);
                (known.map_or(*letter, |index| b"\n\r\t\x08\x07"[index]), 2)
            }
            [byte, ..] if *byte != quote => (*byte, 1),
            [_, after @ ..] if after.first().is_none_or(u8::is_ascii_whitespace) => {
                return Ok((word.into(), after));
            }
            _ => return Err(Flaw::OpenQuote),
        };
        word.push(byte);
        rest = &rest[taken..];
    }
}

/// A number in the one way that it is printed, which is all that Redis takes.
pub fn integer(word: &[u8]) -> Option<i64> {
    let is_plain = matches!(word, [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    str::from_utf8(word).ok().filter(|_| is_plain)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(input: &[u8]) -> Result<Vec<Vec<u8>>, Stop> {
        let mut words = Vec::new();
        assert_eq!(parse(input, &mut words)?, input.len());
        Ok(words.into_iter().map(Word::into_owned).collect())
    }

    #[test]
    fn every_start_of_a_request_needs_more_and_never_too_much() {
        for whole in [
            &b"*3\r\n$3\r\nSET\r\n$0\r\n\r\n$12\r\nhello\r\nworld\r\n"[..],
            b"SET '' \"hello\\r\\nworld\"\r\n",
        ] {
            assert_eq!(words(whole).unwrap(), [&b"SET"[..], b"", b"hello\r\nworld"]);
            for cut in 0..whole.len() {
                let outcome = words(&whole[..cut]);
                assert!(matches!(outcome, Err(Stop::Needs(least)) if cut < least && least <= whole.len()));
            }
        }
    }

    #[test]
    fn quotes_have_escapes() {
        let found = words(b" a\\n \"\\x41\\xZ\\\"\\\\\"\t'b\\n\\'' \n").unwrap();
        assert_eq!(found, [&b"a\\n"[..], b"AxZ\"\\", b"b\\n'"]);
    }

    #[test]
    fn only_plain_numbers_are_integers() {
        assert_eq!([&b"0"[..], b"-7", b"9223372036854775807"].map(integer), [0, -7, i64::MAX].map(Some));
        for word in ["", "-", "-0", "01", "+1", " 1", "1 ", "1.0", "9223372036854775808"] {
            assert_eq!(integer(word.as_bytes()), None, "{word}");
        }
    }
}
