//! `cargo xtask new`: makes a package with an object-native program, from the files in `xtask/template`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::host::{self, process, progress};

/// The program's own dependencies, and what cargo keeps beside a binary or refuses for one.
const TAKEN_NAMES: [&str; 8] = ["libtwz", "std", "core", "build", "deps", "examples", "incremental", "test"];

/// Each file's path in the package, and its text.
const TEMPLATE: [(&str, &str); 4] = [
    ("Cargo.toml", include_str!("../template/manifest.toml")),
    (".cargo/config.toml", include_str!("../template/config.toml")),
    ("src/main.rs", include_str!("../template/main.rs")),
    (".gitignore", "/target\n/@NAME@.object\n"),
];
/// The checkout's compiler, its versions of libtwz's dependencies, and the style that the template is in.
const COPIED: [&str; 3] = ["rust-toolchain.toml", "Cargo.lock", "rustfmt.toml"];

#[derive(clap::Args)]
pub struct Args {
    /// The new folder, such as `tally` or `../tally`. Its last part names the program
    #[arg(value_name = "NAME")]
    folder: PathBuf,
}

pub fn run(Args { folder }: &Args) -> Result<()> {
    let name = name_of(folder)?;
    let shown = process::for_shell(folder);
    let is_vacant = fs::read_dir(folder).map_or(!folder.exists(), |mut entries| entries.next().is_none());
    ensure!(is_vacant, "{shown} exists already");
    write_package(folder, name).with_context(|| format!("cannot make {shown}"))?;
    progress::note(&format!(
        "made {shown}; the program is in src/main.rs. To run it:\n    cd {shown}\n    \
         cargo licorice --exec {name}    # in Licorice\n    cargo run    # on Linux"
    ));
    Ok(())
}

fn name_of(folder: &Path) -> Result<&str> {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)),
        "{folder:?} does not end in a program's name: a letter, and then letters, digits, `-` and `_`"
    );
    ensure!(!TAKEN_NAMES.contains(&name), "the name {name} is taken; choose another");
    Ok(name)
}

fn write_package(folder: &Path, name: &str) -> Result<()> {
    let checkout =
        host::checkout().to_str().context("cargo cannot name a checkout whose path is not UTF-8")?;
    // A string of JSON is also one of TOML.
    let quoted = |path: &str| serde_json::Value::from(format!("{checkout}/{path}")).to_string();
    for (path, text) in TEMPLATE {
        let text = text.replace("@NAME@", name);
        let text =
            text.replace("@LIBTWZ@", &quoted("libtwz")).replace("@XTASK@", &quoted("xtask/Cargo.toml"));
        let path = folder.join(path);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, text)?;
    }
    COPIED
        .iter()
        .try_for_each(|file| Ok(fs::write(folder.join(file), fs::read(host::checkout().join(file))?)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_cargo_or_the_shell_would_stumble_over_is_refused() {
        for folder in ["", ".", "..", "/", "1st", "-x", "a b", "a\"b", "caf\u{e9}", "libtwz", "x/test"] {
            assert!(name_of(Path::new(folder)).is_err(), "{folder}");
        }
        assert_eq!(name_of(Path::new("../my work/to-do_2/")).unwrap(), "to-do_2");
    }

    #[test]
    fn a_folder_with_anything_in_it_is_left_alone() {
        let top = tempfile::tempdir().unwrap();
        let (folder, file) = (top.path().join("folder"), top.path().join("folder/file"));
        fs::create_dir(&folder).and_then(|()| fs::write(&file, "mine")).unwrap();
        for taken in [&folder, &file] {
            assert!(run(&Args { folder: taken.clone() }).is_err());
        }
        assert_eq!((fs::read_dir(folder).unwrap().count(), fs::read(file).unwrap()), (1, b"mine".into()));
    }
}
