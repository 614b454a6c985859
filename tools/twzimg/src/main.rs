//! `twzimg`: works on a store image from the host, with the code that the guest uses. docs/twzimg.md is its manual.
//!
//! A command that only reads opens the image copy-on-write, so that even recovery leaves the file as it is.

#![forbid(unsafe_code)]

mod check;
mod get;
mod home;
mod hosted;
mod list;
mod put;
mod size;
mod transfer;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use licorice_image::Access;

use crate::home::Home;

/// Lists, checks, fills and grows store images, and moves objects in and out
///
/// An image holds the guest's /home. A PATH in it is /home/NAME, or just NAME. A STORE is an image, or a directory of
/// objects such as $LICORICE_OBJECTS, whose PATHs are the host's own.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// List a folder of an image, or the names in a directory of objects
    Ls {
        store: PathBuf,
        path: Option<OsString>,
        /// List every object in the store, with or without a name
        #[arg(long, conflicts_with = "path")]
        objects: bool,
        /// Show each file's user and group, as numbers
        #[arg(long, conflicts_with = "objects")]
        owners: bool,
    },
    /// Copy a file or a folder out of an image
    Get {
        image: PathBuf,
        path: OsString,
        /// The copy, or a folder to put it in, or - for standard output
        host: PathBuf,
        /// Replace files that exist
        #[arg(long, short)]
        force: bool,
    },
    /// Copy a file or a folder into an image
    Put {
        image: PathBuf,
        host: PathBuf,
        /// The copy, or a folder to put it in
        #[arg(default_value = "/home")]
        path: OsString,
        /// Replace files that exist
        #[arg(long, short)]
        force: bool,
    },
    /// Check the store, the tree of files and every typed object, and change nothing
    Check { store: PathBuf },
    /// Make an empty image
    Create {
        image: PathBuf,
        #[arg(default_value = "1G", value_parser = size::parse)]
        size: u64,
        /// Make a disk, for `cargo xtask run --disk`, and not persistent memory
        #[arg(long)]
        disk: bool,
    },
    /// Enlarge an image
    Grow {
        image: PathBuf,
        /// Its new size, such as 512M or 4G
        #[arg(value_parser = size::parse)]
        size: u64,
    },
    /// Write an object, and all that it points to or that is tied to it, into a bundle
    Export {
        store: PathBuf,
        /// A PATH, or an ID of 32 hexadecimal digits
        object: OsString,
        /// The file to write, or - for standard output
        bundle: PathBuf,
    },
    /// Make a bundle's objects, all or none, and name the first
    Import {
        store: PathBuf,
        /// The file to read, or - for standard input
        bundle: PathBuf,
        path: OsString,
    },
    /// In a directory of objects, end the names whose links were removed or moved, and what only they kept
    Prune { directory: PathBuf },
}

fn main() -> ExitCode {
    let mut out = BufWriter::new(io::stdout());
    let outcome = run(&mut out, Command::parse());
    let Err(error) = outcome.and(out.flush().map_err(Into::into)) else { return ExitCode::SUCCESS };
    let is_closed = |cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe;
    if !error.root_cause().downcast_ref().is_some_and(is_closed) {
        complain(format_args!("{error:#}"));
    }
    ExitCode::FAILURE
}

fn complain(message: impl std::fmt::Display) {
    // With no standard error there is only the status left.
    let _ = writeln!(io::stderr(), "twzimg: {message}");
}

fn run(out: &mut dyn Write, command: Command) -> Result<()> {
    match command {
        Command::Ls { store, objects: true, .. } => list::objects(out, &store),
        Command::Ls { store, path: None, .. } if store.is_dir() => hosted::list(out, &store),
        Command::Ls { store, path, owners, .. } => {
            list::folder(out, &Home::open(&store, Access::Read)?, path.as_deref(), owners)
        }
        Command::Get { image, path, host, force } => {
            get::run(out, &Home::open(&image, Access::Read)?, &path, &host, force)
        }
        Command::Put { image, host, path, force } => put::run(&image, &host, &path, force),
        Command::Check { store } => check::run(out, &store),
        Command::Create { image, size, disk } => size::create(&image, size, disk),
        Command::Grow { image, size } => size::grow(&image, size),
        Command::Export { store, object, bundle } => transfer::export(out, &store, &object, &bundle),
        Command::Import { store, bundle, path } => transfer::import(out, &store, &bundle, &path),
        Command::Prune { directory } => hosted::prune(out, &directory),
    }
}
