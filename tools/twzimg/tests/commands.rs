//! twzimg as a user runs it. Images that need more than it can do are prepared in this process.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use libtwz::abi::{OBJECT_SIZE, ObjectId, Protection};
use libtwz::mapping::Mapping;
use libtwz::object::Builder;
use libtwz::{BaseType, Cell, IPtr, Invariant, sys};
use licorice_image::{Access, Image};
use tempfile::TempDir;
use twix_shared::node::Attributes;
use twix_shared::volume::Volume;

/// A folder with an image, `image`.
struct Place {
    folder: TempDir,
    /// A child that one test starts would, until its `exec`, have the lock of an image that another has open.
    _turn: MutexGuard<'static, ()>,
}

impl Place {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let place = Self { folder: tempfile::tempdir().unwrap(), _turn };
        place.says("create image 4M");
        place
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn run(&self, words: &str) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_twzimg"));
        let output = command.args(words.split(' ')).current_dir(&self.folder).output().unwrap();
        match output.status.code() {
            Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
            Some(1 | 2) => Err(String::from_utf8(output.stderr).unwrap()),
            _ => panic!("{words}: {output:?}"),
        }
    }

    #[track_caller]
    fn says(&self, words: &str) -> String {
        self.run(words).unwrap()
    }

    #[track_caller]
    fn refuses(&self, words: &str, reason: &str) {
        let message = self.run(words).unwrap_err();
        assert!(message.contains(reason), "{words}: {message}");
    }

    fn prepare<T>(&self, work: impl FnOnce(&Volume) -> T) -> T {
        let _image = Image::open(self.path("image"), Access::Write).unwrap();
        work(&Volume::open(|| 0).unwrap())
    }
}

#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct Pair {
    value: Cell<u64>,
    other: IPtr<Pair>,
}

/// Makes /home/pair and an object that it points to, and returns the ID of that one.
fn make_pair(volume: &Volume) -> ObjectId {
    let [first, second] = [(); 2].map(|()| Builder::new().persistent().create(Pair::default()).unwrap());
    first.tx(|tx| second.value.set(tx, 7).and(first.other.store(tx, &second))).unwrap();
    second.tie(first.id()).unwrap();
    volume.link(b"/pair", first.id()).map(|()| second.id()).unwrap()
}

#[test]
fn a_folder_comes_out_as_it_went_in() {
    let (place, long) = (Place::new(), (0..200_000).map(|index| (index % 251) as u8).collect::<Vec<_>>());
    fs::create_dir_all(place.path("in/deep/empty")).unwrap();
    place.write("in/deep/long", &long);
    place.write("in/new\nline", "");
    let sparse = File::create(place.path("in/sparse")).unwrap();
    sparse.write_all_at(b"x", 9 << 20).and(sparse.set_len(20 << 20)).unwrap();
    sparse.set_permissions(Permissions::from_mode(0o751)).unwrap();
    symlink("deep/long", place.path("in/link")).unwrap();
    place.says("put image in");
    place.says("get image /home/in out");
    for name in ["deep/long", "new\nline", "sparse", "link"] {
        let [old, new] = ["in", "out"].map(|folder| format!("{folder}/{name}"));
        assert!(place.bytes(&old) == place.bytes(&new), "{name}");
        let [old, new] = [old, new].map(|name| fs::metadata(place.path(&name)).unwrap());
        assert_eq!((old.mode(), old.modified().unwrap()), (new.mode(), new.modified().unwrap()), "{name}");
    }
    assert!(place.path("out/link").is_symlink() && place.path("out/deep/empty").is_dir());
    let listing = place.says("ls image in");
    let ends = ["deep", "link -> deep/long", "new\\nline", "-rwxr-x--x   20971520 sparse"];
    assert!(listing.lines().count() == 4 && listing.lines().zip(ends).all(|(line, end)| line.ends_with(end)));
    assert!(place.says("check image").ends_with("clean\n"));
}

#[test]
fn a_file_is_replaced_only_by_force_and_only_by_a_whole_one() {
    let place = Place::new();
    place.write("file", "old");
    place.says("put image file");
    place.write("file", vec![1; 5 << 20]);
    place.refuses("put image file", "/home/file exists");
    place.refuses("get image file .", "exists");
    let before = place.says("check image");
    place.refuses("put --force image file", "No space left");
    assert_eq!([place.says("get image file -"), place.says("check image")], ["old".into(), before]);
    place.says("grow image 8M");
    place.says("put --force image file");
    place.write("file", "stale");
    place.says("get --force image file .");
    assert!(place.bytes("file") == vec![1; 5 << 20]);
}

#[test]
fn get_writes_through_no_link_and_never_over_the_image() {
    let place = Place::new();
    fs::create_dir_all(place.path("a/b")).and(fs::create_dir_all(place.path("out/a"))).unwrap();
    fs::create_dir(place.path("elsewhere")).and(symlink("../../elsewhere", place.path("out/a/b"))).unwrap();
    place.write("a/b/file", "text");
    place.says("put image a");
    place.refuses("get --force image a out", "exists");
    assert_eq!(fs::read_dir(place.path("elsewhere")).unwrap().count(), 0);
    place.refuses("get --force image a/b/file image", "the image itself");
    place.refuses("put image image", "the image itself");
}

#[test]
fn objects_move_between_images_and_directories() {
    let place = Place::new();
    let second = place.prepare(make_pair);
    assert!(place.says("ls image").contains(" pair (Pair "));
    place.refuses("get image pair .", "twzimg export");
    assert!(place.says("export image /home/pair first").contains("objects: 2"));
    place.refuses("import image first again", "exists here already");
    place.refuses("import image first pair", "/home/pair exists");

    place.refuses("import . first name", "not a directory of objects");
    fs::create_dir(place.path("objects")).unwrap();
    place.says("import objects first name");
    assert!(place.says("ls objects").ends_with("/name\n"));
    assert!(place.says("check objects").contains("typed_objects: 2"));
    place.says("export objects name second");
    assert!(place.bytes("first") == place.bytes("second"));
    fs::remove_file(place.path("name")).unwrap();
    assert!(place.says("ls --objects objects").contains(&second.to_string()));
    assert!(place.says("prune objects").contains("no longer there"));
    assert_eq!(place.says("ls --objects objects").lines().count(), 1);

    place.says("create other 4M");
    place.says("import other second /home/copy");
    assert!(place.says("check other").contains("typed_objects: 2"));
    assert!(place.says(&format!("export other {second} part")).contains("objects: 1"));
}

#[test]
fn reading_leaves_an_image_that_needs_recovery_as_it_is() {
    let place = Place::new();
    place.write("file", "text");
    place.says("put image file");
    place.prepare(make_pair);
    let clean = place.says("check image");
    // A copy that is taken now is what a power cut would leave: garbage, and a transaction half done.
    place.prepare(|volume| {
        let _garbage = Builder::new().persistent().create(Pair::default()).unwrap();
        let pair =
            libtwz::Object::<Pair>::open(volume.status(b"/pair").unwrap().0, Protection::READ_WRITE).unwrap();
        let cut = || place.write("cut", place.bytes("image"));
        pair.tx(|tx| pair.other.clear(tx).map(|()| cut())).unwrap();
    });
    let before = place.bytes("cut");
    assert_eq!(place.says("check cut"), clean);
    for words in ["ls cut", "ls --objects cut", "get cut file copy", "export cut pair bundle"] {
        place.says(words);
    }
    assert!(place.bytes("cut") == before);
}

#[test]
fn check_finds_a_wrong_link_count_and_a_damaged_object() {
    let place = Place::new();
    place.write("file", "text");
    place.says("put image file");
    let damaged = place.prepare(|volume| {
        let [file, root] = [&b"/file"[..], b"/"].map(|path| volume.status(path).unwrap().0);
        sys::object_tie(file, root).unwrap();
        let second = Mapping::new(make_pair(volume), Protection::READ_WRITE).unwrap();
        second.at::<AtomicU64>(OBJECT_SIZE - 240).fetch_xor(1, Relaxed);
        second.id()
    });
    place.refuses("check image", "image has 2 problems");
    place.refuses("check image", &format!("object {damaged}: "));
}

#[test]
fn what_is_not_a_free_and_healthy_image_is_refused_and_unchanged() {
    let place = Place::new();
    place.write("file", "text");
    let mut damaged = place.bytes("image");
    damaged[4096 + 20] ^= 1;
    for (bytes, reason) in [(damaged, "damaged"), (vec![7; 4 << 20], "foreign")] {
        place.write("bad", &bytes);
        for words in ["check bad", "ls bad", "put bad file", "grow bad 8M"] {
            place.refuses(words, reason);
        }
        place.refuses("create bad", "exists");
        assert!(place.bytes("bad") == bytes);
    }
    place.refuses("check missing", "missing: No such file");
    place.refuses("ls image /etc", "only what is under /home");
    place.refuses("put image file missing/", "/home/missing is not a folder");
    place.refuses("import image file name", "not a bundle");
    place.says("grow image 8M");
    place.refuses("grow image 4M", "from 8M to 512G");
    place.prepare(|_| ["check image", "put image file"].map(|words| place.refuses(words, "in use")));
}

#[test]
fn force_replaces_no_special_file_and_promises_only_what_it_can() {
    let place = Place::new();
    fs::create_dir_all(place.path("in/file")).unwrap();
    place.write("file", "text");
    place.says("put image file");
    place.says("put image in");
    let _socket = UnixListener::bind(place.path("socket")).unwrap();
    symlink("file", place.path("link")).unwrap();
    for force in ["get", "get --force"] {
        place.refuses(&format!("{force} image file socket"), "not a regular file");
        place.refuses(&format!("{force} image file link"), "not a regular file");
        place.refuses(&format!("{force} image file in"), "not a regular file");
    }
    assert!(!place.path("socket").is_file() && place.path("link").is_symlink());
    place.refuses("put image file in", "/home/in/file is a folder");
}

#[test]
fn a_final_dot_means_a_folders_contents() {
    let place = Place::new();
    fs::create_dir(place.path("in")).and(fs::create_dir(place.path("out"))).unwrap();
    place.write("in/file", "text");
    place.says("put image in/./");
    assert_eq!(place.says("get image file -"), "text");
    place.says("get image /home/. out");
    assert_eq!(place.bytes("out/file"), b"text");
}

#[test]
fn put_does_not_pass_a_names_link_off_as_its_object() {
    let place = Place::new();
    place.prepare(make_pair);
    place.says("export image pair bundle");
    fs::create_dir(place.path("objects")).and(fs::create_dir(place.path("in"))).unwrap();
    place.says("import objects bundle in/name");
    place.refuses("put image in/name", "twzimg export");
    place.refuses("put image in", "twzimg export");
    for words in ["ls objects in/name", "get objects in/name copy", "put objects bundle"] {
        place.refuses(words, "objects: this needs an image");
    }
}

#[test]
fn a_create_that_fails_leaves_no_file() {
    let place = Place::new();
    let script = "trap '' XFSZ; ulimit -f 1000; exec \"$0\" create new 8M";
    let mut command = Command::new("sh");
    command.args(["-c", script, env!("CARGO_BIN_EXE_twzimg")]).current_dir(&place.folder);
    assert_eq!(command.output().unwrap().status.code(), Some(1));
    assert!(!place.path("new").exists());
}

#[test]
fn put_and_bundles_keep_owners() {
    let place = Place::new();
    fs::create_dir(place.path("user")).unwrap();
    place.write("user/file", "first");
    place.says("put image user");
    let owners = |words: &str| {
        let listing = place.says(&format!("ls --owners {words}"));
        listing.split_whitespace().skip(1).take(2).collect::<Vec<_>>().join(":")
    };
    assert_eq!([owners("image"), owners("image user/file")], ["1000:1000"; 2]);

    place.prepare(|volume| {
        volume.set_owner(b"/user/file", [7, 8]).unwrap();
        make_pair(volume);
        let id = volume.status(b"/pair").unwrap().0;
        let ownership = Attributes::owned_by([9, 10], 0o640).ownership();
        sys::object_assign(id, &sys::object_stat(id).unwrap().settings, &ownership).unwrap();
    });
    place.says("put --force image user/file user");
    assert_eq!(owners("image user/file"), "7:8");

    for words in ["export image pair bundle", "create other 4M", "import other bundle pair", "check other"] {
        place.says(words);
    }
    assert_eq!(place.says("ls --owners other pair"), place.says("ls --owners image pair"));
    assert_eq!(owners("other pair"), "9:10");
    // A directory of objects has no owners.
    fs::create_dir(place.path("objects")).unwrap();
    place.says("import objects bundle name");
}

/// A place that also has an empty disk, `disk`.
fn place_with_disk() -> Place {
    let place = Place::new();
    place.says("create disk 64M --disk");
    place
}

fn pattern(length: usize, seed: usize) -> Vec<u8> {
    (0..length / 8).flat_map(|index| (index << 8 | seed).to_le_bytes()).collect()
}

#[test]
fn a_disk_takes_files_and_reading_leaves_it_unchanged() {
    let place = place_with_disk();
    place.refuses("create small 63M --disk", "from 64M");
    place.refuses("create disk 64M --disk", "exists");
    assert!(!place.path("small").exists() && place.path("disk").metadata().unwrap().blocks() < 2048);
    fs::create_dir_all(place.path("in/deep")).unwrap();
    place.write("in/deep/long", pattern(3 << 20, 1));
    place.says("put disk in");
    let before = place.bytes("disk");
    assert!(place.says("ls disk in/deep").contains("long") && place.says("check disk").ends_with("clean\n"));
    place.says("get disk in out");
    assert!(place.bytes("out/deep/long") == pattern(3 << 20, 1) && place.bytes("disk") == before);
}

#[test]
fn a_disk_gets_back_the_room_of_a_replaced_file_and_more_when_it_grows() {
    let place = place_with_disk();
    for seed in 1..5 {
        place.write("large", pattern(22 << 20, seed));
        place.says("put disk large --force");
    }
    place.write("larger", pattern(30 << 20, 5));
    place.refuses("put disk larger", "space");
    place.refuses("grow disk 32M", "from 64M");
    place.says("grow disk 100M");
    place.says("put disk larger");
    place.says("get disk /home out");
    assert!(
        place.bytes("out/large") == place.bytes("large")
            && place.bytes("out/larger") == place.bytes("larger")
    );
    assert!(place.says("check disk").ends_with("clean\n"));
}

#[test]
fn a_damaged_page_of_a_disk_is_reported_and_the_other_files_come_out() {
    let place = place_with_disk();
    for (name, seed) in [("harmed", 1), ("spared", 2)] {
        place.write(name, pattern(40_000, seed));
        place.says(&format!("put disk {name}"));
    }
    let (mut bytes, page) = (place.bytes("disk"), &pattern(40_000, 1)[3 * 4096..][..4096]);
    let block = bytes.chunks(4096).position(|block| block == page).unwrap();
    bytes[block * 4096 + 7] ^= 1;
    place.write("disk", &bytes);
    place.refuses("check disk", "has the wrong checksum");
    place.refuses("get disk harmed copy", "damaged");
    place.refuses("put disk spared other", "damaged");
    place.refuses("grow disk 100M", "damaged");
    place.refuses("get disk /home out", "damaged");
    assert!(place.bytes("out/spared") == place.bytes("spared") && place.bytes("disk") == bytes);
    assert!(!place.path("copy").exists() && !place.path("out/harmed").exists());
}

#[test]
fn a_newer_truncated_or_damaged_disk_is_refused_and_unchanged() {
    let place = place_with_disk();
    let good = place.bytes("disk");
    let flipped = |address: usize| [&good[..address], &[good[address] ^ 2], &good[address + 1..]].concat();
    let superblock = 4096 * good.chunks(4096).rposition(|block| block.starts_with(b"LICORICE")).unwrap();
    let mut without_superblock = good.clone();
    without_superblock[512 * 4096..superblock + 4096].chunks_mut(4096).for_each(|block| {
        block[100] ^= u8::from(block.starts_with(b"LICORICE"));
    });
    let cases = [
        ("newer", flipped(8)),
        ("damaged", flipped(16)),
        ("damaged", without_superblock),
        ("truncated", good[..1 << 20].into()),
    ];
    for (reason, bytes) in cases {
        place.write("disk", &bytes);
        for words in ["check disk", "put disk image", "grow disk 100M"] {
            place.refuses(words, reason);
        }
        assert!(place.bytes("disk") == bytes, "{reason}");
    }
}
