//! An access that cannot go on ends the process with its reason, and leaves the image sound.

use std::process::Command;

use libtwz::mapping::Mapping;
use libtwz::sys;
use licorice_abi::{ObjectFlags, PAGE_SIZE, Protection};
use licorice_image::{Access, Image};

use crate::support::*;

const NAME: &str = "faults::a_bad_access_says_why_it_ends_the_process";

fn misbehave(path: &str, reason: &str) {
    let _image = Image::open(path, Access::Write).unwrap();
    let id = create(PERSISTENT | ObjectFlags::NULL_PAGE);
    let object = map(id);
    set(&object, PAGE_SIZE, 1);
    match reason {
        "null page" => set(&object, 0, 1),
        "not mapped for that" => set(&Mapping::new(id, Protection::READ).unwrap(), PAGE_SIZE, 1),
        "no such object" => {
            sys::object_delete(id, ObjectFlags::empty()).unwrap();
            std::hint::black_box(get(&object, PAGE_SIZE));
        }
        "the store is full" => (1..100).for_each(|page| set(&object, page * PAGE_SIZE, 1)),
        _ => {
            std::fs::File::create(path).unwrap();
            set(&object, PAGE_SIZE, 2);
        }
    }
}

#[test]
fn a_bad_access_says_why_it_ends_the_process() {
    if let (Ok(path), Ok(reason)) = (std::env::var("FAULT_IMAGE"), std::env::var("FAULT_REASON")) {
        return misbehave(&path, &reason);
    }
    for reason in ["null page", "not mapped for that", "no such object", "the store is full", "shortened"] {
        let file = fresh(16).1;
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", NAME]).env("FAULT_IMAGE", file.as_ref()).env("FAULT_REASON", reason);
        let output = child.output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && complaint.contains(reason), "{reason}: {complaint}");
        if reason != "shortened" {
            Image::open(&file, Access::Read).unwrap().check().unwrap();
        }
    }
}
