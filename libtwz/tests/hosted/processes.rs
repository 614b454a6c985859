//! Several processes: holds, tokens and `fork`.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;

use libtwz::abi::{CreateSpec, Error, FOREVER, ObjectFlags, ObjectId};
use libtwz::backend::private;
use libtwz::event::Event;
use libtwz::lock::{Lock, Token};
use libtwz::mapping::Mapping;
use libtwz::sys;

use crate::support::*;

fn open(id: &str) -> Mapping {
    Mapping::held(id.parse().unwrap(), HELD).unwrap()
}

#[test]
fn what_only_a_killed_process_kept_ends_with_it() {
    if let Some(part) = part() {
        let _held = open(&part[0]);
        say("holding");
        return linger();
    }
    let anchor = object(STORED);
    let tied = CreateSpec { flags: STORED, anchor: anchor.id(), ..CreateSpec::default() };
    let tied = sys::object_create(&tied, &[]).unwrap();
    let mut child = Child::start(private(), &[&anchor.id().to_string()]);
    child.hear();
    drop(anchor);
    assert!(exists(tied));
    child.kill();
    assert!(!exists(tied));
}

#[test]
fn a_hidden_object_is_found_only_by_its_holders() {
    if let Some(part) = part() {
        return say(exists(part[0].parse().unwrap()));
    }
    let hidden = object(ObjectFlags::empty());
    let is_seen = || Child::start(private(), &[&hidden.id().to_string()]).finish() == ["true"];
    assert!(is_seen());
    sys::object_delete(hidden.id(), ObjectFlags::HIDDEN).unwrap();
    assert!(exists(hidden.id()) && !is_seen());
}

#[test]
fn a_lock_passes_from_a_killed_holder_to_a_waiter() {
    if let Some(part) = part() {
        let shared = open(&part[0]);
        let _guard = shared.at::<Lock>(0).lock(Token::cached().unwrap());
        say("locked");
        return linger();
    }
    let shared = object(STORED);
    let (lock, mut child) = (shared.at::<Lock>(0), Child::start(private(), &[&shared.id().to_string()]));
    child.hear();
    assert_eq!(lock.holder().unwrap().is_alive(), Ok(true));
    thread::scope(|scope| {
        let before = word(&shared, 0).load(SeqCst);
        let waiter = scope.spawn(|| lock.lock(Token::cached().unwrap()).holder_died);
        while word(&shared, 0).load(SeqCst) == before {
            thread::yield_now();
        }
        assert_eq!(lock.lock_until(Token::cached().unwrap(), 0).err(), Some(Error::TimedOut));
        child.kill();
        assert!(waiter.join().unwrap());
    });
}

#[test]
fn a_lock_excludes_other_processes() {
    let count = |shared: &Mapping| {
        for _ in 0..300 {
            let guard = shared.at::<Lock>(0).lock(Token::cached().unwrap());
            assert!(!guard.holder_died);
            let old = word(shared, 8).load(Relaxed);
            sys::object_stat(shared.id()).unwrap();
            word(shared, 8).store(old + 1, Relaxed);
        }
    };
    if let Some(part) = part() {
        return count(&open(&part[0]));
    }
    let shared = object(TEMPORARY);
    let children = [(); 3].map(|()| Child::start(private(), &[&shared.id().to_string()]));
    count(&shared);
    children.into_iter().for_each(|child| drop(child.finish()));
    assert_eq!(word(&shared, 8).load(Relaxed), 1200);
}

#[test]
fn a_token_ends_with_its_thread() {
    private();
    let (mine, other) =
        (Token::cached().unwrap(), thread::spawn(|| Token::cached().unwrap()).join().unwrap());
    assert_eq!(Token::current(), Ok(mine));
    let tokens = [mine, other, Token(0), Token(u64::MAX)];
    assert_eq!(tokens.map(|token| token.is_alive().unwrap()), [true, false, false, false]);
}

/// Forks in a process of its own, since a fork copies the holds of every test.
#[test]
fn a_forked_child_has_its_own_holds_and_token() {
    if part().is_none() {
        assert_eq!(Child::start(&folder(), &["fork"]).hear(), "done");
        return;
    }
    let [shared, kept] = [(); 2].map(|()| Mapping::create(&spec(STORED), &[]).unwrap());
    let (id, parent): (ObjectId, _) = (kept.id(), Token::cached().unwrap());
    let (event, token) = (shared.at::<Event>(0), word(&shared, 8));
    // SAFETY: the test harness's only other thread is asleep.
    let child = unsafe { libc::fork() };
    if child == 0 {
        token.store(Token::cached().unwrap().0, SeqCst);
        event.signal();
        linger();
        std::process::exit(1);
    }
    let theirs =
        event.wait_for(FOREVER, || Some(token.load(SeqCst)).filter(|&it| it != 0).map(Token)).unwrap();
    drop(kept);
    assert!(theirs != parent && theirs.is_alive().unwrap() && exists(id));
    // SAFETY: it is this process's child.
    unsafe { assert!(libc::kill(child, libc::SIGKILL) == 0 && libc::waitpid(child, &mut 0, 0) == child) };
    assert!(!theirs.is_alive().unwrap() && parent.is_alive().unwrap() && !exists(id) && exists(shared.id()));
    say("done");
}
