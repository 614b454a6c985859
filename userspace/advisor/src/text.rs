//! Reading files that were typed by hand, or saved from a spreadsheet.

use std::fmt;

/// The most bytes of such a file.
pub const MAX_FILE: u64 = 1 << 20;

#[derive(Debug, PartialEq)]
pub struct Mistake {
    /// From one. It is zero for the file as a whole.
    pub line: usize,
    pub text: String,
}

impl Mistake {
    pub fn of_file(text: impl Into<String>) -> Self {
        Self { line: 0, text: text.into() }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line > 0 {
            write!(out, "line {}: {}", self.line, self.text)
        } else {
            out.write_str(&self.text)
        }
    }
}

/// Gives `read` each line that says anything, in lower case and without comments, quotes and currency signs.
pub fn each_line(
    bytes: &[u8],
    mut read: impl FnMut(usize, &str) -> Result<(), String>,
) -> Result<(), Mistake> {
    // It follows a byte-order mark. What it cannot read is mostly a currency sign or a space of an older encoding.
    let text = encoding_rs::UTF_8.decode(bytes).0.replace(char::REPLACEMENT_CHARACTER, " ");
    for (line, number) in text.replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
        let line = line.split('#').next().and_then(|line| line.split("//").next()).unwrap_or_default();
        let plain = line.chars().filter(|letter| !"\"'“”‘’$€£¥\u{feff}\u{200b}\u{1a}".contains(*letter));
        let plain: String = plain.map(|letter| if letter.is_whitespace() { ' ' } else { letter }).collect();
        let plain = plain.trim_matches([' ', ',', ';']).to_lowercase();
        // A spreadsheet may start by naming its separator.
        if !plain.is_empty() && plain != "sep=" {
            read(number, &plain).map_err(|text| Mistake { line: number, text })?;
        }
    }
    Ok(())
}

/// The number that `text` starts with, and the rest. It may have a decimal comma, unless that could mark thousands.
pub fn number(text: &str) -> Result<(f64, &str), String> {
    let text = text.trim_start();
    let bytes = text.as_bytes();
    let is_exponent = |place: usize| {
        bytes.get(place) == Some(&b'e')
            && bytes.get(place + 1).is_some_and(|next| b"+-0123456789".contains(next))
    };
    let is_part = |&place: &usize| {
        b"0123456789.,_".contains(&bytes[place])
            || place > 0 && is_exponent(place)
            || b"+-".contains(&bytes[place]) && (place == 0 || is_exponent(place - 1))
    };
    let (digits, rest) = text.split_at((0..bytes.len()).take_while(is_part).count());
    if digits
        .split_once(',')
        .is_some_and(|(whole, part)| part.len() == 3 && !whole.trim_start_matches('0').is_empty())
    {
        return Err(format!(
            "`{digits}` could be a fraction or thousands; write it with a point, or with no comma"
        ));
    }
    match digits.replace('_', "").replace(',', ".").parse::<f64>() {
        Ok(value) if value.is_finite() && value >= 0.0 => Ok((value, rest.trim_start())),
        Ok(_) => Err(format!("`{digits}` is negative or too large")),
        Err(_) if text.is_empty() => Err("a number is missing".into()),
        Err(_) => Err(format!("`{}` is not a number", text.escape_debug())),
    }
}

/// The bytes in a unit. As for memory everywhere, a GB is a GiB.
pub fn unit_of_size(word: &str) -> Option<f64> {
    let power = ["", "k", "m", "g", "t"].iter().position(|letter| {
        word.strip_prefix(letter)
            .is_some_and(|rest| rest == "b" || !letter.is_empty() && ["", "ib"].contains(&rest))
    });
    power.map(|power| 1024_f64.powi(power as i32))
}

/// In bytes. A bare number counts `unit`s.
pub fn size(text: &str, unit: f64) -> Result<f64, String> {
    let lower = text.to_lowercase();
    let (value, rest) = number(&lower)?;
    let unit = if rest.is_empty() { Some(unit) } else { unit_of_size(rest.trim_end()) };
    unit.map(|unit| value * unit)
        .filter(|&size| size > 0.0 && size.is_finite())
        .ok_or(format!("`{}` is not a size, such as 16 MiB", text.trim().escape_debug()))
}
