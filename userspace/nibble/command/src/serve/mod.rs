//! `serve`: a store behind Redis's protocol. `docs/nibble-server.md` is its manual.

mod batch;
mod client;
mod commands;
mod counters;
mod glob;
mod limits;
mod rejection;
mod reply;
mod request;
mod scan;
mod server;

use std::ffi::OsString;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use lexopt::Parser;
use mio::net::TcpListener;
use nibble::Options;

use self::commands::Database;
use self::server::Server;
use crate::arguments::{number, open, with_options};
use crate::failure::{About, Failure, Result};
use crate::lines::Escaped;

pub fn run(out: &mut dyn Write, words: &[OsString]) -> Result {
    // Only forwarded ports reach a guest, and they arrive at the address of its network card.
    let is_hosted = libtwz::backend::hosted().is_some();
    let mut host = if is_hosted { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    let (mut port, mut size) = (None, None);
    let operands = with_options(words, |name, parser| {
        match name {
            "port" => port = Some(parsed::<u16>(name, parser, "a number up to 65535")?),
            "bind" => host = parsed(name, parser, "an IPv4 address")?,
            "size" => size = Some(number(name, parser)?),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    let port = port.ok_or_else(|| Failure::Usage("`serve` needs a port, such as `--port 6379`".into()))?;
    let (name, store) = match (operands.optional()?, size) {
        (Some(path), None) => open(&path).map(|store| (path, store))?,
        (None, Some(size)) => ("the store".into(), Options::new(size).create_volatile().about("the store")?),
        _ => return Err(Failure::Usage("`serve` needs either a STORE or `--size`".into())),
    };
    let wanted = SocketAddr::from((host, port));
    let listener = TcpListener::bind(wanted).about(format!("cannot listen on {wanted}"))?;
    let address = listener.local_addr().about(wanted.to_string())?;
    let database = Database::new(&store, address.port()).about(name)?;
    let mut server = Server::new(listener, database).about("cannot start the server")?;
    writeln!(out, "listening on {address}")?;
    out.flush()?;
    server.run().about("cannot wait for clients")
}

fn parsed<T: FromStr>(name: &str, parser: &mut Parser, wanted: &str) -> Result<T> {
    let word = parser.value()?;
    word.to_str().and_then(|text| text.parse().ok()).ok_or_else(|| {
        Failure::Usage(format!("--{name} takes {wanted}, not `{}`", Escaped(word.as_encoded_bytes())))
    })
}
