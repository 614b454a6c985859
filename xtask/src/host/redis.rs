//! Redis's own clients, and servers for them on this host's loopback address.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};

use super::tools::{self, Tool};
use super::{free_port, process};

pub fn cli(port: u16) -> Result<Command> {
    client(tools::REDIS_CLI, port)
}

pub fn benchmark(port: u16) -> Result<Command> {
    client(tools::REDIS_BENCHMARK, port)
}

fn client(tool: Tool, port: u16) -> Result<Command> {
    let mut command = Command::new(tool.path()?);
    command.args(["-h", "127.0.0.1", "-p", &port.to_string()]).env_remove("REDISCLI_AUTH");
    Ok(command)
}

/// A server that is listening. It is killed if this is dropped.
pub struct Server {
    child: Child,
    pub port: u16,
}

impl Server {
    /// `command` is a `nibble serve` that lacks only its port.
    pub fn nibble(command: &mut Command) -> Result<Self> {
        Self::start(command.args(["--port", "0"]), |line| {
            line.strip_prefix("listening on 127.0.0.1:")?.parse().ok()
        })
    }

    pub fn redis(folder: &Path, options: &[&str]) -> Result<Self> {
        let (mut command, port) = (Command::new(tools::REDIS_SERVER.path()?), free_port()?);
        command.arg0("redis-server").args(["--bind", "127.0.0.1", "--port", &port.to_string()]).args(options);
        Self::start(command.current_dir(folder), |line| line.contains("Ready to accept").then_some(port))
    }

    /// Waits for the line of output that gives the port.
    fn start(command: &mut Command, port_in: impl Fn(&str) -> Option<u16>) -> Result<Self> {
        let child = process::spawn_tied(command.stdin(Stdio::null()).stdout(Stdio::piped()), libc::SIGKILL)?;
        let (mut server, mut said) = (Self { child, port: 0 }, String::new());
        for line in BufReader::new(server.child.stdout.as_mut().expect("it is piped")).lines() {
            let line = line?;
            if let Some(port) = port_in(&line) {
                server.port = port;
                return Ok(server);
            }
            said = said + "\n" + &line;
        }
        bail!("{} ended before it listened{said}", command.get_program().display())
    }

    /// The time of all its threads so far, in the kernel too.
    pub fn cpu_seconds(&self) -> Result<f64> {
        const TICKS_A_SECOND: f64 = 100.0;
        let status = fs::read_to_string(format!("/proc/{}/stat", self.child.id()))?;
        let fields = status.rsplit_once(") ").context("the server's status has no name")?.1.split(' ');
        Ok(fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_A_SECOND)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
