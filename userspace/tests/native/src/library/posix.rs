//! Where POSIX meets objects: names, files as objects, and what stays out of the kernel.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::fs::symlink;

use libtwz::abi::{Hold, Protection};
use libtwz::mapping::Mapping;
use libtwz::name::{Errno, link, lookup};
use libtwz::sys;

use super::node;
use crate::support::*;

tests![
    getpid_stays_out_of_the_kernel,
    reading_a_cached_file_stays_out_of_the_kernel,
    a_file_is_an_object,
    names_keep_an_object_and_work_as_for_a_file,
    a_bad_name_gives_its_errno,
    an_unknown_call_gives_enosys_and_one_line_in_the_log,
];

fn getpid_stays_out_of_the_kernel() {
    assert_eq!(kernel_entries(|| (0..1000).for_each(|_| assert!(std::process::id() > 1))), (0, 0));
    // The counter does count.
    assert_eq!(kernel_entries(|| sys::thread_yield().unwrap()), (1, 0));
}

fn reading_a_cached_file_stays_out_of_the_kernel() {
    let (folder, contents): (_, Vec<u8>) =
        (Folder::new(), (0..300_000).map(|index| (index % 251) as u8).collect());
    fs::write(folder.join("file"), &contents).unwrap();
    let (mut file, mut buffer) = (File::open(folder.join("file")).unwrap(), vec![0; contents.len()]);
    let entries = kernel_entries(|| {
        file.rewind().unwrap();
        buffer.chunks_mut(5000).for_each(|chunk| file.read_exact(chunk).unwrap());
        assert_eq!(file.read(&mut [0]).unwrap(), 0);
    });
    assert!(buffer == contents);
    assert_eq!(entries, (0, 0));
}

fn a_file_is_an_object() {
    let folder = Folder::new();
    fs::write(folder.join("file"), "licorice and more").unwrap();
    let id = lookup(folder.join("file")).unwrap();
    let record = sys::object_stat(id).unwrap();
    assert_eq!((record.settings.attributes[0] as u32 & libc::S_IFMT, record.public[0]), (libc::S_IFREG, 17));
    let mapping = Mapping::held(id, Hold::keeping(Protection::READ_WRITE)).unwrap();
    assert_eq!(&peek(mapping.address() + PAGE).to_le_bytes(), b"licorice");
    poke(mapping.address() + PAGE, u64::from_le_bytes(*b"twizzler"));
    assert_eq!(fs::read(folder.join("file")).unwrap(), b"twizzler and more");
}

fn names_keep_an_object_and_work_as_for_a_file() {
    let (folder, object) = (Folder::new(), node(1));
    let (id, [first, moved, second, soft]) =
        (object.id(), ["a", "b", "c", "d"].map(|name| folder.join(name)));
    link(&first, id).unwrap();
    drop(object);
    assert_eq!(File::open(&first).unwrap_err().raw_os_error(), Some(libc::ENXIO));
    fs::rename(&first, &moved).unwrap();
    fs::hard_link(&moved, &second).unwrap();
    symlink(&second, &soft).unwrap();
    assert_eq!([&first, &moved, &soft].map(lookup), [Err(Errno(libc::ENOENT)), Ok(id), Ok(id)]);
    for path in [moved, second] {
        assert!(exists(id));
        fs::remove_file(path).unwrap();
    }
    assert!(!exists(id));
}

fn a_bad_name_gives_its_errno() {
    let (folder, object) = (Folder::new(), node(1));
    link(folder.join("taken"), object.id()).unwrap();
    assert_eq!(link(folder.join("taken"), object.id()), Err(Errno(libc::EEXIST)));
    assert_eq!(link(folder.join("no/folder"), object.id()), Err(Errno(libc::ENOENT)));
    assert_eq!(lookup(folder.join("taken/below")), Err(Errno(libc::ENOTDIR)));
    assert!(link(folder.join("nothing"), MISSING).is_err());
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 1);
}

fn an_unknown_call_gives_enosys_and_one_line_in_the_log() {
    const UNKNOWN: i64 = 987;
    let call = || {
        // SAFETY: no call has this number.
        assert_eq!(unsafe { libc::syscall(UNKNOWN) }, -1);
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ENOSYS));
        let value: i64;
        // SAFETY: as above. This is how an unmodified Linux binary asks.
        unsafe { std::arch::asm!("syscall", inout("rax") UNKNOWN => value, out("rcx") _, out("r11") _) };
        assert_eq!(value, -i64::from(libc::ENOSYS));
    };
    call();
    Child::fork(call).succeeds();
    let log = run_program("/bin/twz", &["log"]).unwrap();
    let is_it = |line: &&str| line.contains("unknown") && line.contains(&format!("call {UNKNOWN}"));
    assert_eq!(log.lines().filter(is_it).count(), 1, "{log}");
}
