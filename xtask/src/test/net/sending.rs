//! `twz send` in one guest and `twz receive` in another. Guests cannot reach each other, so the test passes the bytes on.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};

use anyhow::{Result, ensure};

use crate::host::free_port;
use crate::test::drive::Drive;
use crate::test::invocation::{Running, add, finish};
use crate::test::travel::BUILT;
use crate::test::{Check, checks, programs};

pub(super) fn checks() -> Vec<Check> {
    checks!("net": objects_go_from_guest_to_guest_and_a_cut_stream_leaves_nothing)
}

/// `serve COMMAND` gives the command one connection to port 7, and says when it listens.
const SERVE: &str = r#"mkfifo /tmp/said; exec 3<>/tmp/said
    serve() { nc -vnl -p 7 -e "$@" 2>&3 & until read line <&3 && [ -z "${line##listening*}" ]; do :; done; echo ready; wait $!; }"#;

struct Guest {
    running: Running,
    port: u16,
}

impl Guest {
    fn start(drive: &Drive, script: &str) -> Result<Self> {
        let port = free_port()?;
        let mut command = drive.run(&format!("--forward {port}:7"));
        command.args(add(&programs::rust("travel")?, "/bin/travel"));
        Ok(Self { running: Running::start(command.args(["--exec", &format!("{SERVE}\n{script}")]))?, port })
    }

    fn says(&mut self, expected: &str) -> Result<()> {
        let line = self.running.output_line()?;
        ensure!(line == expected, "a guest said {line:?}, and not {expected:?}");
        Ok(())
    }

    fn connect(&mut self) -> Result<TcpStream> {
        self.says("ready\n")?;
        Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?)
    }
}

fn objects_go_from_guest_to_guest_and_a_cut_stream_leaves_nothing() -> Result<()> {
    let (here, there) = (Drive::new()?, Drive::new()?);
    let mut sender =
        Guest::start(&here, "travel build /home/list; while :; do serve twz send /home/list; done")?;
    let script = r#"count() { twz info | sed -n 's/^store_objects: //p'; }; before=$(count)
        until serve twz receive /home/copy; do echo "left $(($(count) - before))" $(ls /home/copy 2>/dev/null); done
        travel walk /home/copy; read line"#;
    let mut receiver = Guest::start(&there, script)?;
    let mut stream = Vec::new();
    sender.connect()?.read_to_end(&mut stream)?;
    for cut in [0, 200, stream.len() / 3, stream.len() / 2, stream.len() - 1] {
        let mut to = receiver.connect()?;
        to.write_all(&stream[..cut])?;
        to.shutdown(Shutdown::Write)?;
        receiver.says("left 0\n")?;
    }
    // This time the stream does not end, and the receiver's summary comes back over it.
    let (mut from, mut to) = (sender.connect()?, receiver.connect()?);
    io::copy(&mut from, &mut to)?;
    let summary = io::read_to_string(to)?;
    ensure!(summary.contains("objects: 4\n"), "the receiver answered {summary:?}");
    receiver.says(BUILT)?;
    receiver.running.finish()?;
    sender.running.kill_qemu()?;
    there.check()?;
    let mut reboot = there.run("");
    reboot.args(add(&programs::rust("travel")?, "/bin/travel")).args(["--exec", "travel walk /home/copy"]);
    finish(&mut reboot, b"")?.exits(0)?.prints(BUILT).map(drop)
}
