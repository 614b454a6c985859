//! A process is killed at each of its system calls in turn, while it does a little of everything.

use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use libtwz::abi::{CopyRange, CreateSpec, ObjectId};
use libtwz::mapping::Mapping;
use libtwz::{name, sys};

use crate::support::*;

const FAR: u64 = 1 << 20;
const STEPS: u64 = 5;

/// Counts the steps that it has finished in `progress`.
fn work(progress: &Mapping, target: &Mapping, path: &str) {
    let finished = |step| word(progress, 0).store(step, SeqCst);
    let root = Mapping::create(&spec(STORED), &[]).unwrap();
    [0, FAR].into_iter().for_each(|offset| word(&root, offset).store(2, Relaxed));
    let range = |source_offset| CopyRange {
        source: root.id(),
        source_offset,
        target_offset: source_offset,
        length: 8,
    };
    let ranges = [range(0), range(FAR)];
    sys::object_create(&CreateSpec { flags: STORED, anchor: root.id(), ..CreateSpec::default() }, &ranges)
        .unwrap();
    finished(1);
    name::link(path, root.id()).unwrap();
    finished(2);
    // SAFETY: the words are atomics.
    unsafe { sys::object_copy(target.id(), &ranges) }.unwrap();
    finished(3);
    drop(root);
    finished(4);
    name::unlink(path).unwrap();
    finished(STEPS);
}

/// Runs `work` in a forked child, and kills it as it is about to make its call number `calls`.
fn kill_at(calls: u64, work: impl FnOnce()) {
    let (none, mut status) = (null_mut::<u8>(), 0);
    // SAFETY: the harness's only other thread is asleep, and the process that is traced and killed is our child.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            assert_eq!(libc::ptrace(libc::PTRACE_TRACEME, 0, none, none), 0);
            libc::raise(libc::SIGSTOP);
            work();
            libc::_exit(0);
        }
        // It stops at the entry to each call and at the return.
        for _ in 0..=2 * calls {
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
            if !libc::WIFSTOPPED(status) {
                return assert_eq!(status, 0);
            }
            libc::ptrace(libc::PTRACE_SYSCALL, child, none, none);
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        assert!(libc::kill(child, libc::SIGKILL) == 0 && libc::waitpid(child, &mut status, 0) == child);
    }
}

fn check(directory: &Path, finished: u64, target: &Mapping, path: &str) {
    let (found, words) =
        (name::lookup(path), |object: &Mapping| [0, FAR].map(|it| word(object, it).load(SeqCst)));
    match finished {
        0 | STEPS => assert_eq!(found, Err(name::Errno::NOENT)),
        2 | 3 => assert!(found.is_ok()),
        _ => assert_eq!(found.is_ok(), Path::new(path).is_symlink()),
    }
    match finished {
        ..2 => assert_eq!(words(target), [1, 0]),
        2 => assert!(matches!(words(target), [1, 0] | [2, 2])),
        _ => assert_eq!(words(target), [2, 2]),
    }
    if let Ok(root) = found {
        let mut ties = [Default::default(); 2];
        assert_eq!(sys::object_tied(root, ObjectId::NONE, &mut ties), Ok(1));
        assert_eq!(words(&Mapping::held(ties[0].id, HELD).unwrap()), [2, 2]);
        name::unlink(path).unwrap();
    }
    let left = sys::object_list(ObjectId::NONE, &mut [ObjectId::NONE; 9]);
    assert_eq!((left, files(directory).len()), (Ok(2), 2), "only this process's two objects are left");
}

#[test]
fn a_kill_at_any_call_leaves_each_step_done_or_undone_and_nothing_else() {
    if part().is_none() {
        let calls: u64 = Child::start(&folder(), &["kill"]).finish()[0].parse().unwrap();
        return assert!(calls > 100);
    }
    let directory = PathBuf::from(std::env::var("LICORICE_OBJECTS").unwrap());
    let path = format!("{}/name", directory.display());
    for calls in 0.. {
        let [progress, target] = [TEMPORARY, STORED].map(|flags| Mapping::create(&spec(flags), &[]).unwrap());
        word(&target, 0).store(1, SeqCst);
        kill_at(calls, || work(&progress, &target, &path));
        let finished = word(&progress, 0).load(SeqCst);
        check(&directory, finished, &target, &path);
        if finished == STEPS {
            return say(calls);
        }
    }
}
