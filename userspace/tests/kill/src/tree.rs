//! Changes a tree of names, one atomic call at a time: create, replace, link, rename, remove.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use crate::{Result, Work, pattern, scramble};

const FOLDERS: [&str; 2] = ["left", "right"];
const NAMES: u64 = 40;
/// Where a file is written before it gets its name.
const DRAFT: &str = "draft";
/// More steps than can have been taken while their acknowledgements were still on the way.
const MOST_UNACKNOWLEDGED: u64 = 20_000;

/// A file or a symbolic link is known by the step that made it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Node {
    File(u64),
    Symlink(u64),
    Folder,
}

enum Change {
    Put(Node),
    Link(String),
    Rename(String),
    Remove,
}

/// What each path should hold.
#[derive(Debug, Default, PartialEq)]
pub struct Tree(BTreeMap<String, Node>);

impl Work for Tree {
    fn recover(acknowledged: u64) -> Result<(Self, u64)> {
        FOLDERS.iter().try_for_each(fs::create_dir_all)?;
        let (found, mut model) = (Self::read()?, Self::default());
        (0..acknowledged).for_each(|done| model.apply(done));
        let complaint = format!("the tree is {found:?}\nand no later state of {model:?}");
        for done in acknowledged..acknowledged + MOST_UNACKNOWLEDGED {
            if model == found {
                return Ok((model, done));
            }
            model.apply(done);
        }
        Err(complaint.into())
    }

    fn step(&mut self, done: u64) -> Result<()> {
        let (path, change) = self.choose(done);
        match change {
            Change::Put(Node::File(step)) => {
                let mut draft = File::create(DRAFT)?;
                draft.write_all(&content(step))?;
                draft.sync_all()?;
                fs::rename(DRAFT, path)
            }
            Change::Put(Node::Symlink(step)) => symlink(step.to_string(), path),
            Change::Put(Node::Folder) => fs::create_dir(path),
            Change::Link(from) => fs::hard_link(from, path),
            Change::Rename(from) => fs::rename(from, path),
            Change::Remove if self.0[&path] == Node::Folder => fs::remove_dir(path),
            Change::Remove => fs::remove_file(path),
        }?;
        self.apply(done);
        Ok(())
    }
}

impl Tree {
    /// A path, and a change to it that works in this tree.
    fn choose(&self, step: u64) -> (String, Change) {
        let [path, other] = [0, 1].map(|purpose| {
            let number = scramble(step, purpose) % (2 * NAMES);
            format!("{}/entry-{}", FOLDERS[number as usize % 2], number / 2)
        });
        let change = match (scramble(step, 2) % 8, self.0.get(&path), self.0.get(&other)) {
            (0..3, None, Some(_)) => Change::Rename(other),
            (0..3, Some(Node::File(old)), Some(Node::File(new))) if old != new => Change::Rename(other),
            (3..5, None, Some(Node::File(_))) => Change::Link(other),
            (5, None, _) => Change::Put(Node::Folder),
            (6, None, _) => Change::Put(Node::Symlink(step)),
            (5.., Some(_), _) | (_, Some(Node::Folder), _) => Change::Remove,
            _ => Change::Put(Node::File(step)),
        };
        (path, change)
    }

    fn apply(&mut self, step: u64) {
        let (path, change) = self.choose(step);
        let node = match change {
            Change::Put(node) => Some(node),
            Change::Link(from) => self.0.get(&from).copied(),
            Change::Rename(from) => self.0.remove(&from),
            Change::Remove => None,
        };
        match node {
            Some(node) => self.0.insert(path, node),
            None => self.0.remove(&path),
        };
    }

    /// Reads the real tree, and checks each file's bytes and every count of links.
    fn read() -> Result<Self> {
        let mut tree = Self::default();
        for folder in FOLDERS {
            for entry in fs::read_dir(folder)? {
                let path = entry?.path();
                let node = read_node(&path).map_err(|error| format!("{}: {error}", path.display()))?;
                tree.0.insert(path.display().to_string(), node);
            }
        }
        for (path, node) in &tree.0 {
            let names = tree.0.values().filter(|other| *other == node).count() as u64;
            let (links, expected) =
                (fs::symlink_metadata(path)?.nlink(), if *node == Node::Folder { 1 } else { names });
            if links != expected {
                return Err(format!("{path} counts {links} links, not {expected}").into());
            }
        }
        Ok(tree)
    }
}

fn read_node(path: &Path) -> Result<Node> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_dir() {
        let is_below_its_parent =
            fs::metadata(path.join(".."))?.ino() == fs::metadata(path.with_file_name("."))?.ino();
        return if is_below_its_parent { Ok(Node::Folder) } else { Err("its `..` leads elsewhere".into()) };
    }
    if metadata.is_symlink() {
        return Ok(Node::Symlink(fs::read_link(path)?.to_string_lossy().parse()?));
    }
    let bytes = fs::read(path)?;
    let step = bytes.first_chunk().copied().map(u64::from_le_bytes).filter(|step| bytes == content(*step));
    Ok(Node::File(step.ok_or("no step wrote these bytes")?))
}

fn content(step: u64) -> Vec<u8> {
    pattern(step, 8 + scramble(step, 3) as usize % 12_000)
}
