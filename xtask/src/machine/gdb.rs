//! Makes QEMU wait for gdb, and writes the script that attaches gdb with every program's symbols.

use std::fs::{self, File};
use std::io::Read;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::host::{process, progress};

/// gdb's customary port, used if it is free.
const PORT: u16 = 1234;
/// Where twix loads a position-independent program.
const PROGRAM_BASE: u64 = 0x40_0000;
/// A page of a program is mapped only once it has been touched, so gdb must read code from the files.
const SETTINGS: &str = "set confirm off\nset trust-readonly-sections on\n";

/// Returns the socket that `qemu` will listen on, which must stay open until it starts.
pub fn prepare(qemu: &mut Command, kernel: &Path, programs: &[PathBuf]) -> Result<TcpListener> {
    let listen = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listener = listen(PORT).or_else(|_| listen(0)).context("there is no free port for gdb")?;
    let (address, descriptor) = (listener.local_addr()?, process::inherit(qemu, &listener));
    let socket = format!("socket,id=gdb,fd={descriptor},server=on,wait=off,nodelay=on");
    qemu.args(["-S", "-chardev", &socket, "-gdb", "chardev:gdb"]);

    let mut script = [SETTINGS.as_bytes(), b"file ", &quoted(kernel)?, b"\n"].concat();
    for program in programs {
        if let Some(offset) = load_offset(program) {
            script.extend(
                [b"add-symbol-file ", &quoted(program)?[..], format!(" -o {offset:#x}\n").as_bytes()]
                    .concat(),
            );
        }
    }
    script.extend(format!("target remote {address}\n").bytes());
    let path = kernel.with_file_name(format!("attach-{}.gdb", address.port()));
    fs::write(&path, script).with_context(|| format!("cannot write {}", path.display()))?;
    progress::note(&format!(
        "waiting on {address}. In another terminal, run: gdb -q -x {}",
        process::for_shell(&path)
    ));
    Ok(listener)
}

/// How far from its own addresses a program runs, or `None` if `path` is no ELF program.
fn load_offset(path: &Path) -> Option<u64> {
    let mut head = [0; 18];
    File::open(path).ok()?.read_exact(&mut head).ok()?;
    match head {
        [0x7f, b'E', b'L', b'F', .., 2, 0] => Some(0),
        [0x7f, b'E', b'L', b'F', .., 3, 0] => Some(PROGRAM_BASE),
        _ => None,
    }
}

/// `path` as one argument of a gdb command.
fn quoted(path: &Path) -> Result<Vec<u8>> {
    let path = path::absolute(path)?;
    let bytes = path.as_os_str().as_bytes();
    ensure!(!bytes.contains(&b'\n'), "gdb cannot load {path:?}, whose name has a line break");
    let escaped =
        bytes.iter().flat_map(|byte| b"\"\\".contains(byte).then_some(b'\\').into_iter().chain([*byte]));
    Ok([b'"'].into_iter().chain(escaped).chain([b'"']).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_argument_of_one_command() {
        assert_eq!(quoted(Path::new(r#"/a "b"\c"#)).unwrap(), br#""/a \"b\"\\c""#);
        assert!(quoted(Path::new("/a\nshell b")).is_err());
    }
}
