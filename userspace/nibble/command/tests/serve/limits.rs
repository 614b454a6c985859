//! Input that is malformed or too large, and clients that misbehave.

use std::io::{ErrorKind, Write};
use std::net::Shutdown;

use crate::support::*;

const MIB: usize = 1 << 20;

#[test]
fn a_malformed_request_gets_an_error_after_the_earlier_replies_and_ends_the_connection() {
    let server = Server::start("--size 1M");
    for (bytes, cause) in [
        ("*x\r\n", "invalid length"),
        ("*1\r\n$-1\r\n", "invalid length"),
        ("*1\r\n$\r\n", "invalid length"),
        ("*1\r\n$99999999999999999999999\r\n", "invalid length"),
        ("*1\r\n:1\r\n", "expected '$'"),
        ("*1\r\n$1\r\nabc\r\n", "a string is longer than its length"),
        ("GET \"k\r\n", "unbalanced quotes in request"),
        ("*65537\r\n", "a request may have up to 65536 words"),
        (
            &format!("*2\r\n$4\r\nECHO\r\n$70000000\r\n{}", "x".repeat(8 * MIB)),
            "a request may have up to 65 MiB",
        ),
        (&"x".repeat(64 << 10), "an inline request may have up to 64 KiB"),
    ] {
        let replies = server.connect().send(format!("PING\r\n{bytes}SET k v\r\n")).rest();
        assert_eq!(replies, format!("+PONG\r\n-ERR Protocol error: {cause}\r\n"));
    }
    let replies = server.connect().send("POST / HTTP/1.1\r\nHost: x\r\n\r\nSET k v\r\n").rest();
    assert_eq!(replies, "-ERR this is not a web server\r\n");
    assert_eq!(server.connect().ask("DBSIZE"), ":0");
}

#[test]
fn a_pipeline_that_is_damaged_anywhere_gets_whole_replies() {
    let server = Server::start("--size 1M");
    let requests = ["MSET a 1 b 2", "GET a", "INCRBY b 10", "SCAN 0 MATCH [a-b]* COUNT 5", "SET a 2 XX GET"];
    let good = (requests.map(request).concat() + "SET 'a' \"\\x41\"\r\n").into_bytes();
    for (place, byte) in (0..good.len()).flat_map(|place| b"\0\r\n*$-9\"".map(|byte| (place, byte))) {
        let (mut client, mut damaged) = (server.connect(), good.clone());
        damaged[place] = byte;
        client.send("PING\r\n").send(damaged).0.get_ref().shutdown(Shutdown::Write).unwrap();
        assert_eq!(client.reply(), "+PONG");
        while !std::io::BufRead::fill_buf(&mut client.0).unwrap().is_empty() {
            client.reply();
        }
    }
}

#[test]
fn the_longest_value_goes_in_and_out_and_a_longer_value_or_reply_is_refused() {
    let server = Server::start("--size 256M");
    let (mut client, value) = (server.connect(), "v".repeat(64 * MIB + 1));
    assert_eq!(client.ask(&format!("SET k {value}")), "-ERR a value may have up to 64 MiB");
    assert_eq!(client.ask(&format!("SET k {}", &value[1..])), "+OK");
    assert!(client.ask("GET k") == value[1..]);
    assert_eq!(client.ask("MGET k k"), "-ERR a reply may have up to 65 MiB");
    assert!(client.figure("mem_clients_normal") < MIB);
}

#[test]
fn a_long_pipeline_may_be_sent_before_any_reply_is_read() {
    let server = Server::start("--size 1M");
    let (mut client, key) = (server.connect(), "k".repeat(1000));
    assert_eq!(client.ask(&format!("SET {key} {key}")), "+OK");
    client.send(format!("GET {key}\r\n").repeat(30_000));
    (0..30_000).for_each(|_| assert_eq!(client.reply(), key));
}

#[test]
fn a_client_that_never_reads_takes_bounded_memory_and_holds_nobody_up() {
    let server = Server::start("--size 16M");
    let (deaf, mut other) = (server.connect(), server.connect());
    assert_eq!(other.ask(&format!("SET k {}", "v".repeat(MIB))), "+OK");
    deaf.0.get_ref().set_nonblocking(true).unwrap();
    // Each `PING` takes a round, in which the server reads more if it is willing to.
    let (requests, mut sent, mut refusals) = ("GET k\r\n".repeat(100_000), 0, 0);
    while sent < 65 * MIB || refusals < 200 {
        match deaf.0.get_ref().write(&requests.as_bytes()[sent % 7..]) {
            Ok(count) => (sent, refusals) = (sent + count, 0),
            Err(error) if error.kind() == ErrorKind::WouldBlock => refusals += 1,
            Err(error) => panic!("{error}"),
        }
        assert_eq!(other.ask("PING"), "+PONG");
        assert!(sent < 200 * MIB);
    }
    assert!(other.figure("mem_clients_normal") < 80 * MIB && server.peak() < 160, "{} MiB", server.peak());
    drop(deaf);
    while other.figure("connected_clients") > 1 {}
    assert!(other.figure("mem_clients_normal") < MIB);
}

#[test]
fn when_all_buffers_are_full_the_client_with_the_most_is_dropped() {
    let server = Server::start("--size 1M");
    let mut modest = server.connect();
    modest.send("*2\r\n$4\r\nECHO\r\n$2\r\na");
    let start = [b"*2\r\n$4\r\nECHO\r\n$67000000\r\n", &vec![0; 60 * MIB][..]].concat();
    let mut greedy = [(); 8].map(|()| server.connect());
    greedy.iter_mut().for_each(|client| _ = client.send(&start));
    assert_eq!(modest.send("b\r\n").reply(), "ab");
    assert!(modest.figure("mem_clients_normal") <= 256 * MIB && server.peak() < 340, "{} MiB", server.peak());
    let farewells = greedy.map(|mut client| {
        client.0.get_ref().shutdown(Shutdown::Write).unwrap();
        client.rest()
    });
    let told = farewells.iter().filter(|text| text.starts_with("-ERR the server's buffers are full")).count();
    assert!(told >= 4 && told == modest.figure("evicted_clients"), "{farewells:?}");
}

#[test]
fn one_client_too_many_is_turned_away_until_another_leaves() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a valid record. The other tests need descriptors meanwhile.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
    }
    let server = Server::start("--size 1M");
    let mut clients = Vec::new();
    for number in 0..1000 {
        clients.push(server.connect());
        assert_eq!(clients[number].ask("PING"), "+PONG");
    }
    assert_eq!(server.connect().rest(), "-ERR max number of clients reached\r\n");
    clients.pop();
    while clients[0].figure("connected_clients") == 1000 {}
    assert_eq!(server.connect().ask("PING"), "+PONG");
}
