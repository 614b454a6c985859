//! `twzimg create` and `twzimg grow`.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, anyhow};
use licorice_image::{Access, Error, Image};

use crate::home::{Home, open_image};

/// The least that `cargo xtask run` attaches.
const LEAST: u64 = 4 << 20;

/// Whole MiB, spelled as for `--nvm-size`.
pub fn parse(text: &str) -> Result<u64, &'static str> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = text[digits.len()..].to_ascii_uppercase();
    let power = ["", "K", "M", "G", "T"].iter().rposition(|letter| {
        unit.strip_prefix(letter)
            .is_some_and(|rest| rest.is_empty() || !letter.is_empty() && ["B", "IB"].contains(&rest))
    });
    let shift = power.map(|power| if power == 0 { 20 } else { 10 * power });
    let bytes = digits.parse::<f64>().ok().zip(shift).map(|(number, shift)| number * (1u64 << shift) as f64);
    let bytes = bytes.ok_or("expected a size such as 512M or 4G")? as u64;
    if bytes < LEAST { Err("expected at least 4M") } else { Ok(bytes >> 20 << 20) }
}

pub fn create(path: &Path, size: u64, is_disk: bool) -> Result<()> {
    let existed = path.symlink_metadata().is_ok();
    let outcome = match if is_disk { Image::create_disk(path, size) } else { Image::create(path, size) } {
        Err(Error::Io(error)) if error.kind() == io::ErrorKind::AlreadyExists => Err(error.into()),
        Err(error) if existed => Err(explain(error)),
        made => made
            .map_err(explain)
            .and_then(|image| Home::of(image, path)?.close())
            .inspect_err(|_| drop(fs::remove_file(path))),
    };
    outcome.with_context(|| path.display().to_string())
}

pub fn grow(path: &Path, size: u64) -> Result<()> {
    let image = open_image(path, Access::Write)?;
    image
        .grow(size)
        .and_then(|()| image.close())
        .map_err(explain)
        .with_context(|| format!("cannot grow {}", path.display()))
}

/// Tells sizes as the command line spells them.
fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::BadSize { least, most } => {
            anyhow!("the size must be from {}M to {}G", least.max(LEAST).div_ceil(1 << 20), most >> 30)
        }
        error => error.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn a_size_is_whole_mebibytes() {
        assert_eq!(["1536", "1.5G", "1536MiB", "1572865k"].map(parse), [Ok(1536 << 20); 4]);
        assert!(["", "G", "-8M", "3M", "8B", "8X", "nan", "8é"].map(parse).iter().all(Result::is_err));
    }
}
