//! Images in files: what opens, what is refused, and what reaches the file.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Command;

use libtwz::sys;
use licorice_abi::{Error as Refused, Hold, ObjectFlags, ObjectId, PAGE_SIZE};
use licorice_image::{Access, Error, Image, Refusal};

use crate::support::*;

#[test]
fn objects_are_there_when_the_image_is_opened_again() {
    let (image, file) = fresh(256);
    let (root, kept, volatile) = (image.root(), create(PERSISTENT), create(ObjectFlags::empty()));
    write(kept, 5 * PAGE_SIZE, 7);
    image.close().unwrap();

    let image = Image::open(&file, Access::Write).unwrap();
    assert_eq!((image.root(), image.was_recovered()), (root, false));
    assert_eq!(read(kept, 5 * PAGE_SIZE), 7);
    assert_eq!(sys::object_stat(volatile), Err(Refused::NoSuchObject));
    image.check().unwrap();
}

#[test]
fn reading_never_changes_an_image_even_if_it_needs_recovery() {
    let (image, file) = fresh(256);
    let (kept, garbage) = (create(PERSISTENT), create(PERSISTENT));
    (0..3).for_each(|page| write(kept, page * PAGE_SIZE, 1));
    sys::view_hold(ObjectId::NONE, garbage, Hold::KEEP).unwrap();
    sys::object_delete(garbage, ObjectFlags::empty()).unwrap();
    drop(image);
    let before = fs::read(&file).unwrap();

    let image = Image::open(&file, Access::Read).unwrap();
    assert!(image.was_recovered() && sys::object_stat(garbage).is_err());
    let (first, second) = (map(kept), map(kept));
    assert_eq!(get(&first, 0) + get(&second, PAGE_SIZE), 2);
    set(&first, PAGE_SIZE + 8, 5);
    set(&first, 9 * PAGE_SIZE, 6);
    let offsets = [0, PAGE_SIZE, PAGE_SIZE + 8, 2 * PAGE_SIZE, 9 * PAGE_SIZE];
    assert_eq!(offsets.map(|offset| get(&second, offset)), [1, 1, 5, 1, 6]);
    assert!(matches!(image.grow(1 << 30), Err(Error::CannotGrow)));
    image.check().unwrap();
    drop((first, second));
    image.close().unwrap();
    assert!(fs::read(&file).unwrap() == before);
}

#[test]
fn a_writer_excludes_everyone_and_readers_only_writers() {
    let (image, file) = fresh(16);
    for access in [Access::Read, Access::Write] {
        assert!(matches!(Image::open(&file, access), Err(Error::InUse)));
    }
    drop(image);
    let _reader = Image::open(&file, Access::Read).unwrap();
    assert!(matches!(Image::open(&file, Access::Write), Err(Error::InUse)));
    assert!(matches!(Image::open(&file, Access::Read), Err(Error::AlreadyOpen)));
    assert!(fs::File::open(&file).unwrap().try_lock_shared().is_ok());
}

#[test]
fn what_is_not_a_sound_store_is_refused_and_unchanged() {
    let (image, file) = fresh(32);
    drop(image);
    let good = fs::read(&file).unwrap();
    let flipped = |address: usize| [&good[..address], &[!good[address]], &good[address + 1..]].concat();
    let late_byte = [&[0; 100_000][..], &[1], &[0; 31_071]].concat();
    for (bytes, text) in [
        (Vec::new(), "too small"),
        (vec![b'x'; good.len()], "foreign"),
        (late_byte, "foreign"),
        (flipped(9), "newer"),
        (flipped(4100), "damaged"),
        (good[..good.len() - 1].to_vec(), "truncated"),
    ] {
        fs::write(&file, &bytes).unwrap();
        for access in [Access::Read, Access::Write] {
            let error = Image::open(&file, access).err().unwrap().to_string();
            assert!(error.starts_with(&format!("the image is {text}")), "{error}");
        }
        assert!(fs::read(&file).unwrap() == bytes);
    }
    assert!(Image::create(&file, 1 << 20).is_err());
}

#[test]
fn only_a_regular_file_is_an_image() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("fifo");
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    for path in [folder.path(), &fifo] {
        assert!(matches!(Image::open(path, Access::Read), Err(Error::NotAFile)));
    }
    assert!(matches!(Image::open(folder.path().join("missing"), Access::Write), Err(Error::Io(_))));
    assert!(matches!(Image::create(folder.path().join("odd"), 100_000), Err(Error::BadSize { .. })));
}

#[test]
fn a_blank_image_is_formatted_only_by_a_writer_and_stays_sparse() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().write_all_at(&[0; 8], (1 << 30) - 8).unwrap();
    assert!(matches!(Image::open(&file, Access::Read), Err(Error::Refused(Refusal::Blank))));
    let image = Image::open(&file, Access::Write).unwrap();
    assert!(!image.was_recovered());
    assert!(file.as_file().metadata().unwrap().blocks() * 512 < 16 << 20);
}

#[test]
fn growing_keeps_the_objects_and_never_shrinks() {
    let (image, file) = fresh(16);
    let (id, before) = (create(PERSISTENT), free_frames());
    let object = map(id);
    set(&object, 0, 3);
    for size in [15 * PAGE_SIZE, 20 * PAGE_SIZE + 1, u64::MAX - 4095] {
        assert!(matches!(image.grow(size), Err(Error::BadSize { .. })));
    }
    sys::view_hold(ObjectId::NONE, id, Hold::KEEP).unwrap();
    assert!(matches!(image.grow(600 * PAGE_SIZE), Err(Error::CannotGrow)));
    sys::view_release(ObjectId::NONE, id, Hold::KEEP).unwrap();
    image.grow(600 * PAGE_SIZE).unwrap();
    // The object has one frame, and so has the second table.
    assert_eq!((free_frames(), get(&object, 0)), (before + 584 - 2, 3));
    assert_eq!(fs::metadata(&file).unwrap().len(), 600 * PAGE_SIZE);
    image.check().unwrap();
}
