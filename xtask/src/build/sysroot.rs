//! Rust's standard library for the bare and guest targets.
//!
//! In order of preference: the target as rustup installed it; a private sysroot built from conda-forge's
//! `rust-src`, where micromamba is present; `rustup target add`. Only the private build uses unstable
//! features, so the project itself stays on stable Rust.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use super::recipe::Libc;
use super::workspace::{self, Target};
use crate::host::cache::{Cache, Key};
use crate::host::progress::{self, Step};
use crate::host::{self, process, tools};

/// As in the official build: bitcode for link-time optimization, and frames that a backtrace can follow.
const LIBRARY_FLAGS: &str = "-Zforce-unstable-if-unmarked -Cembed-bitcode=yes -Cforce-frame-pointers=yes -Cdebuginfo=line-tables-only";
const UNWINDER_FLAGS: &str = "-c -O2 -funwind-tables -fno-exceptions -DNDEBUG -D_LIBUNWIND_IS_NATIVE_ONLY";
const UNWINDER_C: &str =
    "UnwindLevel1.c UnwindLevel1-gcc-ext.c UnwindRegistersSave.S UnwindRegistersRestore.S";
const UNWINDER_CXX: &str = "-std=c++17 -fno-rtti -nostdinc++ libunwind.cpp";
const UNWINDER: &str = "libunwind.a";

/// The Rust compiler in use.
pub struct Rustc {
    sysroot: PathBuf,
    /// What `rustc --version` prints.
    pub version: String,
}

/// Where a target's standard library comes from.
#[derive(Debug, PartialEq)]
pub enum Library {
    Installed,
    Private(PathBuf),
}

impl Rustc {
    pub fn find() -> Result<Self> {
        let ask = |question: &str| {
            let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
            Ok::<_, anyhow::Error>(
                process::output(rustc.arg(question).current_dir(host::checkout()))?.trim().to_owned(),
            )
        };
        Ok(Self { sysroot: ask("--print=sysroot")?.into(), version: ask("--version")? })
    }

    /// The standard library for `target`, if it is ready for use.
    pub fn find_library(&self, cache: &Cache, target: Target) -> Option<Library> {
        if libraries(&self.sysroot, target).is_dir() {
            return Some(Library::Installed);
        }
        cache.find(&entry_name(target), &self.library_key(target)).map(Library::Private)
    }

    /// The standard library for `target`, after building or installing it if need be.
    pub fn library(&self, cache: &Cache, target: Target) -> Result<Library> {
        if let Some(library) = self.find_library(cache, target) {
            return Ok(library);
        }
        let has_rustup = tools::find_program("rustup").is_some();
        if tools::find_program("micromamba").is_some() {
            match self.build_library(cache, target) {
                Err(error) if has_rustup => progress::note(&format!("{error:#}\ntrying rustup instead")),
                built => return built.map(Library::Private),
            }
        }
        let triple = target.triple();
        ensure!(has_rustup, "Rust's target {triple} is missing. Install it, or install rustup, which can");
        let step = Step::start(&format!("installing Rust's target {triple}"));
        let _lock = cache.lock("rustup", &step)?;
        step.run(Command::new("rustup").args(["target", "add", triple]).current_dir(host::checkout()))?;
        step.finish();
        Ok(Library::Installed)
    }

    /// A folder that holds the guest's unwinder and nothing else: beside the installed one lies an
    /// unpatched musl, which the linker must not see.
    pub fn unwinder(&self, cache: &Cache, library: &Library, libc: &Libc) -> Result<PathBuf> {
        let key =
            libc.key.clone().with(&self.version).with([UNWINDER_FLAGS, UNWINDER_C, UNWINDER_CXX].concat());
        cache.get("unwinder", &key, "building the unwinder", |shop| {
            if *library == Library::Installed {
                let installed = libraries(&self.sysroot, Target::Guest).join("self-contained").join(UNWINDER);
                fs::copy(&installed, shop.out.join(UNWINDER))
                    .with_context(|| format!("cannot copy {}", installed.display()))?;
                return Ok(());
            }
            tools::require(&[tools::CXX])?;
            let source = self.source(cache)?.join("src/llvm-project/libunwind");
            for arguments in [UNWINDER_C, UNWINDER_CXX] {
                let mut compile = Command::new(libc.compiler());
                compile.args(UNWINDER_FLAGS.split(' ')).arg("-I").arg(source.join("include"));
                for word in arguments.split(' ') {
                    compile.arg(if word.starts_with('-') {
                        word.into()
                    } else {
                        source.join("src").join(word)
                    });
                }
                shop.step.run(compile.current_dir(shop.scratch))?;
            }
            shop.step.run(
                Command::new("ar").arg("rcs").arg(shop.out.join(UNWINDER)).args(files(shop.scratch, "o")?),
            )
        })
    }

    fn library_key(&self, target: Target) -> Key {
        Key::default().with(&self.version).with(LIBRARY_FLAGS).with(top_crate(target).concat())
    }

    fn build_library(&self, cache: &Cache, target: Target) -> Result<PathBuf> {
        let activity = format!("building Rust's library for {}", target.triple());
        cache.get(&entry_name(target), &self.library_key(target), &activity, |shop| {
            let [name, features] = top_crate(target);
            let manifest = self.source(cache)?.join("library").join(name).join("Cargo.toml");
            let mut cargo = workspace::cargo();
            cargo.args([
                "build",
                "--locked",
                "--release",
                "--target",
                target.triple(),
                "--features",
                features,
            ]);
            cargo.arg("--manifest-path").arg(manifest).arg("--target-dir").arg(shop.scratch);
            cargo
                .env("RUSTC_BOOTSTRAP", "1")
                .env("CARGO_ENCODED_RUSTFLAGS", LIBRARY_FLAGS.replace(' ', "\x1f"));
            // Keeps the hashes of the library's dependencies apart from the project's copies of them.
            shop.step.run(cargo.env("__CARGO_DEFAULT_LIB_METADATA", "licorice"))?;

            let folder = libraries(shop.out, target);
            fs::create_dir_all(&folder)?;
            for library in files(&shop.scratch.join(target.triple()).join("release/deps"), "rlib")? {
                fs::rename(&library, folder.join(library.file_name().unwrap_or_default()))?;
            }
            Ok(())
        })
    }

    /// The source of this compiler's standard library.
    fn source(&self, cache: &Cache) -> Result<PathBuf> {
        let Some(release) = self.version.split(' ').nth(1) else {
            bail!("rustc's version is {:?}", self.version)
        };
        let entry = cache.get("rust-src", &Key::default().with(release), "downloading rust-src", |shop| {
            let prefix = shop.scratch.join("prefix");
            let mut micromamba = Command::new("micromamba");
            micromamba.args(["create", "--yes", "--no-deps", "--always-copy", "--channel", "conda-forge"]);
            shop.step.run(micromamba.arg("--prefix").arg(&prefix).arg(format!("rust-src={release}")))?;
            Ok(fs::rename(prefix.join("lib/rustlib/src/rust"), shop.out.join("rust"))?)
        })?;
        Ok(entry.join("rust"))
    }
}

/// The crate that depends on all of `target`'s library, and its features.
fn top_crate(target: Target) -> [&'static str; 2] {
    match target {
        Target::Bare => ["alloc", "compiler-builtins-mem"],
        Target::Guest | Target::Host => ["sysroot", "backtrace,panic-unwind"],
    }
}

fn entry_name(target: Target) -> String {
    format!("sysroot-{}", target.name())
}

fn libraries(sysroot: &Path, target: Target) -> PathBuf {
    sysroot.join("lib/rustlib").join(target.triple()).join("lib")
}

fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|found| found == extension));
    Ok(files)
}
