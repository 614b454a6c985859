//! What each command does. To the server's clients they happen one at a time.

use std::fmt;
use std::time::Instant;

use nibble::{Error, MAX_KEY, MAX_VALUE, Store};

use super::batch::{Batch, Promise};
use super::rejection::{Rejection, Result};
use super::reply::{OK, Replies};
use super::request::{Word, integer};
use super::{counters, limits, scan};

/// What becomes of the connection after a command.
#[derive(PartialEq)]
pub enum Then {
    GoOn,
    HangUp,
}

/// What `INFO` tells of the server.
#[derive(Default)]
pub struct Counts {
    pub clients: usize,
    pub buffer_bytes: usize,
    pub dropped_clients: u64,
    pub commands: u64,
}

pub struct Database<'a> {
    pub store: &'a Store,
    pub batch: Batch,
    pub is_persistent: bool,
    pub counts: Counts,
    port: u16,
    start: Instant,
}

impl<'a> Database<'a> {
    /// This also does the recovery that the first write would wait for.
    pub fn new(store: &'a Store, port: u16) -> nibble::Result<Self> {
        let (is_persistent, start) = (store.stats()?.is_persistent, Instant::now());
        Ok(Self { store, batch: Batch::default(), is_persistent, counts: Counts::default(), port, start })
    }

    /// Answers the `GET`s of some first keys, at least one, and says how many. It stops when the client is behind.
    pub fn get_some(&mut self, keys: &[&[u8]], out: &mut Replies) -> usize {
        keys.iter().for_each(|key| self.batch.settle(self.store, key));
        let mut answered = 0;
        let outcome = self.store.get_many(keys, |index, value| {
            if index == 0 || out.0.len() < limits::BACKLOG {
                out.bulk(value);
                answered += 1;
            }
        });
        if let Err(error) = outcome
            && answered == 0
        {
            out.error(error);
            answered = 1;
        }
        self.counts.commands += answered as u64;
        answered
    }

    /// Adds exactly one reply to those of `client`.
    pub fn execute(&mut self, client: usize, name: &[u8], arguments: &[Word], out: &mut Replies) -> Then {
        let promise = Promise { client, offset: out.0.len() };
        self.counts.commands += 1;
        self.dispatch(promise, name, arguments, out).unwrap_or_else(|rejection| {
            out.0.truncate(promise.offset);
            out.error(rejection);
            Then::GoOn
        })
    }

    fn dispatch(&mut self, promise: Promise, name: &[u8], words: &[Word], out: &mut Replies) -> Result<Then> {
        let (name, mut capitals) = (&name[..name.len().min(32)], [0; 32]);
        capitals.iter_mut().zip(name).for_each(|(capital, letter)| *capital = letter.to_ascii_uppercase());
        match (&capitals[..name.len()], words) {
            (b"SET", [_, _]) => self.put(promise, words, out)?,
            (b"SET", [key, value, options @ ..]) => self.set_if(key, value, options, out)?,
            (b"MSET", [_, ..]) if words.len().is_multiple_of(2) => self.put(promise, words, out)?,
            (b"GET", [key]) => out.bulk(self.store_for(key).get(&**key)?.as_deref()),
            (b"MGET", [_, ..]) => self.get_all(words, out)?,
            (b"DEL", [_, ..]) => out.integer(self.count(words, |store, key| store.delete(key))?),
            (b"EXISTS", [_, ..]) => out.integer(self.count(words, |store, key| store.contains(key))?),
            (b"INCR", [key]) => self.increment(promise, key, 1, out)?,
            (b"INCRBY", [key, step]) => {
                self.increment(promise, key, integer(step).ok_or(Rejection::NoInteger)?, out)?
            }
            (b"SCAN", [cursor, options @ ..]) => scan::scan(self.whole_store(), cursor, options, out)?,
            (b"DBSIZE", []) => out.integer(self.whole_store().stats()?.keys as i64),
            (b"INFO", sections) => out.bulk(Some(self.info(sections)?.as_bytes())),
            (b"PING", []) => out.raw(b"+PONG\r\n"),
            (b"PING" | b"ECHO", [text]) => out.bulk(Some(text)),
            (b"QUIT", _) => {
                out.raw(OK);
                return Ok(Then::HangUp);
            }
            // A web page can make a browser send this here, with commands of its choice in the body.
            (b"POST" | b"HOST:", _) => {
                out.error("this is not a web server");
                return Ok(Then::HangUp);
            }
            (
                b"SET" | b"MSET" | b"GET" | b"MGET" | b"DEL" | b"EXISTS" | b"INCR" | b"INCRBY" | b"SCAN"
                | b"DBSIZE" | b"PING" | b"ECHO",
                _,
            ) => return Err(Rejection::Arity(name.to_ascii_lowercase().escape_ascii().to_string())),
            _ => return Err(Rejection::Unknown(name.escape_ascii().to_string())),
        }
        Ok(Then::GoOn)
    }

    /// The store, with every earlier write to `key` in it.
    fn store_for(&mut self, key: &[u8]) -> &'a Store {
        self.batch.settle(self.store, key);
        self.store
    }

    /// The store, with every earlier write in it.
    fn whole_store(&mut self) -> &'a Store {
        self.batch.commit(self.store);
        self.store
    }

    fn put(&mut self, promise: Promise, pairs: &[Word], out: &mut Replies) -> Result {
        for [key, value] in pairs.as_chunks().0 {
            if key.len() > MAX_KEY {
                return Err(Error::KeyTooLong.into());
            } else if value.len() > MAX_VALUE {
                return Err(Error::ValueTooLong.into());
            }
        }
        out.raw(OK);
        self.batch.put(self.store, promise, pairs);
        Ok(())
    }

    fn set_if(&mut self, key: &[u8], value: &[u8], options: &[Word], out: &mut Replies) -> Result {
        let (mut must_exist, mut wants_old) = (None, false);
        for option in options {
            match &option[..option.len().min(8)].to_ascii_uppercase()[..] {
                b"NX" if must_exist != Some(true) => must_exist = Some(false),
                b"XX" if must_exist != Some(false) => must_exist = Some(true),
                b"GET" => wants_old = true,
                // No key has a time to live, so there is none to lose.
                b"KEEPTTL" => {}
                b"EX" | b"PX" | b"EXAT" | b"PXAT" => return Err(Rejection::Expiry),
                _ => return Err(Rejection::Syntax),
            }
        }
        let store = self.store_for(key);
        loop {
            let old = store.get(key)?;
            let applies = must_exist.is_none_or(|exists| exists == old.is_some());
            if !applies || store.compare_and_swap(key, old.as_deref(), Some(value))? {
                match (wants_old, applies) {
                    (true, _) => out.bulk(old.as_deref()),
                    (false, true) => out.raw(OK),
                    (false, false) => out.bulk(None),
                }
                return Ok(());
            }
        }
    }

    fn get_all(&mut self, keys: &[Word], out: &mut Replies) -> Result {
        let limit = out.0.len() + limits::MESSAGE;
        out.array(keys.len());
        // In pieces, so that little is read in vain once the reply is too long.
        for keys in keys.chunks(32) {
            let keys: Vec<&[u8]> = keys.iter().map(|key| &**key).collect();
            keys.iter().for_each(|key| self.batch.settle(self.store, key));
            let mut fits = true;
            self.store.get_many(&keys, |_, value| {
                fits &= out.0.len() + value.map_or(0, <[u8]>::len) <= limit;
                out.bulk(value.filter(|_| fits));
            })?;
            if !fits {
                return Err(Rejection::ReplyTooLong);
            }
        }
        Ok(())
    }

    /// For how many of the keys `action` says yes.
    fn count(&mut self, keys: &[Word], action: fn(&Store, &[u8]) -> nibble::Result<bool>) -> Result<i64> {
        keys.iter().map(|key| Ok(i64::from(action(self.store_for(key), key)?))).sum()
    }

    fn increment(&mut self, promise: Promise, key: &[u8], step: i64, out: &mut Replies) -> Result {
        if key.len() > MAX_KEY {
            return Err(Error::KeyTooLong.into());
        } else if self.is_persistent {
            out.raw(OK);
            self.batch.increment(self.store, promise, key, step);
        } else {
            out.integer(counters::add(self.store_for(key), key, step)?);
        }
        Ok(())
    }

    fn info(&mut self, wanted: &[Word]) -> Result<String> {
        type Field<'a> = (&'a str, &'a dyn fmt::Display);
        let stats = self.whole_store().stats()?;
        let (total, counts) = (stats.total(), &self.counts);
        let sections: [(&str, &[Field]); _] = [
            (
                "Server",
                &[
                    ("nibble_version", &env!("CARGO_PKG_VERSION")),
                    ("process_id", &std::process::id()),
                    ("tcp_port", &self.port),
                    ("uptime_in_seconds", &self.start.elapsed().as_secs()),
                ],
            ),
            ("Clients", &[("connected_clients", &counts.clients), ("maxclients", &limits::CLIENTS)]),
            (
                "Memory",
                &[
                    ("used_memory", &total.resident_bytes.saturating_add(stats.index_bytes)),
                    ("mem_clients_normal", &counts.buffer_bytes),
                    ("store_size", &stats.size),
                    ("live_bytes", &total.live_bytes),
                ],
            ),
            ("Persistence", &[("loading", &0), ("persistent", &u8::from(stats.is_persistent))]),
            (
                "Stats",
                &[
                    ("total_commands_processed", &counts.commands),
                    ("evicted_clients", &counts.dropped_clients),
                ],
            ),
            ("Keyspace", &[("db0", &format!("keys={},expires=0,avg_ttl=0", stats.keys))]),
        ];
        let is_named = |name: &str| wanted.iter().any(|word| word.eq_ignore_ascii_case(name.as_bytes()));
        let wants_all = wanted.is_empty() || ["all", "default", "everything"].into_iter().any(is_named);
        let texts = sections.iter().filter(|(name, _)| wants_all || is_named(name)).map(|(name, fields)| {
            let lines: String = fields.iter().map(|(field, value)| format!("{field}:{value}\r\n")).collect();
            format!("# {name}\r\n{lines}")
        });
        Ok(texts.collect::<Vec<_>>().join("\r\n"))
    }
}
