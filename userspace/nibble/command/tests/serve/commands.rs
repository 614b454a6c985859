//! What the commands do.

use std::collections::BTreeSet;
use std::net::Shutdown;
use std::thread;

use crate::support::*;

const NO_INTEGER: &str = "-ERR value is not an integer or out of range";

#[test]
fn a_pipeline_is_answered_in_order_and_sees_its_own_writes() {
    drop(create("ordered", 1 << 20));
    for store in ["ordered", "--size 1M"] {
        Server::start(store).connect().expect(&[
            ("GET a", "nil"),
            ("SET a 1", "+OK"),
            ("get a", "1"),
            ("MSET b 2 a 3 b 4", "+OK"),
            ("MGET a none b", "[3 nil 4]"),
            ("SET c 5", "+OK"),
            ("EXISTS c none c", ":2"),
            ("SET d 6", "+OK"),
            ("Incr d", ":7"),
            ("INCRBY d 100", ":107"),
            ("GET d", "107"),
            ("INCR e", ":1"),
            ("SET e 8", "+OK"),
            ("INCR e", ":9"),
            ("DEL e none e a", ":2"),
            ("SET f 9", "+OK"),
            ("SET f 10 NX", "nil"),
            ("SET  \r\n", "+OK"),
            ("DBSIZE", ":5"),
            ("GET ", "\r\n"),
            ("PING", "+PONG"),
            ("PING x", "x"),
            ("ECHO y", "y"),
            ("INFO keyspace", "# Keyspace\r\ndb0:keys=5,expires=0,avg_ttl=0\r\n"),
        ]);
    }
}

#[test]
fn set_takes_conditions_and_refuses_expiry() {
    Server::start("--size 1M").connect().expect(&[
        ("SET k 1 XX", "nil"),
        ("SET k 2 nx", "+OK"),
        ("SET k 3 NX GET", "2"),
        ("SET k 4 GET XX", "2"),
        ("SET k 5 KEEPTTL", "+OK"),
        ("SET new 6 GET", "nil"),
        ("SET k 7 NX XX", "-ERR syntax error"),
        ("SET k 8 KEEPTTLS", "-ERR syntax error"),
        ("SET k 9 EX 10", "-ERR keys cannot expire in a Nibble store"),
        ("MGET k new", "[5 6]"),
    ]);
}

#[test]
fn a_refused_command_changes_nothing_and_the_connection_goes_on() {
    drop(create("refusing", 1 << 20));
    for store in ["refusing", "--size 1M"] {
        Server::start(store).connect().expect(&[
            ("MSET word x most 9223372036854775807", "+OK"),
            ("INCR word", NO_INTEGER),
            ("INCR most", "-ERR increment or decrement would overflow"),
            ("INCRBY n 1.5", NO_INTEGER),
            ("INCRBY n -9223372036854775808", ":-9223372036854775808"),
            ("FLUSHALL", "-ERR unknown command 'FLUSHALL'"),
            ("A\r\n+OK", r"-ERR unknown command 'A\r\n+OK'"),
            ("GET", "-ERR wrong number of arguments for 'get' command"),
            ("MSET word y odd", "-ERR wrong number of arguments for 'mset' command"),
            (&format!("MSET word y {} z", "k".repeat(65_536)), "-ERR a key may have up to 65535 bytes"),
            ("SCAN x", "-ERR invalid cursor"),
            ("SCAN 0 COUNT 0", "-ERR syntax error"),
            ("SCAN 0 MATCH", "-ERR syntax error"),
            (&format!("SCAN 0 MATCH {}", "*".repeat(257)), "-ERR a pattern may have up to 256 bytes"),
            ("SCAN 18446744073709551615", "[0 []]"),
            ("MGET word most", "[x 9223372036854775807]"),
        ]);
    }
}

#[test]
fn requests_may_be_inline_or_come_a_byte_at_a_time() {
    let server = Server::start("--size 1M");
    let (mut client, mut other) = (server.connect(), server.connect());
    for byte in b"\r\nSET k \"a b\"\n*0\r\n*2\r\n$3\r\nGET\r\n$1\r\nk\r\nGET 'k'\r\n" {
        client.send([*byte]);
        assert_eq!(other.ask("PING"), "+PONG");
    }
    assert_eq!(client.send("QUIT\r\nDEL k\r\n").rest(), "+OK\r\n$3\r\na b\r\n$3\r\na b\r\n+OK\r\n");
    assert_eq!(other.ask("GET k"), "a b");
}

#[test]
fn a_client_that_has_stopped_sending_gets_its_replies_and_half_a_request_does_nothing() {
    let server = Server::start("--size 1M");
    let mut client = server.connect();
    client.send("SET k 1\r\nGET k\r\nSET k 2").0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(client.rest(), "+OK\r\n$1\r\n1\r\n");
    assert_eq!(server.connect().ask("GET k"), "1");
}

#[test]
fn scan_gives_each_lasting_key_once_while_the_index_grows() {
    let server = Server::start("--size 4M");
    let mut client = server.connect();
    let pairs = |prefix: &str, count| (0..count).map(|key| format!(" {prefix}{key} v")).collect::<String>();
    assert_eq!(client.ask(&format!("MSET{}", pairs("old", 3000))), "+OK");
    let (mut cursor, mut seen, mut calls) = ("0".to_owned(), BTreeSet::new(), 0);
    while calls == 0 || cursor != "0" {
        let reply = client.ask(&format!("SCAN {cursor} MATCH old*[05] COUNT 200")).replace(['[', ']'], "");
        let mut words = reply.split_whitespace().map(String::from);
        cursor = words.next().unwrap();
        words.for_each(|key| assert!(seen.insert(key)));
        calls += 1;
        if calls <= 10 {
            assert_eq!(client.ask(&format!("MSET{}", pairs(&format!("new{calls}-"), 3000))), "+OK");
        }
    }
    assert_eq!(seen, (0..3000).step_by(5).map(|key| format!("old{key}")).collect());
    assert!(calls > 15, "{calls} calls");
}

#[test]
fn no_increment_is_lost_between_two_servers_of_one_store() {
    let (store, servers) = (create("counted", 1 << 20), [(); 2].map(|()| Server::start("counted")));
    // Each client also has keys to itself, so that only some swaps of a batch miss.
    let count = |number: usize| {
        let (mut client, mut sums) = (servers[number % 2].connect(), Vec::new());
        for round in 1..=50 {
            client.send(format!("INCR n\r\nINCR a{number}\r\nINCR b{number}\r\nINCR n\r\n"));
            let [first, a, b, second] = [(); 4].map(|()| client.reply());
            assert_eq!([a, b], [format!(":{round}"), format!(":{round}")]);
            sums.extend([first, second]);
        }
        sums
    };
    let sums: BTreeSet<_> = thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|number| scope.spawn(move || count(number)));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(sums, (1..=400).map(|sum| format!(":{sum}")).collect());
    assert_eq!(store.check(), Ok(9));
}

#[test]
fn a_write_that_was_answered_outlives_the_server() {
    let store = create("kept", 1 << 20);
    for signal in [libc::SIGKILL, libc::SIGTERM, libc::SIGINT] {
        let server = Server::start("kept");
        let mut client = server.connect();
        client.send((0..2000).map(|key| format!("SET {key} {signal}\r\n")).collect::<String>());
        (0..500).for_each(|_| assert_eq!(client.reply(), "+OK"));
        assert_eq!(server.stop(signal).success(), signal != libc::SIGKILL);
        (0..500).for_each(|key| assert_eq!(store.get(key.to_string()), Ok(Some(signal.to_string().into()))));
        store.check().unwrap();
    }
}

#[test]
fn a_full_store_refuses_exactly_the_writes_that_it_did_not_take() {
    let (store, server) = (create("full", 64 << 10), Server::start("full"));
    let mut clients = [(); 3].map(|()| server.connect());
    // Short values go on fitting after long ones have stopped.
    let value = |key: usize| "v".repeat([1500, 1][key % 2]);
    for (number, client) in clients.iter_mut().enumerate() {
        client.send(
            (0..40).map(|key| format!("SET {number}-{key} {}\r\nPING\r\n", value(key))).collect::<String>(),
        );
    }
    let mut outcomes = BTreeSet::new();
    for (number, client) in clients.iter_mut().enumerate() {
        for key in 0..40 {
            let (reply, stored) = (client.reply(), store.get(format!("{number}-{key}")).unwrap());
            assert_eq!(
                (stored, client.reply()),
                ((reply == "+OK").then(|| value(key).into()), "+PONG".into())
            );
            outcomes.insert(reply);
        }
    }
    assert_eq!(outcomes, ["+OK", "-ERR the store is full"].map(String::from).into());
    clients[0].expect(&[
        (
            &format!("MSET a 1 b 2 c {} d 4", "v".repeat(5000)),
            "-ERR the store is full; only the first 2 pairs are stored",
        ),
        (&format!("INCR {}", "k".repeat(5000)), "-ERR the store is full"),
        ("INCR b", ":3"),
        ("MGET a b c d", "[1 3 nil nil]"),
    ]);
}

#[test]
fn it_listens_on_loopback_and_says_what_is_wrong_with_its_arguments() {
    let server = Server::start("--size 1M");
    assert_eq!(server.address.ip().to_string(), "127.0.0.1");
    assert_eq!(Server::start("--size 1M --bind 127.0.0.2").address.ip().to_string(), "127.0.0.2");
    for (words, cause) in [
        (&*format!("--size 1M --port {}", server.address.port()), "cannot listen on 127.0.0.1:"),
        ("--size 1M", "needs a port"),
        ("--size 1M --port 65536", "--port takes a number up to 65535"),
        ("--size 1M --port 0 --bind localhost", "--bind takes an IPv4 address"),
        ("--port 0", "either a STORE or `--size`"),
        ("missing --port 0", "missing: No such file"),
    ] {
        let output = nibble(&format!("serve {words}")).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}
