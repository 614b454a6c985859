//! Two uses of many address spaces. `docs/spaces.md` shows them at work.

mod pointers;
mod store;

use std::process::ExitCode;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: spaces-example alice SPACE WORD... | bob SPACE
       spaces-example create STORE | put STORE KEY VALUE | get STORE KEY | count STORE KEY TIMES";

fn main() -> ExitCode {
    let arguments: Vec<String> =
        std::env::args_os().skip(1).map(|word| word.to_string_lossy().into()).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<&str>>()[..] {
        ["alice", space, ref words @ ..] => pointers::alice(space, words),
        ["bob", space] => pointers::bob(space),
        ["create", path] => store::create(path),
        ["put", path, key, value] => store::put(path, key, value),
        ["get", path, key] => store::get(path, key),
        ["count", path, key, times] => store::count(path, key, times),
        _ => Err(USAGE.into()),
    };
    outcome
        .inspect_err(|error| eprintln!("spaces-example: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
