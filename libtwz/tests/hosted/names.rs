//! Paths on Linux.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use libtwz::abi::ObjectId;
use libtwz::backend::directory;
use libtwz::mapping::Mapping;
use libtwz::name::{Errno, is_persistent, link, lookup, unlink};

use crate::support::*;

fn paths<const N: usize>(names: [&str; N]) -> [String; N] {
    let folder = folder();
    names.map(|name| folder.join(name).into_os_string().into_string().unwrap())
}

#[test]
fn an_object_lasts_while_it_has_a_name() {
    let (named, [first, moved, second, soft]) = (object(STORED), paths(["a", "b", "c d\n", "e"]));
    let id = named.id();
    link(&first, id).and(link(&second, id)).unwrap();
    drop(named);
    fs::rename(&first, &moved).and(symlink("b", &soft)).unwrap();
    assert_eq!([&first, &moved, &second, &soft].map(lookup), [Err(Errno::NOENT), Ok(id), Ok(id), Ok(id)]);
    for path in [soft, second, moved] {
        assert!(exists(id));
        unlink(path).unwrap();
    }
    assert!(!exists(id));
}

#[test]
fn removing_a_copy_of_a_link_leaves_the_name() {
    let [path, copy] = paths(["a", "b"]);
    link(&path, object(STORED).id()).unwrap();
    symlink(fs::read_link(&path).unwrap(), &copy).unwrap();
    let id = lookup(&copy).unwrap();
    unlink(&copy).unwrap();
    assert!(lookup(&path) == Ok(id) && exists(id));
}

#[test]
fn writing_through_a_name_harms_neither_it_nor_the_object() {
    let [path] = paths(["a"]);
    link(&path, object(STORED).id()).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).and(fs::write(&path, "oops")).unwrap();
    let id = lookup(&path).unwrap();
    assert!(exists(id));
    unlink(&path).unwrap();
    assert!(!exists(id));
}

#[test]
fn a_bad_name_gives_its_errno_and_keeps_nothing() {
    let (named, [file, below, lost, circle]) = (object(STORED), paths(["file", "file/a", "no/a", "circle"]));
    let id = named.id();
    fs::write(&file, "text").and(symlink("circle", &circle)).unwrap();
    let not_a_folder = Errno(libc::ENOTDIR);
    let errors = [&file, &below, &lost, ""].map(|path| link(path, id).unwrap_err());
    assert_eq!(errors, [Errno::EXIST, not_a_folder, Errno::NOENT, Errno::NOENT]);
    let errors = [&file, &below, &circle, "a\0b", &"a".repeat(5000)].map(|path| lookup(path).unwrap_err().0);
    assert_eq!(errors, [libc::ENXIO, libc::ENOTDIR, libc::ELOOP, libc::EINVAL, libc::ENAMETOOLONG]);
    assert_eq!([&file, &below, &lost].map(is_persistent), [Ok(true), Err(not_a_folder), Err(Errno::NOENT)]);
    assert_eq!(link(format!("{file}{}", "a".repeat(300)), id), Err(Errno(libc::ENAMETOOLONG)));
    assert_eq!(link(format!("{file}2"), ObjectId { low: 5, high: 5 }), Err(Errno::NOENT));
    drop(named);
    assert!(!exists(id) && fs::read(&file).unwrap() == b"text");
}

#[test]
fn the_name_of_a_volatile_object_is_free_again_after_its_users() {
    if let Some(part) = part() {
        say(format!("{:?}", lookup(&part[0])));
        return say(format!("{:?}", link(&part[0], Mapping::create(&spec(TEMPORARY), &[]).unwrap().id())));
    }
    let (objects, [path]) = (folder(), paths(["a"]));
    for _ in 0..2 {
        assert_eq!(Child::start(&objects, &[&path]).finish(), ["Err(Errno(2))", "Ok(())"]);
    }
    assert_eq!(files(&objects).len(), 1, "the note of the second name");
    assert_eq!(Child::start(&folder(), &[&path]).finish(), ["Err(Errno(18))", "Err(Errno(17))"]);
}

#[test]
fn pruning_ends_the_names_that_other_programs_removed() {
    let Some(part) = part() else {
        let [kept, removed] = paths(["kept", "removed"]);
        return drop(Child::start(&folder(), &[&kept, &removed]).finish());
    };
    let directory = directory::open(std::env::var("LICORICE_OBJECTS").unwrap().as_ref()).unwrap();
    let ids = [&part[0], &part[1]].map(|path| {
        let named = Mapping::create(&spec(STORED), &[]).unwrap();
        link(path, named.id()).map(|()| named.id()).unwrap()
    });
    fs::remove_file(&part[1]).unwrap();
    assert_eq!(ids.map(exists), [true, true]);
    assert_eq!(directory.prune().unwrap().iter().map(|name| name.object).collect::<Vec<_>>(), [Some(ids[1])]);
    assert_eq!((ids.map(exists), directory.names().unwrap().len()), ([true, false], 1));
}
