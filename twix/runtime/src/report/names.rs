//! Names the functions of the running program, from the symbol table in its file.

use core::fmt;

use licorice_abi::{ObjectId, Protection};
use twix_shared::regions::Region;
use twix_shared::symbols::{Source, Symbols};

use super::frames::Frame;
use crate::files::Executable;
use crate::memory::Space;
use crate::process::image::BASE;

/// Rust's mangled names are far longer than what they stand for.
const LONGEST_NAME: usize = 2048;

impl Source for Executable {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> usize {
        Executable::read_at(self, offset, buffer).unwrap_or(0)
    }
}

/// A stripped program has no symbols.
pub struct Names(Option<Symbols<Executable>>);

impl Names {
    pub fn of_program() -> Self {
        // The image lies below everything that the program maps itself.
        let code = Space::lock().regions().all().iter().copied().find(shows_code);
        Self(code.and_then(|region| Symbols::of(Executable::of_object(region.object).ok()?, BASE)))
    }

    /// Where the function that holds `address` starts.
    pub fn start_of(&self, address: u64) -> Option<u64> {
        Some(self.0.as_ref()?.function_at(address).filter(|_| is_code(address))?.start)
    }

    /// Such as ` main+0x24`, or nothing.
    pub fn describe(&self, frame: Frame) -> impl fmt::Display {
        fmt::from_fn(move |formatter| {
            let inside = frame.address - u64::from(frame.is_return);
            let Some(symbols) = self.0.as_ref().filter(|_| is_code(inside)) else { return Ok(()) };
            let Some(function) = symbols.function_at(inside) else { return Ok(()) };
            let mut buffer = [0; LONGEST_NAME];
            let name = symbols.name(function, &mut buffer);
            match str::from_utf8(name).ok().and_then(|name| rustc_demangle::try_demangle(name).ok()) {
                Some(name) => write!(formatter, " {name:#}")?,
                None => write!(formatter, " {}", name.escape_ascii())?,
            }
            write!(formatter, "+{:#x}", frame.address - function.start)
        })
    }
}

/// Whether `address` is in the program's code, and not in data or in code that the program made.
fn is_code(address: u64) -> bool {
    Space::lock().regions().at(address).as_ref().is_some_and(shows_code)
}

fn shows_code(region: &Region) -> bool {
    region.object != ObjectId::NONE && region.protection.contains(Protection::EXECUTE)
}
