//! `bench-system GROUP [TEXT]` measures the rows of a group whose names have TEXT in them. One binary serves both systems.

mod calls;
mod disk;
mod meter;
mod native;
mod parallel;
mod programs;
mod scale;
mod spaces;
mod system;

use std::env;
use std::process::ExitCode;

use self::meter::Row;

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let rows: Vec<Row> = match arguments.first().map(String::as_str) {
        Some("compare") => [calls::ROWS, native::ROWS, programs::ROWS].concat(),
        Some("disk") => disk::ROWS.into(),
        Some("scale") => scale::ROWS.into(),
        Some("spaces") => spaces::ROWS.into(),
        Some("parallel") => parallel::ROWS.into(),
        _ => {
            eprintln!("usage: bench-system compare|disk|scale|spaces|parallel [TEXT]");
            return ExitCode::from(2);
        }
    };
    for (name, run) in
        rows.into_iter().filter(|(name, _)| arguments.get(1).is_none_or(|text| name.contains(text)))
    {
        if let Err(error) = run(meter::Meter(name)) {
            eprintln!("bench-system: {name}: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
