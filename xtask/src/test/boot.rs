//! The `boot` part: the kernel on differently built machines.

use anyhow::Result;

use super::invocation::exec;
use super::{Check, checks};

pub(super) fn checks() -> Vec<Check> {
    checks!("boot":
        npt_starts_every_cpu,
        composed_starts_every_cpu,
        auto_picks_npt_where_the_cpu_has_it,
        auto_picks_composed_without_svm,
        grub_loads_the_kernel_and_its_command_line,
        memory_nodes_are_found,
        a_cpu_without_avx_or_smap_runs_programs,
        nested_faults_arrive_once_when_instructions_are_counted,
        files_that_fill_a_small_machine_can_be_removed,
        a_cpu_without_nx_is_refused_by_name,
        npt_without_svm_is_refused_by_name,
    )
}

/// `twz info` prints these lines, and xtask did not have to help the kernel by falling back.
fn reports(flags: &str, lines: &[&str]) -> Result<()> {
    let run = exec(&format!("--accel tcg {flags}"), "twz info")?;
    run.exits(0)?.expect(!run.errors().contains("falling back"), "the first attempt to boot")?;
    lines.iter().try_for_each(|line| run.prints_line(line).map(drop))
}

fn is_refused(flags: &str, feature: &str) -> Result<()> {
    let run = exec(&format!("--accel tcg {flags}"), "true")?;
    let errors = run.errors().to_lowercase();
    let is_named = errors.lines().any(|line| line.starts_with("cannot boot: ") && line.contains(feature));
    run.exits(125)?.expect(is_named, &format!("a refusal that names {feature}")).map(drop)
}

fn npt_starts_every_cpu() -> Result<()> {
    reports("--translation npt --smp 3", &["translation: npt", "cpus: 3"])
}

fn composed_starts_every_cpu() -> Result<()> {
    reports("--translation composed --smp 4", &["translation: composed", "cpus: 4"])
}

fn auto_picks_npt_where_the_cpu_has_it() -> Result<()> {
    reports("", &["translation: npt", "cpus: 2", "memory_nodes: 1"])
}

fn auto_picks_composed_without_svm() -> Result<()> {
    reports("--cpu max,-svm", &["translation: composed"])
}

fn grub_loads_the_kernel_and_its_command_line() -> Result<()> {
    reports("--boot grub --translation composed", &["translation: composed", "cpus: 2"])
}

fn memory_nodes_are_found() -> Result<()> {
    reports("--numa 2", &["memory_nodes: 2", "cpus: 2"])
}

fn a_cpu_without_avx_or_smap_runs_programs() -> Result<()> {
    reports("--cpu Nehalem", &["translation: composed"])
}

/// Counting makes QEMU leave its loop often, which is when it would deliver an injected interrupt again.
fn nested_faults_arrive_once_when_instructions_are_counted() -> Result<()> {
    let run = exec("--icount --translation npt", "for i in $(seq 50); do /bin/true; done; echo done")?;
    run.exits(0)?.prints("done\n").map(drop)
}

/// Once by growing a file, and once by filling the holes of one that is large already.
fn files_that_fill_a_small_machine_can_be_removed() -> Result<()> {
    let fill = "dd if=/dev/zero of=f bs=64k conv=notrunc 2>&1 | grep -o 'No space'; rm f && echo removed";
    let run = exec("--mem 128M", &format!("{fill}; truncate -s 900M f; {fill}"))?;
    run.exits(0)?.prints("No space\nremoved\n".repeat(2)).map(drop)
}

fn a_cpu_without_nx_is_refused_by_name() -> Result<()> {
    is_refused("--cpu max,-nx", "nx")
}

fn npt_without_svm_is_refused_by_name() -> Result<()> {
    is_refused("--cpu max,-svm --translation npt", "svm")
}
