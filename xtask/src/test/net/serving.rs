//! Redis's own clients, on the host, drive `nibble serve` and the port of Redis.

use std::io::Write;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::host::free_port;
use crate::host::redis::{self, Server};
use crate::test::drive::Drive;
use crate::test::invocation::{Finished, Running, finish};
use crate::test::{Check, checks, ports, programs};

pub(super) fn checks() -> Vec<Check> {
    checks!("net":
        redis_clients_drive_nibble_on_linux,
        redis_clients_drive_nibble_in_a_guest_and_a_reboot_keeps_their_data,
        redis_clients_drive_nibble_with_its_store_on_a_disk,
        redis_clients_drive_redis_in_a_guest_and_a_reboot_keeps_their_data,
    )
}

/// How many keys `--pipe` loads.
const LOADED: usize = 2000;
/// It is longer than any buffer on the way, and has every byte.
fn blob() -> Vec<u8> {
    (0..600_000u32).map(|index| (index.wrapping_mul(0x9e37_79b9) >> 24) as u8).collect()
}

fn cli(port: u16, words: &str, input: &[u8]) -> Result<Finished> {
    let run = finish(redis::cli(port)?.args(words.split_whitespace()), input)?;
    run.exits(0)?;
    Ok(run)
}

/// Uses every command that both servers have.
fn write(port: u16) -> Result<()> {
    let dialogue = "ping\nset fruit \"red apple\"\nset fruit pear nx\nmset a 1 b 2\nincr a\ndel b c\nexists a b\nmget a b\n";
    cli(port, "--no-raw", dialogue.as_bytes())?
        .prints("PONG\nOK\n(nil)\nOK\n(integer) 2\n(integer) 1\n(integer) 1\n1) \"2\"\n2) (nil)\n")?;
    let refusal = cli(port, "nonsense", b"")?;
    refusal.expect(refusal.output().starts_with("ERR unknown command 'nonsense'"), "an error")?;
    cli(port, "-x set blob", &blob())?.prints("OK\n")?;
    let requests: String = (0..LOADED).map(|key| format!("SET loaded:{key} {key}\r\n")).collect();
    cli(port, "--pipe", requests.as_bytes())?.prints_line(&format!("errors: 0, replies: {LOADED}"))?;
    // It fails at the first reply that is an error.
    for flags in ["-c 20 -P 16 -n 1600", "-c 5 -n 200"] {
        let mut benchmark = redis::benchmark(port)?;
        let run =
            finish(benchmark.args(["--csv", "-t", "ping,set,get,incr,mset"]).args(flags.split(' ')), b"")?;
        run.exits(0)?.expect(run.output().lines().count() == 7, "a heading and six rates")?;
    }
    Ok(())
}

/// Finds all that [`write`] has left.
fn read(port: u16) -> Result<()> {
    cli(port, "mget fruit a b", b"")?.prints("red apple\n2\n\n")?;
    ensure!(cli(port, "get blob", b"")?.stdout.strip_suffix(b"\n") == Some(&blob()), "the blob has changed");
    // redis-benchmark may send a few requests more than it counts.
    let count: u32 = cli(port, "get counter:__rand_int__", b"")?.output().trim().parse()?;
    ensure!((1800..=1800 + 20 * 16 + 5).contains(&count), "1,800 increments gave {count}");
    let keys = LOADED + 5;
    cli(port, "dbsize", b"")?.prints(format!("{keys}\n"))?;
    cli(port, "info keyspace", b"")?.prints_line(&format!("db0:keys={keys},expires=0,avg_ttl=0"))?;
    let scanned = cli(port, "--scan --pattern loaded:*7", b"")?.output();
    let mut numbers: Vec<_> = scanned.lines().map(|key| key.strip_prefix("loaded:")?.parse().ok()).collect();
    numbers.sort_unstable();
    // Redis may give a key twice.
    numbers.dedup();
    ensure!(numbers.into_iter().eq((7..LOADED).step_by(10).map(Some)), "the scan gave\n{scanned}");
    Ok(())
}

fn redis_clients_drive_nibble_on_linux() -> Result<()> {
    let (objects, mut nibble) = (tempfile::tempdir()?, Command::new(programs::rust("nibble-command")?));
    let server =
        Server::nibble(nibble.args(["serve", "--size", "8M"]).env("LICORICE_OBJECTS", objects.path()))?;
    write(server.port)?;
    read(server.port)
}

/// Starts a guest whose port 6379 is forwarded, and waits for a line of `script` that has `sign`.
fn boot(drive: &Drive, flags: &str, script: &str, sign: &str) -> Result<(Running, u16)> {
    let port = free_port()?;
    let mut guest =
        Running::start(drive.run(&format!("--forward {port}:6379 {flags}")).args(["--exec", script]))?;
    let mut said = String::new();
    while !said.contains(sign) {
        let line = guest.output_line()?;
        ensure!(!line.is_empty(), "the server did not start:\n{said}{}", guest.finish()?.errors());
        said += &line;
    }
    Ok((guest, port))
}

/// The machine gets no warning.
fn cut_power(guest: Running, drive: &Drive) -> Result<()> {
    guest.kill_qemu()?;
    guest.finish()?;
    drive.check()
}

fn redis_clients_drive_nibble_in_a_guest_and_a_reboot_keeps_their_data() -> Result<()> {
    drive_nibble_across_a_power_cut(Drive::new()?)
}

fn redis_clients_drive_nibble_with_its_store_on_a_disk() -> Result<()> {
    drive_nibble_across_a_power_cut(Drive::new()?.into_disk())
}

fn drive_nibble_across_a_power_cut(drive: Drive) -> Result<()> {
    let (serve, sign) = ("nibble serve /home/s --port 6379", "listening on 0.0.0.0:6379");
    let (guest, port) = boot(&drive, "", &format!("nibble create /home/s --size 4M && {serve}"), sign)?;
    write(port)?;
    cut_power(guest, &drive)?;
    // A client of the guest's own ends its input along with its request, and is answered and hung up on.
    let rest = "read line; echo GET a | nc 127.0.0.1 6379; kill $!; wait $! && nibble check /home/s";
    let (mut guest, port) = boot(&drive, "", &format!("{serve} & {rest}"), sign)?;
    read(port)?;
    guest.0.stdin.as_mut().expect("it is piped").write_all(b"done\n")?;
    guest.finish()?.exits(0)?.prints(format!("$1\r\n2\r\nkeys: {}\nclean\n", LOADED + 5)).map(drop)
}

fn redis_clients_drive_redis_in_a_guest_and_a_reboot_keeps_their_data() -> Result<()> {
    let (drive, flags, sign) = (Drive::new()?, ports::with("redis")?, "Ready to accept connections");
    let serve = "redis-server --protected-mode no --dir /home --appendonly yes --appendfsync always";
    let (guest, port) = boot(&drive, &flags, serve, sign)?;
    write(port)?;
    cut_power(guest, &drive)?;
    // The guest's own clients, Lua, and a snapshot by a forked child.
    let rest = "set -e; read line; redis-benchmark --csv -n 100 -c 5 -t lpush >/dev/null
        redis-cli eval 'return \"list of \" .. redis.call(\"llen\", \"mylist\")' 0; redis-cli bgsave
        until [ -e /home/dump.rdb ]; do usleep 10000; done; redis-cli shutdown nosave; wait $!";
    let (mut guest, port) = boot(&drive, &flags, &format!("{serve} & {rest}"), sign)?;
    read(port)?;
    guest.0.stdin.as_mut().expect("it is piped").write_all(b"done\n")?;
    guest.finish()?.exits(0)?.prints_line("list of 100").map(drop)
}
