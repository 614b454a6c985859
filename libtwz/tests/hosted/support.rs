//! Raw objects, and other processes that run a part of the same test.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fs, thread};

use libtwz::abi::{CreateSpec, Error, Hold, ObjectFlags, ObjectId, Protection};
use libtwz::backend::private;
use libtwz::mapping::Mapping;
use libtwz::sys;

pub const HELD: Hold = Hold::keeping(Protection::READ_WRITE);
pub const TEMPORARY: ObjectFlags = ObjectFlags::DELETED;
pub const STORED: ObjectFlags = ObjectFlags::DELETED.union(ObjectFlags::PERSISTENT);

pub fn spec(flags: ObjectFlags) -> CreateSpec {
    CreateSpec { flags, hold: HELD, ..CreateSpec::default() }
}

/// A new object in the directory of the test process.
pub fn object(flags: ObjectFlags) -> Mapping {
    private();
    Mapping::create(&spec(flags), &[]).unwrap()
}

pub fn word(object: &Mapping, offset: u64) -> &AtomicU64 {
    object.at(offset)
}

pub fn exists(id: ObjectId) -> bool {
    match sys::object_stat(id) {
        Err(Error::NoSuchObject) => false,
        found => found.map(|_| true).unwrap(),
    }
}

/// A new, empty folder.
pub fn folder() -> PathBuf {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let path = private().join(format!("folder-{}-{}", process::id(), COUNT.fetch_add(1, Relaxed)));
    fs::create_dir(&path).map(|()| path).unwrap()
}

/// The objects and notes that have files in a directory.
pub fn files(directory: &Path) -> Vec<ObjectId> {
    let entries =
        ["persistent", "volatile"].into_iter().flat_map(|it| fs::read_dir(directory.join(it)).unwrap());
    entries.filter_map(|entry| entry.unwrap().file_name().to_str()?.parse().ok()).collect()
}

/// In a [`Child`], the words that it was started with.
pub fn part() -> Option<Vec<String>> {
    env::var("HOSTED_TEST_PART").ok().map(|text| text.split('\n').map(String::from).collect())
}

/// Tells the parent something.
pub fn say(text: impl std::fmt::Display) {
    println!("\nsaid: {text}");
}

/// Waits to be killed, or for the parent's end.
pub fn linger() {
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

/// Another process that runs the calling test, where [`part`] tells it what to do. Dropping it kills it.
pub struct Child {
    process: process::Child,
    output: BufReader<process::ChildStdout>,
}

impl Child {
    pub fn command(directory: &Path, words: &[&str]) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
        command.env("LICORICE_OBJECTS", directory).env("HOSTED_TEST_PART", words.join("\n"));
        command
    }

    pub fn start(directory: &Path, words: &[&str]) -> Self {
        Self::of(&mut Self::command(directory, words))
    }

    pub fn of(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()), process }
    }

    fn next(&mut self) -> Option<String> {
        (&mut self.output).lines().find_map(|line| line.unwrap().strip_prefix("said: ").map(String::from))
    }

    pub fn hear(&mut self) -> String {
        self.next().expect("the child has ended")
    }

    /// Lets it end, and returns the rest of what it said.
    pub fn finish(mut self) -> Vec<String> {
        drop(self.process.stdin.take());
        let rest = std::iter::from_fn(|| self.next()).collect();
        assert!(self.process.wait().unwrap().success());
        rest
    }

    /// Kills it, and returns the rest of what it said.
    pub fn kill(mut self) -> Vec<String> {
        self.process.kill().unwrap();
        assert_eq!(self.process.wait().unwrap().code(), None, "the child ended by itself");
        std::iter::from_fn(|| self.next()).collect()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
