//! The `net` part's checks: BusyBox's tools on loopback, and the card through `--forward`. They talk only to guests that they
//! have started.

mod sending;
mod serving;

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, ensure};

use super::invocation::{Finished, Running, exec, xtask_run};
use super::{Check, checks};
use crate::host::free_port;

pub(super) fn checks() -> Vec<Check> {
    let mut all = checks!("net":
        busybox_serves_and_fetches_with_no_card,
        a_forwarded_port_carries_megabytes_both_ways,
        the_card_works_without_an_iommu_and_for_the_next_service,
    );
    all.extend(serving::checks().into_iter().chain(sending::checks()));
    all
}

/// Sends all of `request` and then its end, and reads the answer meanwhile.
fn exchange(port: u16, request: &[u8]) -> Result<Vec<u8>> {
    let (stream, mut answer) = (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, Vec::new());
    stream.set_read_timeout(Some(Duration::from_secs(120)))?;
    thread::scope(|scope| {
        let sender =
            scope.spawn(|| (&stream).write_all(request).and_then(|()| stream.shutdown(Shutdown::Write)));
        (&stream).read_to_end(&mut answer).and(crate::host::join(sender))
    })?;
    Ok(answer)
}

fn busybox_serves_and_fetches_with_no_card() -> Result<()> {
    // With -v, nc says when it listens.
    let script = r#"set -e; cd /tmp; mkdir -p www/cgi-bin; cp /bin/busybox www/file; mkfifo said
        printf '#!/bin/sh\nprintf "Content-Type: text/plain\\n\\n$REMOTE_ADDR "; head -c $CONTENT_LENGTH\n' >www/cgi-bin/echo
        chmod +x www/cgi-bin/echo; httpd -p 80 -h www
        wget -q http://localhost/file; cmp file /bin/busybox
        wget -qO- --post-data posted http://127.0.0.1/cgi-bin/echo; echo
        wget -q http://localhost/missing 2>&1 || wget -q http://localhost:81/ 2>&1 || :
        exec 3<>said; nc -vnl -p 2000 </dev/null >copy 2>&3 & read line <&3; nc localhost 2000 <file; wait; cmp copy file
        su user -c 'nc -l -p 81' 2>&1 || :"#;
    exec("", script)?.exits(0)?.prints(
        "127.0.0.1 posted\n\
        wget: server returned error: HTTP/1.1 404 Not Found\n\
        wget: can't connect to remote host (127.0.0.1): Connection refused\n\
        nc: bind: Permission denied\n",
    )?;
    Ok(())
}

/// Starts a guest whose port 7 echoes, and checks that it does so each time that `script` calls `serve`.
fn echoes(flags: &str, script: &str, rounds: usize, bytes: usize) -> Result<Finished> {
    let port = free_port()?;
    let serve = "mkfifo /tmp/said; exec 3<>/tmp/said
        serve() { nc -vnl -p 7 -e cat 2>&3 & until read line <&3 && [ -z \"${line##listening*}\" ]; do :; done; echo ready; wait; read line; }";
    let mut command = xtask_run(&format!("--forward {port}:7 {flags}"));
    let mut guest = Running::start(command.args(["--exec", &format!("{serve}\n{script}")]))?;
    let request: Vec<u8> =
        (0..bytes as u32 / 4).flat_map(|word| word.wrapping_mul(0x9e37_79b9).to_le_bytes()).collect();
    for _ in 0..rounds {
        let line = guest.output_line()?;
        ensure!(line == "ready\n", "the guest said {line:?}: {}", guest.finish()?.errors());
        let listening = format!(" 0100007F:{port:04X} 00000000:0000 0A ");
        ensure!(
            fs::read_to_string("/proc/net/tcp")?.contains(&listening),
            "the port is not on 127.0.0.1 alone"
        );
        ensure!(exchange(port, &request)? == request, "other bytes came back");
        guest.0.stdin.as_mut().expect("it is piped").write_all(b"done\n")?;
    }
    guest.finish()
}

fn a_forwarded_port_carries_megabytes_both_ways() -> Result<()> {
    let script = "serve; cat /run/network; twz devices | awk '$2 == \"network\" { print $4, ($6 > 0), $7 }'";
    echoes("", script, 1, 8 << 20)?
        .exits(0)?
        .prints("address: 10.0.2.15/24\nrouter: none\nisolated 1 0\n")
        .map(drop)
}

fn the_card_works_without_an_iommu_and_for_the_next_service() -> Result<()> {
    let script = "serve; killall -9 netd; while pidof netd >/dev/null; do usleep 1000; done; serve";
    echoes("--iommu off", script, 2, 1 << 20)?.exits(0).map(drop)
}
