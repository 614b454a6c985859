//! The `ports` part: what `--with` builds.

mod sqlite;
mod tables;

use std::fs;

use anyhow::{Context, Result, ensure};

use super::drive::Drive;
use super::invocation::{add, exec, finish, xtask_run};
use super::report::Skipped;
use super::shell::{ESCAPE, PROMPT, Shell};
use super::terminal::Terminal;
use super::{Check, checks, is_long};
use crate::{build, host};

pub(super) fn checks() -> Vec<Check> {
    let mut all = sqlite::checks();
    all.extend(tables::checks());
    all.extend(checks!("ports":
        make_and_tcc_build_the_tutorials_program_against_libtwz,
        tcc_links_threads_mathematics_and_nibble,
        bash_edits_lines_and_controls_jobs_on_a_terminal,
        vim_edits_and_saves_a_file_on_a_terminal,
        lua_runs_compiled_scripts_with_files_and_pipes,
        an_unknown_port_is_refused_with_the_list,
    ));
    all
}

/// The flag that brings `ports`. They are built now, so that the run's time-outs need not allow for that.
pub(super) fn with(ports: &str) -> Result<String> {
    let names: Vec<_> = ports.split(',').map(String::from).collect();
    build::ports::install(&names, &mut build::build(&build::Options::default())?)?;
    Ok(format!("--with {ports}"))
}

/// A folder with the example that a page of the manual calls `file`.
fn example(page: &str, file: &str) -> Result<tempfile::TempDir> {
    let (folder, page) = (tempfile::tempdir()?, fs::read_to_string(host::checkout().join(page))?);
    let heading = format!("c file={file}");
    let source = page.split("```").find_map(|block| block.strip_prefix(&heading));
    fs::write(folder.path().join(file), source.context("the manual has no such example")?)?;
    Ok(folder)
}

fn make_and_tcc_build_the_tutorials_program_against_libtwz() -> Result<()> {
    let (source, drive) = (example("docs/tutorial.md", "bank.c")?, Drive::new()?);
    fs::write(source.path().join("Makefile"), "LDLIBS = -ltwz\nbank: bank.o\n")?;
    let script = "cp -R bank /home && cd /home/bank && make -s -j2 && make -q && ./bank money ada bob 70";
    let mut run = drive.run(&with("make,tcc")?);
    finish(run.args(add(source.path(), "/root/bank")).args(["--exec", script]), b"")?.exits(0)?;
    // The program needs no port. Its second payment is refused, and undone.
    let run = drive.exec("", "cd /home/bank; ./bank money ada bob 70; ./bank money")?;
    run.exits(0)?.prints("bob has 70\nada has -70\n").map(drop)
}

fn tcc_links_threads_mathematics_and_nibble() -> Result<()> {
    let source = example("docs/c.md", "visits.c")?;
    let threads = r#"#include <math.h>
        #include <pthread.h>
        #include <stdio.h>
        #include <twz.h>
        static void *work(void *number) {
            printf("%.3f %d\n", sqrt(*(double *)number), twz_error());
            return NULL;
        }
        int main(void) {
            pthread_t thread;
            static const twz_type type = TWZ_TYPE("none", 1, long);
            twz_open_path("/missing", &type, TWZ_READ);
            pthread_create(&thread, NULL, work, &(double){2});
            return pthread_join(thread, NULL) || twz_error() != TWZ_NOT_FOUND;
        }"#;
    fs::write(source.path().join("threads.c"), threads)?;
    let script =
        "cc threads.c -o threads -pthread -lm -ltwz && ./threads && cc visits.c -ltwz && ./a.out && ./a.out";
    let drive = Drive::new()?;
    let run =
        finish(drive.run(&with("tcc")?).args(add(source.path(), "/root")).args(["--exec", script]), b"")?;
    run.exits(0)?.prints("1.414 0\nvisit 1\ncount: 8 bytes\nvisit 2\ncount: 8 bytes\n").map(drop)
}

fn on_a_terminal(port: &str) -> Result<Shell> {
    Shell::on(Terminal::start(&mut xtask_run(&with(port)?))?)
}

fn bash_edits_lines_and_controls_jobs_on_a_terminal() -> Result<()> {
    let mut shell = on_a_terminal("bash")?;
    shell.step("PS1='$((6 * 7))> ' bash --norc\r", "42> ")?;
    // Control-A goes to the start of the line.
    shell.step("${BASH_VERSINFO[0]} x$(cat <(echo y))\x01echo \r", "5 xy\r\n")?;
    shell.step("sh -c 'echo $((5 * 5)); exec cat'\r", "25\r\n")?;
    shell.step("\x1a", "Stopped")?;
    shell.step("kill -9 %1; while kill -0 %1; do :; done 2>/dev/null; echo $((8 * 8)); exit\r", "64\r\n")?;
    shell.step("", PROMPT)?;
    shell.quit()
}

fn vim_edits_and_saves_a_file_on_a_terminal() -> Result<()> {
    ensure!(is_long(), Skipped("Vim is built only with --long"));
    let mut shell = on_a_terminal("vim")?;
    shell.answers("printf 'c\\na\\nb\\n' > note", "")?;
    shell.step("vim note\r", "3L, 6B")?;
    shell.step(":%!sort\r", "3 lines filtered")?;
    shell.step("GAyz", "INSERT")?;
    shell.step(&format!("{ESCAPE}:wq\r"), PROMPT)?;
    shell.answers("cat note", "a\nb\ncyz\n")?;
    shell.quit()
}

fn lua_runs_compiled_scripts_with_files_and_pipes() -> Result<()> {
    let script = r#"echo 'io.open("out", "w"):write(("%.3f"):format(math.pi)):close()
        print(io.popen("rev out"):read("l"), pcall(error, "caught"))' > a.lua; luac a.lua && lua luac.out"#;
    exec("--with lua", script)?.exits(0)?.prints("241.3\tfalse\tcaught\n").map(drop)
}

fn an_unknown_port_is_refused_with_the_list() -> Result<()> {
    let run = exec("--with lua,../su", "true")?;
    run.exits(1)?
        .expect(run.errors().contains("no port `../su`") && run.errors().contains("lua"), "the list")
        .map(drop)
}
