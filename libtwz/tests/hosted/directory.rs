//! The directory across processes that do not overlap, and directories that cannot be used.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

use libtwz::abi::{CopyRange, Error, ObjectFlags, ObjectId};
use libtwz::mapping::Mapping;
use libtwz::sys;

use crate::support::*;

/// What the children of all these tests do. It says whether this is one.
fn is_child() -> bool {
    let Some(part) = part() else { return false };
    let read = |id: ObjectId| Mapping::held(id, HELD).map(|object| word(&object, 0).load(Relaxed));
    match part[0].as_str() {
        "create" => {
            for flags in [ObjectFlags::PERSISTENT, ObjectFlags::empty()] {
                let object = Mapping::create(&spec(flags), &[]).unwrap();
                word(&object, 0).store(7, Relaxed);
                say(object.id());
            }
            linger();
        }
        "medium" => say(sys::object_stat(Mapping::create(&spec(STORED), &[]).unwrap().id()).unwrap().medium),
        "churn" => (0..1500).for_each(|_| drop(Mapping::create(&spec(STORED), &[]).unwrap())),
        id => say(format!("{:?}", read(id.parse().unwrap()))),
    }
    true
}

fn read(directory: &Path, id: &str) -> String {
    Child::start(directory, &[id]).finish().remove(0)
}

/// What a process that tries the directory is told.
fn complaint(directory: &Path, id: &str) -> String {
    let output = Child::command(directory, &[id]).output().unwrap();
    assert!(String::from_utf8(output.stdout).unwrap().contains("said: Err(NoStore)"));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn only_persistent_objects_outlive_the_last_process() {
    if is_child() {
        return;
    }
    for end in [Child::finish, Child::kill] {
        let objects = folder().join("made/on/demand");
        let mut first = Child::start(&objects, &["create"]);
        let [persistent, volatile] = [first.hear(), first.hear()];
        assert_eq!(read(&objects, &volatile), "Ok(7)");
        end(first);
        assert_eq!([&persistent, &volatile].map(|id| read(&objects, id)), ["Ok(7)", "Err(NoSuchObject)"]);
        assert_eq!(files(&objects), [persistent.parse().unwrap()]);
    }
}

#[test]
fn the_environment_picks_the_directory_and_the_medium() {
    if is_child() {
        return;
    }
    let home = folder();
    let mut command = Child::command(Path::new(""), &["medium"]);
    command.env("HOME", &home).env_remove("XDG_DATA_HOME");
    assert_eq!(
        ["0", "1"].map(|value| Child::of(command.env("LICORICE_PMEM", value)).finish()),
        [["2"], ["1"]]
    );
    assert!(home.join(".local/share/licorice/objects/version").exists());
}

#[test]
fn the_catalogs_stay_small_while_another_process_uses_them() {
    if is_child() {
        return;
    }
    let objects = folder();
    let mut other = Child::start(&objects, &["create"]);
    let ids = [other.hear(), other.hear()];
    Child::start(&objects, &["churn"]).finish();
    assert_eq!(ids.each_ref().map(|id| read(&objects, id)), ["Ok(7)"; 2]);
    for catalog in ["persistent/catalog", "volatile/catalog"] {
        assert!(fs::metadata(objects.join(catalog)).unwrap().len() < 2100 * 128);
    }
    other.finish();
    assert_eq!(files(&objects), [ids[0].parse().unwrap()]);
}

#[test]
fn an_unfinished_write_is_dropped_but_damage_is_refused() {
    if is_child() {
        return;
    }
    let objects = folder();
    let id = Child::start(&objects, &["create"]).finish().remove(0);
    let path = objects.join("persistent/catalog");
    let good = fs::read(&path).unwrap();
    for tail in [&good[..50], &[0; 256]] {
        fs::write(&path, [&good, tail].concat()).unwrap();
        assert_eq!((read(&objects, &id), fs::read(&path).unwrap()), ("Ok(7)".into(), good.clone()));
    }
    for (offset, bytes) in [(0, &[0; 128][..]), (good.len() - 70, b"?")] {
        fs::write(&path, &good).unwrap();
        fs::File::options().write(true).open(&path).unwrap().write_all_at(bytes, offset as u64).unwrap();
        let damaged = fs::read(&path).unwrap();
        assert!(complaint(&objects, &id).contains("catalog is damaged at byte"));
        assert_eq!((fs::read(&path).unwrap(), files(&objects).len()), (damaged, 1));
    }
    fs::remove_file(&path).unwrap();
    assert!(complaint(&objects, &id).contains("catalog: No such file"));
    fs::write(&path, &good).and(fs::write(objects.join("persistent").join(&id), "short")).unwrap();
    assert_eq!(read(&objects, &id), "Err(Io)");
}

#[test]
fn a_foreign_or_newer_directory_is_refused_and_left_alone() {
    if is_child() {
        return;
    }
    for (version, expected) in
        [("1.2.3\n", "another program's"), ("Licorice objects, format 2\n", "format 2")]
    {
        let objects = folder();
        fs::write(objects.join("version"), version).unwrap();
        assert!(complaint(&objects, &ObjectId::ROOT_CONTEXT.to_string()).contains(expected));
        assert_eq!(fs::read_dir(&objects).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(objects.join("version")).unwrap(), version);
    }
}

/// The directory is written from the manual, and must open in every later release.
#[test]
fn format_1_opens() {
    if is_child() {
        return;
    }
    let (objects, id) = (folder(), |number: u64| ObjectId { low: number, high: 9 }.to_string());
    // Object 2 is tied to the note 1 as it is made, and 3 to 2 afterwards. Nothing keeps 4, and 5 has ended.
    let entries = [(1, 1, 0, 1, 32), (1, 2, 1, 0, 33), (1, 3, 0, 0, 33), (2, 3, 2, 0, 0)];
    let entries = entries.into_iter().chain([(1, 4, 0, 0, 33), (1, 5, 0, 0, 32), (5, 5, 0, 0, 0)]);
    let mut catalog = Vec::new();
    for (index, (kind, object, keeper, role, flags)) in (0..).zip(entries) {
        let words: [u64; 8] =
            [kind << 32, index, object, 9, keeper, 9 * keeper.min(1), 1, role | flags << 32];
        let mut entry: Vec<u8> = words.into_iter().chain([0; 8]).flat_map(u64::to_le_bytes).collect();
        let checksum = crc32fast::hash(&entry[4..]);
        entry[..4].copy_from_slice(&checksum.to_le_bytes());
        catalog.extend(entry);
    }
    fs::create_dir(objects.join("persistent")).unwrap();
    fs::write(objects.join("persistent/catalog"), catalog).unwrap();
    fs::write(objects.join("version"), "Licorice objects, format 1\n").unwrap();
    for number in 1..=4 {
        let file = fs::File::create(objects.join("persistent").join(id(number))).unwrap();
        file.write_all_at(&[number as u8], 0).and(file.set_len(1 << 30)).unwrap();
    }
    let found = [1, 2, 3, 4, 5].map(|number| read(&objects, &id(number)));
    assert_eq!(found, ["Err(NoSuchObject)", "Ok(2)", "Ok(3)", "Err(NoSuchObject)", "Err(NoSuchObject)"]);
}

#[test]
fn a_catalog_that_has_lost_its_end_is_refused_and_costs_no_object() {
    if is_child() {
        return;
    }
    let objects = folder();
    let ids = [(); 2].map(|()| Child::start(&objects, &["create"]).finish().remove(0));
    // Only the first step of making the first object is left, so that one looks like garbage.
    fs::File::options().write(true).open(objects.join("persistent/catalog")).unwrap().set_len(128).unwrap();
    assert!(complaint(&objects, &ids[0]).contains(&format!("no record of {}", ids[1])));
    assert_eq!(files(&objects).len(), 2);
}

#[test]
fn nothing_is_written_through_a_link_in_the_directory() {
    if is_child() {
        return;
    }
    let (objects, outside) = (folder(), folder().join("file"));
    let id = Child::start(&objects, &["create"]).finish().remove(0);
    fs::write(&outside, "text").unwrap();
    let plant = |name| {
        let _ = fs::remove_file(objects.join(name));
        std::os::unix::fs::symlink(&outside, objects.join(name)).unwrap();
    };
    ["volatile/catalog", "persistent/catalog.new"].into_iter().for_each(plant);
    Child::start(&objects, &["churn"]).finish();
    assert!(fs::read(&outside).unwrap() == b"text");
    plant("persistent/catalog");
    assert!(complaint(&objects, &id).contains("catalog"));
    assert!(fs::read(&outside).unwrap() == b"text");
}

#[test]
fn a_copy_that_fills_the_disk_is_taken_back() {
    const MIB: u64 = 1 << 20;
    if part().is_none() {
        let (objects, mount) =
            (folder(), "mount -t tmpfs -o size=4m small \"$LICORICE_OBJECTS\" && exec \"$@\"");
        let child = Child::command(&objects, &[]);
        let on_small_disk = || {
            let mut command = Command::new("unshare");
            command.args(["-rm", "sh", "-c", mount, "sh"]);
            command.envs(child.get_envs().filter_map(|(name, value)| Some((name, value?))));
            command
        };
        if !on_small_disk().arg("true").status().is_ok_and(|status| status.success()) {
            return eprintln!("skipped: this user cannot mount a small disk");
        }
        return drop(Child::of(on_small_disk().arg(child.get_program()).args(child.get_args())).finish());
    }
    // The copy first frees the target's pages, and then takes all the room that putting them back needs.
    let [target, source] = [0..MIB, 8 * MIB..19 * MIB / 2].map(|filled| {
        let object = Mapping::create(&spec(STORED), &[]).unwrap();
        filled.step_by(4096).for_each(|offset| word(&object, offset).store(7, Relaxed));
        object
    });
    let range = CopyRange { source: source.id(), source_offset: 0, target_offset: 0, length: 10 * MIB };
    // SAFETY: the words are atomics.
    assert_eq!(unsafe { sys::object_copy(target.id(), &[range]) }, Err(Error::NoSpace));
    assert_eq!([0, MIB].map(|offset| sys::object_seek(target.id(), offset)), [Ok(Some(0)), Ok(None)]);
    assert!((0..MIB).step_by(4096).all(|offset| word(&target, offset).load(Relaxed) == 7));
}
