//! Nibble over sockets. Clients come in waves, work, and stay connected. What each wave has written goes into a checkpoint file.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Command, Stdio};

use crate::{Input, Result};

const PORT: u16 = 7000;
const WAVES: usize = 12;
const CLIENTS: usize = 6;
/// How many batches each client sends, and how many keys are set and then got in each.
const BATCHES: usize = 16;
const PIPELINE: usize = 8;
const KEYS: usize = 2048;
const VALUE: usize = 4000;

fn batch(mut client: &TcpStream, checkpoint: &mut File, input: &mut Input) -> Result {
    let keys = [(); PIPELINE].map(|()| input.random.usize(..KEYS));
    let value = |key: usize| [key as u8; VALUE];
    let mut request = Vec::with_capacity(PIPELINE * (VALUE + 64));
    for key in keys {
        write!(request, "*3\r\n$3\r\nSET\r\n$4\r\n{key:04}\r\n${VALUE}\r\n")?;
        request.extend(value(key));
        write!(request, "\r\nGET {key:04}\r\n")?;
    }
    client.write_all(&request)?;
    let heading = format!("+OK\r\n${VALUE}\r\n");
    let replies = &mut request[..PIPELINE * (heading.len() + VALUE + 2)];
    client.read_exact(replies)?;
    let is_right = |(reply, key): (&[u8], usize)| {
        reply.starts_with(heading.as_bytes()) && reply[heading.len() + VALUE - 1] == key as u8
    };
    if replies.chunks(replies.len() / PIPELINE).zip(keys).all(is_right) {
        Ok(checkpoint.write_all(replies)?)
    } else {
        Err("a wrong reply".into())
    }
}

pub fn run(input: &mut Input) -> Result {
    let mut command = Command::new("nibble");
    let mut server = command
        .args(["serve", "--size", "12M", "--port", &PORT.to_string()])
        .stdout(Stdio::piped())
        .spawn()?;
    BufReader::new(server.stdout.take().ok_or("no pipe")?).read_line(&mut String::new())?;
    let mut clients = Vec::new();
    for wave in 0..input.scaled(WAVES) {
        let mut checkpoint = File::create(format!("/tmp/checkpoint-{wave}"))?;
        for _ in 0..CLIENTS {
            clients.push(TcpStream::connect((Ipv4Addr::LOCALHOST, PORT))?);
        }
        for client in clients[wave * CLIENTS..].iter().cycle().take(BATCHES * CLIENTS) {
            batch(client, &mut checkpoint, input)?;
        }
    }
    Ok(server.kill().and_then(|()| server.wait()).map(drop)?)
}
