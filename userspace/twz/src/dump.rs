//! `twz dump`: an object's bytes in hexadecimal. A run of equal lines is shown as `*`.

use std::ffi::OsString;
use std::io::Write;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use libtwz::abi::{OBJECT_SIZE, PAGE_SIZE, Protection};
use libtwz::object::BASE_OFFSET;

use crate::failure::{About, Failure, Result};
use crate::target;

const DEFAULT_LENGTH: u64 = 256;
const MAX_LENGTH: u64 = 16 << 20;
const LINE: usize = 16;

pub fn print(out: &mut dyn Write, argument: &OsString, range: &[OsString]) -> Result {
    let start = range.first().map_or(Ok(BASE_OFFSET), number)?;
    let length = range.get(1).map_or(Ok(DEFAULT_LENGTH), number)?;
    if start >= OBJECT_SIZE {
        return Err(Failure::Message(format!("an object ends at offset {OBJECT_SIZE:#x}")));
    }
    if length > MAX_LENGTH {
        return Err(Failure::Message(format!("one dump has at most {MAX_LENGTH:#x} bytes")));
    }
    let record = target::find(argument)?;
    if !record.caller_rights.contains(Protection::READ) {
        return Err(Failure::about(argument, "no right to read it"));
    }

    // Page by page, so that all that comes before an unreadable one is printed.
    let (end, mut bytes) = ((start + length).min(OBJECT_SIZE), Vec::new());
    let mut outcome = Ok(());
    while outcome.is_ok() && start + (bytes.len() as u64) < end {
        let offset = start + bytes.len() as u64;
        let length = (PAGE_SIZE - offset % PAGE_SIZE).min(end - offset);
        outcome = target::copy_of(record.id, offset, length, BASE_OFFSET).map(|copy| {
            let page: &[AtomicU8; PAGE_SIZE as usize] = copy.at(BASE_OFFSET);
            bytes.extend(page[..length as usize].iter().map(|byte| byte.load(Relaxed)));
        });
    }
    write_lines(out, start, &bytes)?;
    outcome.about(format!("{}: cannot read offset {:#x}", argument.display(), start + bytes.len() as u64))
}

fn number(argument: &OsString) -> Result<u64> {
    let text = argument.to_string_lossy();
    let parsed =
        text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
    parsed.map_err(|_| Failure::Usage(format!("`{text}` is not a number")))
}

fn write_lines(out: &mut dyn Write, start: u64, bytes: &[u8]) -> std::io::Result<()> {
    let (mut previous, mut folding) = (None, false);
    for (index, line) in bytes.chunks(LINE).enumerate() {
        let repeats = previous.replace(line) == Some(line) && (index + 1) * LINE < bytes.len();
        if !repeats {
            write!(out, "{:08x} ", start + (index * LINE) as u64)?;
            line.iter().try_for_each(|byte| write!(out, " {byte:02x}"))?;
            let shown = |&byte: &u8| if byte == b' ' || byte.is_ascii_graphic() { byte as char } else { '.' };
            let text: String = line.iter().map(shown).collect();
            writeln!(out, "{:padding$}  |{text}|", "", padding = 3 * (LINE - line.len()))?;
        } else if !folding {
            writeln!(out, "*")?;
        }
        folding = repeats;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_lines_fold_and_a_short_one_lines_up() {
        let mut out = Vec::new();
        write_lines(&mut out, 0x1000, &[&[0; 48][..], b"hi\n"].concat()).unwrap();
        let expected = "00001000  00 00 00 00 00 00 00 00 00 00 00 00 00 00 00 00  |................|\n*\n\
                        00001030  68 69 0a                                         |hi.|\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
