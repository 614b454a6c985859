//! `twz`: shows the system and its log, works on objects, and shows and edits rights and contexts.

mod advise;
mod context;
mod devices;
mod dump;
mod failure;
mod graph;
mod info;
mod inspect;
mod log;
mod manage;
mod rights;
mod target;
mod tiers;
mod trace;
mod transfer;
mod who;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use failure::{Failure, Result};
use libtwz::abi::{InfoFlags, ObjectId};
use libtwz::sys;

const HELP: &str = "\
Usage: twz COMMAND [ARGUMENT...]

  info [--trim]                  describe the system and its store; --trim drops cached translations
  devices                        list the PCI devices, with the contexts that drive them
  log                            print the system log
  log MESSAGE...                 add a line to it
  trace [-o FILE] COMMAND...     run a command, and show its calls and its children's on standard error
  ls [FOLDER]                    list your objects (root's are all), or those that FOLDER names
  stat OBJECT...                 show an object's ID, size, type, medium, rights, ties and FOT
  graph [--dot] OBJECT           show the objects that it leads to, as a tree or for Graphviz
  create [PATH]                  create an object and print its ID; it is persistent under /home
  rm OBJECT...                   remove a name, or delete an object by its ID
  dump OBJECT [OFFSET [LENGTH]]  print bytes in hexadecimal; by default 256 from 0x1000
  export OBJECT FILE             write it and all that it leads to into a bundle
  import FILE PATH               make a bundle's objects, all or none, and name the first
  send OBJECT                    write its bundle to standard output
  receive PATH                   import one bundle from standard input, and read no further
  sweep [CONTEXT]                delete the volatile objects with no name that you, or CONTEXT, left behind

  convert OBJECT KIND            make it `persistent` or `volatile`, with the same ID
  tiers [OBJECT...]              show the tiers of memory, what is in each, and how hot it is
  tiers move OBJECT TIER         move it to a TIER: fast, slow or a number; `pin` also keeps it there, and `unpin` ends that
  tiers policy NAME              kloc, kloc-still, migration, nimble, greedy or slow
  advise [OPTION...] -- COMMAND  profile it in three runs, and find its cheapest mix of fast and slow memory:
      --prices FILE  --misses FILE  --cache SIZE  --threshold PERCENT  --save FILE  --profile FILE  --apply  --slow PERCENT
  rights OBJECT [CONTEXT]        show who may do what with it, or what CONTEXT may
  set OBJECT KEY=VALUE...        change owner=CONTEXT, group=CONTEXT|none, or the RIGHTS of u=, g= or o=
  grant OBJECT CONTEXT RIGHTS    give CONTEXT rights beyond those of owner, group or others
  revoke OBJECT CONTEXT          end that grant, even for descriptors and mappings that are open
  context [CONTEXT]              show a context, by default your own, with its account
  context create [PATH]          create a context and print its ID; it is persistent under /home
  context include CONTEXT OTHER  give CONTEXT all that OTHER has; `exclude` ends that
  context limit CONTEXT KEY=N... set the account's limit of frames, objects or threads; N may be `none`
  context kill CONTEXT           end every thread on the account

An OBJECT is a path, or an ID of 32 hexadecimal digits. Numbers are decimal, or hexadecimal after 0x.
A CONTEXT is root, user:NAME, group:NAME or an OBJECT. RIGHTS are some of rwx, or - for none.
The FILE - is standard output or input.
";

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    if let [command, rest @ ..] = &arguments[..]
        && command == "trace"
        && rest.first().is_none_or(|word| word != "--help" && word != "-h")
    {
        return trace::run(rest).unwrap_or_else(Failure::report);
    }
    if let [command, rest @ ..] = &arguments[..]
        && command == "advise"
        && rest.first().is_none_or(|word| word != "--help" && word != "-h")
    {
        return advise::run(rest).unwrap_or_else(Failure::report);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let outcome = run(&mut out, &arguments);
    let flushed = out.flush().map_err(Failure::from);
    outcome.and(flushed).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn run(out: &mut dyn Write, arguments: &[OsString]) -> Result {
    let Some((command, rest)) = arguments.split_first() else {
        return Ok(out.write_all(HELP.as_bytes())?);
    };
    let command = command.to_string_lossy();
    let is_help = |word: &OsString| word == "--help" || word == "-h";
    if command == "help" || arguments.iter().take(2).any(is_help) {
        return Ok(out.write_all(HELP.as_bytes())?);
    }
    let option = rest.first().filter(|word| word.as_encoded_bytes().starts_with(b"-") && *word != "-");
    match (&*command, rest, option) {
        ("info", [], _) => info::print(out, InfoFlags::empty()),
        ("info", [option], _) if option == "--trim" => info::print(out, InfoFlags::TRIM),
        ("devices", [], _) => devices::print(out),
        ("log", [], _) => log::print(out),
        ("log", words, _) => log::add(words),
        ("graph", [option, object], _) | ("graph", [object, option], None) if option == "--dot" => {
            graph::print_dot(out, object)
        }
        ("graph", [option], _) if option == "--dot" => Err(Failure::Usage("`graph` needs an object".into())),
        (_, _, Some(option)) => Err(Failure::Usage(format!("unknown option `{}`", option.display()))),
        ("ls", [], _) => inspect::list_all(out),
        ("ls", [folder], _) => inspect::list_folder(out, folder),
        ("stat", [_, ..], _) => each(out, rest, "\n", inspect::stat),
        ("graph", [object], _) => graph::print_tree(out, object),
        ("create", [] | [_], _) => manage::create(out, rest.first()),
        ("rm", [_, ..], _) => each(out, rest, "", manage::remove),
        ("dump", [object, range @ ..], _) if range.len() <= 2 => dump::print(out, object, range),
        ("export", [object, file], _) => transfer::export(out, object, file),
        ("import", [file, path], _) => transfer::import(out, file, path),
        ("send", [object], _) => transfer::send(object),
        ("receive", [path], _) => transfer::receive(out, path),
        ("sweep", [] | [_], _) => manage::sweep(out, rest.first()),
        ("rights", [object], _) => rights::print(out, object),
        ("rights", [object, context], _) => rights::print_for(out, object, context),
        ("set", [object, changes @ ..], _) if !changes.is_empty() => rights::set(object, changes),
        ("grant", [object, context, letters], _) => rights::grant(object, context, letters),
        ("revoke", [object, context], _) => rights::revoke(object, context),
        ("tiers", ..) => tiers::run(out, rest),
        ("convert", [object, kind], _) => tiers::convert(object, kind),
        ("context", ..) => context::run(out, rest),
        _ if HELP.lines().any(|line| {
            line.strip_prefix("  ").and_then(|line| line.split(' ').next()) == Some(&command)
        }) =>
        {
            Err(Failure::Usage(format!("wrong arguments for `{command}`")))
        }
        _ => Err(Failure::Usage(format!("unknown command `{command}`"))),
    }
}

/// Runs `action` on every object, even if it fails on some.
fn each(
    out: &mut dyn Write,
    objects: &[OsString],
    separator: &str,
    action: fn(&mut dyn Write, &OsString) -> Result,
) -> Result {
    let mut outcome = Ok(());
    for (index, object) in objects.iter().enumerate() {
        out.write_all(if index > 0 { separator.as_bytes() } else { b"" })?;
        if let Err(failure) = action(out, object) {
            out.flush()?;
            failure.report();
            outcome = Err(Failure::Reported);
        }
    }
    outcome
}

/// All the items of one of the kernel's lists, which `fetch` gives in batches that follow an ID.
fn pages<T: Copy + Default>(
    fetch: impl Fn(ObjectId, &mut [T]) -> sys::Result<usize>,
    id: impl Fn(&T) -> ObjectId,
) -> sys::Result<Vec<T>> {
    let (mut items, mut batch) = (Vec::new(), [T::default(); 128]);
    loop {
        match fetch(items.last().map_or(ObjectId::NONE, &id), &mut batch)? {
            0 => return Ok(items),
            count => items.extend_from_slice(&batch[..count]),
        }
    }
}
