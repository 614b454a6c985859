//! `twz graph`: the objects that one object leads to through FOTs, as a tree or as DOT.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::io::Write;

use libtwz::abi::{ObjectId, Protection};
use libtwz::object::FotEntry;
use libtwz::sys;

use crate::failure::Result;
use crate::inspect::{Contents, letters};
use crate::target;

/// Below this depth a tree's lines start with their depth instead of moving further right.
const DEEPEST_INDENT: usize = 16;

/// One FOT entry: its index, and its target unless it is unusable.
type Edge = (u32, Option<(ObjectId, Protection)>);

/// An object's type, or why it has none, and its FOT.
fn look_at(id: ObjectId) -> (String, Vec<Edge>) {
    let contents = match sys::object_stat(id) {
        Ok(record) => Contents::of(&record),
        Err(error) => return (format!("({error})"), Vec::new()),
    };
    let edge = |(index, entry)| match entry {
        Ok(FotEntry::Id { id, protection, .. }) => (index, Some((id, protection))),
        _ => (index, None),
    };
    match &contents {
        Contents::Typed(_, object) => (contents.type_name().into(), object.fot().map(edge).collect()),
        Contents::Unreadable(error) => (format!("({error})"), Vec::new()),
        _ => (contents.type_name().into(), Vec::new()),
    }
}

/// Shows each object's entries once, at the first place where it appears.
pub fn print_tree(out: &mut dyn Write, argument: &OsString) -> Result {
    let mut seen = BTreeSet::new();
    let mut stack = vec![(0, String::new(), Some(target::find(argument)?.id))];
    while let Some((depth, label, id)) = stack.pop() {
        let beyond = if depth > DEEPEST_INDENT { format!("(depth {depth}) ") } else { String::new() };
        write!(out, "{}{beyond}{label}", "  ".repeat(depth.min(DEEPEST_INDENT)))?;
        match id {
            None => writeln!(out, "unusable")?,
            Some(id) if !seen.insert(id) => writeln!(out, "{id} (shown above)")?,
            Some(id) => {
                let (name, edges) = look_at(id);
                writeln!(out, "{id} {name}")?;
                stack.extend(edges.into_iter().rev().map(|(index, target)| {
                    let rights = target.map(|(_, protection)| letters(protection) + " ").unwrap_or_default();
                    (depth + 1, format!("[{index}] {rights}"), target.map(|(id, _)| id))
                }));
            }
        }
    }
    Ok(())
}

pub fn print_dot(out: &mut dyn Write, argument: &OsString) -> Result {
    let root = target::find(argument)?.id;
    let (mut seen, mut queue) = (BTreeSet::from([root]), VecDeque::from([root]));
    writeln!(out, "digraph objects {{\n  node [shape=box];")?;
    while let Some(id) = queue.pop_front() {
        let (name, edges) = look_at(id);
        writeln!(out, "  \"{id}\" [label=\"{}\\n{id}\"];", escaped(&name))?;
        for (index, target) in edges {
            let Some((target, protection)) = target else {
                writeln!(
                    out,
                    "  \"{id}.{index}\" [label=unusable];\n  \"{id}\" -> \"{id}.{index}\" [label={index}];"
                )?;
                continue;
            };
            writeln!(out, "  \"{id}\" -> \"{target}\" [label=\"{index} {}\"];", letters(protection))?;
            queue.extend(seen.insert(target).then_some(target));
        }
    }
    Ok(writeln!(out, "}}")?)
}

/// A type's name is any program's to choose, and must stay text inside a DOT string.
fn escaped(name: &str) -> String {
    name.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_type_name_cannot_leave_its_label() {
        assert_eq!(super::escaped(r#"a\" &lt; \N"#), r#"a\\\" &amp;lt; \\N"#);
    }
}
