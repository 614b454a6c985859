//! `twz send` and `twz receive` on Linux, from this process's directory of objects to others.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, fs};

use libtwz::abi::Protection;
use libtwz::backend::private;
use libtwz::{BaseType, IPtr, Invariant, Object, Tx};

#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct Node {
    value: u64,
    children: [IPtr<Node>; 2],
}

/// Each node is an object, and they are numbered from 1 to 7.
fn tree(name: &str) -> Object<Node> {
    fn grow(tx: &Tx, node: &Node) -> libtwz::Result<()> {
        for (value, link) in (2 * node.value..8).zip(&node.children) {
            let child = tx.create(node, Node { value, ..Node::default() })?;
            grow(tx, &child)?;
            link.store(tx, &child)?;
        }
        Ok(())
    }
    let path = format!("{}/{name}", private().display());
    let root = Object::open_or_create(path, || Node { value: 1, ..Node::default() }).unwrap();
    root.tx(|tx| grow(tx, &root)).unwrap();
    root
}

fn values(node: &Node) -> Vec<u64> {
    let children = node.children.iter().filter_map(|link| link.load().unwrap());
    [node.value].into_iter().chain(children.flat_map(values)).collect()
}

fn twz(directory: &Path, words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_twz"));
    command.args(words.split(' ')).env("LICORICE_OBJECTS", directory).current_dir(directory);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[track_caller]
fn succeeded(output: io::Result<Output>) -> Vec<u8> {
    let output = output.unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    output.stdout
}

fn stream_of(name: &str) -> Vec<u8> {
    tree(name);
    succeeded(twz(private(), &format!("send {name}")).output())
}

/// A directory of objects that stands for another machine.
fn elsewhere(name: &str) -> PathBuf {
    let directory = private().join(format!("{name}-elsewhere"));
    fs::create_dir(&directory).unwrap();
    succeeded(twz(&directory, "create first").output());
    directory
}

fn receive(directory: &Path, stream: &[u8]) -> io::Result<Output> {
    let mut child = twz(directory, "receive copy").stdin(Stdio::piped()).spawn()?;
    // It stops reading at the damage.
    _ = child.stdin.take().unwrap().write_all(stream);
    child.wait_with_output()
}

/// The objects, and the files that hold them.
fn contents(directory: &Path) -> (Vec<u8>, usize, bool) {
    let objects = succeeded(twz(directory, "ls").output());
    (
        objects,
        fs::read_dir(directory.join("persistent")).unwrap().count(),
        directory.join("copy").is_symlink(),
    )
}

/// A process has one directory of objects, so this test runs again in the other.
#[test]
fn a_tree_arrives_with_its_pointers_working() {
    if env::var_os("IS_RECEIVER").is_some() {
        return println!("{:?}", values(&Object::open_path("copy", Protection::READ).unwrap()));
    }
    let (directory, root) = (elsewhere("whole"), tree("whole"));
    let mut sender = twz(private(), "send whole").spawn().unwrap();
    let summary = succeeded(twz(&directory, "receive copy").stdin(sender.stdout.take().unwrap()).output());
    succeeded(sender.wait_with_output());
    assert!(summary.starts_with(format!("root: {}\nobjects: 7\n", root.id()).as_bytes()));
    let mut walker = Command::new(env::current_exe().unwrap());
    walker
        .args(["--nocapture", "a_tree_arrives"])
        .env("IS_RECEIVER", "1")
        .env("LICORICE_OBJECTS", &directory);
    let report = String::from_utf8(succeeded(walker.current_dir(&directory).output())).unwrap();
    assert!(report.contains("[1, 2, 4, 5, 3, 6, 7]"), "{report}");
}

#[test]
fn a_receiver_needs_no_end_of_file_and_leaves_what_follows() {
    let (directory, (mut near, mut far)) = (elsewhere("open"), UnixStream::pair().unwrap());
    let bytes = [stream_of("one"), stream_of("two"), b"rest".into()].concat();
    std::thread::scope(|scope| {
        scope.spawn(|| near.write_all(&bytes).unwrap());
        for words in ["receive one", "receive two"] {
            succeeded(twz(&directory, words).stdin(OwnedFd::from(far.try_clone().unwrap())).output());
        }
    });
    let mut rest = [0; 4];
    far.read_exact(&mut rest).unwrap();
    assert_eq!(&rest, b"rest");
}

#[test]
fn a_stream_that_is_cut_or_damaged_leaves_nothing() {
    let (directory, stream) = (elsewhere("cut"), stream_of("cut"));
    let (before, end) = (contents(&directory), stream.len());
    for place in (0..1000).step_by(83).chain((1000..end).step_by(end / 20)).chain([end - 8, end - 4, end - 1])
    {
        let mut damaged = stream.clone();
        damaged[place] ^= 0x10;
        for bytes in [&stream[..place], &damaged] {
            let output = receive(&directory, bytes).unwrap();
            assert!(output.stderr.starts_with(b"twz: cannot receive copy: "), "{place}: {output:?}");
            assert_eq!((output.status.code(), contents(&directory)), (Some(1), before.clone()), "{place}");
        }
    }
    succeeded(receive(&directory, &stream));
}

#[test]
fn a_receiver_that_is_killed_leaves_nothing() {
    let (directory, stream) = (elsewhere("killed"), stream_of("killed"));
    let before = contents(&directory);
    for length in [2000, stream.len() / 2, stream.len() - 1] {
        let mut child = twz(&directory, "receive copy").stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.as_ref().unwrap().write_all(&stream[..length]).unwrap();
        while contents(&directory).1 < before.1 + 7 {
            assert!(child.try_wait().unwrap().is_none());
        }
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(contents(&directory), before);
    }
    succeeded(receive(&directory, &stream));
}

#[test]
fn a_sender_fails_if_nobody_reads() {
    tree("unread");
    let (near, far) = UnixStream::pair().unwrap();
    far.shutdown(std::net::Shutdown::Read).unwrap();
    let output = twz(private(), "send unread").stdout(OwnedFd::from(near)).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stderr.starts_with(b"twz: cannot send unread: Broken pipe"), "{output:?}");
}
