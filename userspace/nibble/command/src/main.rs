//! `nibble`: creates, reads, writes and checks Nibble stores. `docs/nibble-command.md` is its manual.
//!
//! Every way out returns through `main`, because dropping a store is what saves its state.

#![deny(unsafe_code)]

mod arguments;
mod bench;
mod failure;
mod keys;
mod lines;
mod load;
mod manage;
mod serve;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use arguments::{literal, with_options};
use failure::{Failure, Result};
use lines::Escaped;

const HELP: &str = r"Usage: nibble COMMAND STORE [ARGUMENT...]

  create STORE --size N    make a store for N bytes of records; it is persistent under /home
      --in-place           update a value where it lies, if the new one fits (Nibble-2)
      --logs N             split it into N logs, in place of one for each memory node
      --public             let every user read and write it
  put STORE KEY VALUE      give KEY a value; the VALUE - is standard input
  get STORE KEY            write the value's bytes
  del STORE KEY            delete KEY
  list STORE               print the keys, sorted
      --values             print KEY<TAB>VALUE lines
  load STORE [FILE]        put each KEY<TAB>VALUE line of FILE, or of standard input
      --raw                take backslashes as they are
  stats STORE              show what the store holds, and the memory that this takes
  check STORE              check every record against the index
  compact STORE            give back the room of deleted and replaced values
  serve STORE --port N     answer clients of Redis's protocol, with no password; port 0 picks one
      --bind ADDRESS       at this IPv4 address [127.0.0.1 on Linux, 0.0.0.0 on Licorice]
      --size N             in place of STORE: a volatile store that ends with the server
  bench [STORE]            measure a scratch store: volatile, or of the same kind as STORE
      --keys N             with so many keys [10000]
      --value-size N       and values of so many bytes [100]
      --threads N          from so many threads [one for each CPU]
      --ms N               for so many milliseconds a workload [500]
      --zipfian            favour some keys
      --churn              insert and delete too, with values of 500 to 4096 bytes
      --in-place           as for create

A STORE is a path, which `twz rm` removes. A size may end in K, M, G or T.
In lines, \t, \n, \r, \\ and \xHH each stand for one byte. Arguments have no escapes.
The status is 0 on success, 1 if the key is absent, and 2 after an error.
";

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let outcome = run(&mut out, &arguments).or_else(|failure| match failure {
        Failure::WantsHelp => Ok(out.write_all(HELP.as_bytes())?),
        other => Err(other),
    });
    outcome.and(out.flush().map_err(Failure::from)).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn run(out: &mut dyn Write, arguments: &[OsString]) -> Result {
    let (command, words) =
        arguments.split_first().ok_or_else(|| Failure::Usage("a command is missing".into()))?;
    let only_store = || with_options(words, |_, _| Ok(false))?.store();
    match command.as_encoded_bytes() {
        b"help" | b"--help" | b"-h" => Err(Failure::WantsHelp),
        b"--version" => Ok(writeln!(out, "nibble {}", env!("CARGO_PKG_VERSION"))?),
        b"create" => manage::create(words),
        b"put" => literal(words, "put STORE KEY VALUE").and_then(keys::put),
        b"get" => keys::get(out, literal(words, "get STORE KEY")?),
        b"del" => literal(words, "del STORE KEY").and_then(keys::delete),
        b"list" => keys::list(out, words),
        b"load" => load::run(words),
        b"stats" => manage::stats(out, &only_store()?),
        b"check" => manage::check(out, &only_store()?),
        b"compact" => manage::compact(&only_store()?),
        b"serve" => serve::run(out, words),
        b"bench" => bench::run(out, words),
        other => Err(Failure::Usage(format!("unknown command `{}`", Escaped(other)))),
    }
}
