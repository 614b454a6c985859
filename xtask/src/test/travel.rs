//! The `travel` part: objects and files move between Linux and the guest, and one binary works on them in both.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::drive::Drive;
use super::invocation::{Finished, add, finish, xtask};
use super::{Check, checks, programs};

pub(super) fn checks() -> Vec<Check> {
    checks!("travel":
        a_structure_from_linux_is_walked_in_the_guest_and_comes_back,
        twz_exports_and_imports_in_the_guest,
        twz_sends_through_a_pipe_and_a_cut_or_a_kill_leaves_nothing,
        files_are_put_in_and_got_out,
    )
}

pub const BUILT: &str = "1500 nodes, sum 1125750\n";
const LENGTHENED: &str = "2000 nodes, sum 2001000\n";

/// Runs twzimg in `folder`. The word `IMAGE` stands for the drive's.
pub fn twzimg(folder: &Path, drive: &Drive, words: &str) -> Result<Finished> {
    let words = words.split(' ').map(|word| if word == "IMAGE" { drive.path() } else { word.into() });
    let finished = finish(xtask().arg("twzimg").args(words).current_dir(folder), b"")?;
    finished.exits(0)?;
    Ok(finished)
}

fn on_linux(folder: &Path, objects: &str, words: &str) -> Result<Finished> {
    let mut command = Command::new(programs::rust("travel")?);
    finish(command.args(words.split(' ')).current_dir(folder).env("LICORICE_OBJECTS", objects), b"")
}

fn in_guest(drive: &Drive, script: &str) -> Result<Finished> {
    let mut command = drive.run("");
    finish(command.args(add(&programs::rust("travel")?, "/bin/travel")).args(["--exec", script]), b"")
}

fn a_structure_from_linux_is_walked_in_the_guest_and_comes_back() -> Result<()> {
    let (folder, drive) = (tempfile::tempdir()?, Drive::new()?);
    let twzimg = |words| twzimg(folder.path(), &drive, words);
    on_linux(folder.path(), "first", "build list")?.exits(0)?;
    twzimg("export first list there")?.prints_line("objects: 4")?;
    twzimg("create IMAGE 16M")?;
    twzimg("import IMAGE there /home/list")?;
    in_guest(&drive, "travel walk /home/list && travel add /home/list")?.exits(0)?.prints(BUILT)?;
    drive.check()?;
    twzimg("export IMAGE /home/list back")?;
    fs::create_dir(folder.path().join("second"))?;
    twzimg("import second back copy")?;
    on_linux(folder.path(), "second", "walk copy")?.exits(0)?.prints(LENGTHENED).map(drop)
}

fn twz_exports_and_imports_in_the_guest() -> Result<()> {
    let (folder, drive) = (tempfile::tempdir()?, Drive::new()?);
    let script = "set -e; cd /home; count() { twz info | grep ^store_objects; }
        travel build /tmp/list; twz export /tmp/list bundle >/dev/null; before=$(count)
        twz import bundle list 2>&1 | grep -c 'exists here already'
        rm /tmp/list
        head -c -1 bundle | twz import - list 2>&1 | grep -c 'cut short'
        test \"$(count)\" = \"$before\"
        twz import bundle list >/dev/null; travel walk list
        twz create made >/dev/null; twz create /tmp/made >/dev/null
        twz stat list made /tmp/made | grep ^medium
        rm list made; test \"$(count)\" = \"$before\"";
    let expected = format!("1\n1\n{BUILT}medium: nvm\nmedium: nvm\nmedium: volatile\n");
    in_guest(&drive, script)?.exits(0)?.prints(expected)?;
    twzimg(folder.path(), &drive, "get IMAGE bundle .")?;
    fs::create_dir(folder.path().join("objects"))?;
    twzimg(folder.path(), &drive, "import objects bundle list")?;
    on_linux(folder.path(), "objects", "walk list")?.exits(0)?.prints(BUILT).map(drop)
}

fn twz_sends_through_a_pipe_and_a_cut_or_a_kill_leaves_nothing() -> Result<()> {
    let drive = Drive::new()?;
    // The receiver is killed once it has made all four objects, while its input is still open.
    let script = r#"set -e; count() { twz info | sed -n 's/^store_objects: //p'; }
        travel build /tmp/list; twz send /tmp/list | cat >/tmp/stream; rm /tmp/list
        before=$(count); size=$(wc -c </tmp/stream)
        for cut in 20 100 $(seq 500 $((size / 12)) $((size - 2))) $((size - 1)); do
            head -c $cut /tmp/stream | twz receive /home/list 2>&1 | grep -q 'cut short'
            test $(count) = $before
        done
        mkfifo /tmp/pipe; twz receive /home/list </tmp/pipe & exec 3>/tmp/pipe
        head -c -1 /tmp/stream >&3; until test $(count) = $((before + 4)); do :; done
        kill -9 $!; wait $! || echo killed; exec 3>&-
        until test $(count) = $before; do :; done; ls /home/list 2>/dev/null || echo nothing
        twz receive /home/list </tmp/pipe | grep ^objects & exec 3>/tmp/pipe
        cat /tmp/stream >&3; wait"#;
    in_guest(&drive, script)?.exits(0)?.prints("killed\nnothing\nobjects: 4\n")?;
    drive.check()?;
    in_guest(&drive, "travel walk /home/list")?.exits(0)?.prints(BUILT).map(drop)
}

fn files_are_put_in_and_got_out() -> Result<()> {
    let (folder, drive) = (tempfile::tempdir()?, Drive::new()?);
    let twzimg = |words| twzimg(folder.path(), &drive, words);
    fs::create_dir(folder.path().join("work"))?;
    fs::write(folder.path().join("work/text"), "from the host\n")?;
    fs::copy(programs::rust("travel")?, folder.path().join("work/program"))?;
    twzimg("create IMAGE 16M")?;
    twzimg("put IMAGE work")?;
    let script = "cd /home/work && ./program build /tmp/list && echo and the guest >>text && cat text";
    let text = "from the host\nand the guest\n";
    drive.exec("", script)?.exits(0)?.prints(text)?;
    twzimg("get IMAGE /home/work copy")?;
    ensure!(fs::read_to_string(folder.path().join("copy/text"))? == text, "the copy differs");
    drive.check()
}
