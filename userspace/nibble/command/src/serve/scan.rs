//! `SCAN cursor [MATCH pattern] [COUNT count]`.

use nibble::Store;

use super::rejection::{Rejection, Result};
use super::reply::Replies;
use super::request::{Word, integer};
use super::{glob, limits};

/// Whatever the count, a call ends after this many buckets, or once the keys that it has seen have this many bytes.
const BUCKETS: usize = 1 << 14;
const BYTES: usize = 1 << 20;

pub fn scan(store: &Store, cursor: &[u8], options: &[Word], out: &mut Replies) -> Result {
    let cursor = str::from_utf8(cursor).ok().and_then(|text| text.parse().ok());
    let (mut cursor, mut pattern, mut count) = (cursor.ok_or(Rejection::BadCursor)?, &b"*"[..], 10);
    for option in options.chunks(2) {
        match option {
            [name, word] if name.eq_ignore_ascii_case(b"MATCH") => pattern = word,
            [name, word] if name.eq_ignore_ascii_case(b"COUNT") => {
                count = integer(word).ok_or(Rejection::NoInteger)?;
            }
            _ => return Err(Rejection::Syntax),
        }
    }
    if count < 1 {
        return Err(Rejection::Syntax);
    } else if pattern.len() > limits::PATTERN {
        return Err(Rejection::PatternTooLong);
    }
    let (mut found, mut keys, mut bytes) = (Vec::new(), Vec::new(), 0);
    for _ in 0..BUCKETS {
        cursor = store.scan(cursor, &mut keys)?;
        count -= keys.len() as i64;
        bytes += keys.iter().map(Vec::len).sum::<usize>();
        found.extend(keys.drain(..).filter(|key| glob::matches(pattern, key)));
        if cursor == 0 || count <= 0 || bytes >= BYTES {
            break;
        }
    }
    out.array(2);
    out.bulk(Some(cursor.to_string().as_bytes()));
    out.array(found.len());
    found.iter().for_each(|key| out.bulk(Some(key)));
    Ok(())
}
