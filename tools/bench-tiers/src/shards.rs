//! SQLite with a database for each period of time: the newest is filled and queried, and then left.

use std::fmt::Write as _;
use std::io::Write;
use std::process::{Command, Stdio};

use crate::{Input, Result};

const SHARDS: usize = 24;
const ROWS: usize = 1000;
const ROW: usize = 4000;
/// How many times each row is read, on average.
const READS: usize = 8;

pub fn run(input: &mut Input) -> Result {
    let (mut script, shards) = (String::new(), input.scaled(SHARDS));
    let numbers = |count: usize| {
        format!("with recursive n(i) as (select 0 union all select i + 1 from n where i < {count} - 1)")
    };
    for shard in 0..shards {
        writeln!(
            script,
            ".open /tmp/shard-{shard}\npragma cache_size = -256; create table events(id integer primary key, body blob);"
        )?;
        writeln!(script, "{} insert into events select i, zeroblob({ROW}) from n;", numbers(ROWS))?;
        // A step that is prime goes through all the rows, in no useful order.
        let (start, step) = (input.random.usize(..ROWS), [379, 613, 827][input.random.usize(..3)]);
        let query = format!(
            "select count(*) from n, events where id = ({start} + i * {step}) % {ROWS} and substr(body, -1) = x'00';"
        );
        writeln!(script, "{} {query}", numbers(READS * ROWS))?;
    }
    let mut sqlite =
        Command::new("sqlite3").arg("-bail").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    sqlite.stdin.take().ok_or("no pipe")?.write_all(script.as_bytes())?;
    let is_right =
        sqlite.wait_with_output()?.stdout == format!("{}\n", READS * ROWS).repeat(shards).as_bytes();
    if is_right { Ok(()) } else { Err("SQLite gave a wrong answer".into()) }
}
