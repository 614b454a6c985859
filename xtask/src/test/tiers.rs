//! The `tiers` part's checks: `--tiers`, `twz tiers`, `twz convert` and `twz advise`.

use anyhow::Result;

use super::drive::Drive;
use super::invocation::{exec, finish, xtask_run};
use super::{Check, checks};

const MACHINE: &str = "--tiers 96M,256M";

pub(super) fn checks() -> Vec<Check> {
    checks!("tiers":
        twz_shows_moves_and_pins_a_file_and_changes_the_policy,
        one_nvdimm_is_the_slow_tier_and_another_the_store,
        one_tier_and_bad_tiers_get_clear_errors,
        a_reboot_keeps_what_was_made_persistent_and_nothing_else,
        advice_ranks_a_programs_objects_and_is_applied,
    )
}

fn twz_shows_moves_and_pins_a_file_and_changes_the_policy() -> Result<()> {
    let script = r#"set -e; cd /tmp; yes | head -c 1048576 >file; exec 3<file
        show() { twz tiers file | awk 'NR == 2 { split($2, n, "/"); print (n[1] > 0), (n[2] > 0), ($5 > 0), $6 }'; }
        until [ "$(show)" = "0 1 0 1" ]; do :; done
        twz tiers | awk 'NR == 1 { print } NR == 4 || NR == 5 { print $1, $3, $6, $7, $8 }'
        twz tiers pin file fast | tr -d 0-9; show
        while :; do cat file >/dev/null; done & until [ "$(show)" = "1 0 1 pinned:0" ]; do :; done; kill $!
        twz tiers policy nimble; twz tiers unpin file; twz tiers move file slow >/dev/null; uniq -c file
        twz tiers policy best 2>&1 || twz tiers move file 2 2>&1 || su user -c 'twz tiers policy slow' 2>&1 || twz tiers | head -1"#;
    exec("--tiers 96M,256M --latencies 80,400", script)?.exits(0)?.prints(
        "policy: kloc\n0 dram 10 80 20480\n1 dram 50 400 5120\nmoved:  pages\n1 0 0 pinned:0\n\
        policy: nimble\n 524288 y\n\
        twz: there is no policy `best`; try kloc, kloc-still, migration, nimble, greedy or slow\n\
        twz: 2: a tier is fast, slow, or a number below 2\n\
        twz: cannot set the policy: permission denied\npolicy: nimble\n",
    )?;
    Ok(())
}

fn one_nvdimm_is_the_slow_tier_and_another_the_store() -> Result<()> {
    let (drive, flags) = (Drive::new()?, "--tiers 128M,nvm:256M");
    let script = "echo kept >/home/note; twz tiers | awk 'NR == 5 { print $3, $4 }'; dd if=/dev/zero of=/tmp/large bs=1M count=200 2>/dev/null; du -m /tmp/large";
    drive.exec(flags, script)?.exits(0)?.prints("nvm 256.0\n200\t/tmp/large\n")?;
    drive.exec(MACHINE, "cat /home/note")?.exits(0)?.prints("kept\n")?;
    drive.check()
}

fn one_tier_and_bad_tiers_get_clear_errors() -> Result<()> {
    let advice = "twz: the machine has one tier; try `cargo xtask run --tiers 128M,1G`\n";
    let script =
        "twz tiers | head -1; twz tiers move /bin/busybox slow 2>&1 || twz advise --cache 1 -- true 2>&1";
    exec("", script)?.exits(1)?.prints(format!("policy: greedy\n{advice}{advice}"))?;
    for (flags, complaint) in [
        ("--tiers 128M", "two sizes"),
        ("--tiers 16M,16M", "tiers of"),
        ("--tiers 64M,1G --mem 1G", "cannot be used"),
    ] {
        let run = finish(xtask_run(flags).args(["--exec", "true"]), b"")?;
        run.expect(run.errors().contains(complaint), complaint)?;
    }
    Ok(())
}

fn a_reboot_keeps_what_was_made_persistent_and_nothing_else() -> Result<()> {
    for drive in [Drive::new()?, Drive::new()?.into_disk()] {
        let script = "set -e; cd /home; twz create >kept; twz create >lost
            twz convert $(cat kept) persistent; twz convert $(cat lost) persistent; twz convert $(cat lost) volatile
            twz dump $(cat kept) 0 64";
        let before = drive.exec("", script)?;
        before.exits(0)?;
        let script = "cd /home; twz dump $(cat kept) 0 64 && ! twz stat $(cat lost) && twz rm $(cat kept)";
        drive.exec("", script)?.exits(0)?.prints(&before.stdout)?;
        drive.check()?;
    }
    Ok(())
}

/// With `--icount` the host's load does not reach the samples. A placement takes effect while its program runs, so that one
/// is kept running until its last object is down.
fn advice_ranks_a_programs_objects_and_is_applied() -> Result<()> {
    let script = r#"set -e; cd /tmp; printf 'CPU: $0.03\r\nDRAM 5/GB/h\r\nslow = 2\r\n' >prices; printf '1 100\n8M 20\n' >curve
        twz advise --prices prices --cache 1M --save profile -- bench-tiers search >advice
        awk '$4 ~ /^made/ { print int($1), $4 }' advice; grep -c '#' advice; tail -1 advice
        twz advise --prices prices --profile profile --misses curve | grep ^cache
        twz advise --profile profile --slow 50 -- bench-tiers search 2 1000000000 &
        until twz tiers | grep -q ' 0/3072 .* pinned:1 '; do :; done
        twz tiers | awk '$6 ~ /^pinned/ && $2 ~ /[0-9][0-9][0-9][0-9]/ { print $2 }' | sort; killall bench-tiers; wait $! || echo $?
        twz advise --prices prices --profile profile --apply -- sh -c 'echo ran; exit 7' 2>/dev/null || echo $?
        echo 'fsat 1' >>prices; twz advise --prices prices -- true 2>&1 || twz advise --cache 1 -- sh -c 'sleep 1; false' 2>&1"#;
    exec("--tiers 128M,256M --icount --program tools/bench-tiers", script)?.exits(1)?.prints(
        "4 made:0\n12 made:1\n12 made:2\n11\ntimes: modelled from the firmware's latencies, since slow memory made the run no slower\n\
        cache: 8 MiB\n0/3072\n1024/0\n2592/480\n143\nran\n7\n\
        twz: prices: line 4: `fsat` is none of cpu, fast, slow, cache and threshold, with or without `capacity` or `used`\n\
        twz: sh: it failed while it was profiled (exit status: 1)\n",
    )?;
    Ok(())
}
