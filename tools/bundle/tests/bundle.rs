//! Export and import, within one directory of objects: the originals end before their copies are made.

use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use libtwz::abi::{self, CreateSpec, Hold, OBJECT_SIZE, ObjectFlags, ObjectId, Protection, Settings};
use libtwz::backend::private;
use libtwz::mapping::Mapping;
use libtwz::object::{Builder, Target};
use libtwz::{BaseType, Cell, IPtr, Invariant, Object, name, sys};
use licorice_bundle::{Error, Result, Summary, export, export_to_file, import, import_as};

#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct Node {
    value: Cell<u64>,
    links: [IPtr<Node>; 3],
}

fn node(value: u64) -> Object<Node> {
    private();
    Builder::new().persistent().create(Node { value: Cell::new(value), ..Node::default() }).unwrap()
}

fn point(from: &Object<Node>, link: usize, to: &Object<Node>) {
    from.tx(|tx| from.links[link].store(tx, to)).unwrap();
}

fn raw(settings: Settings) -> Mapping {
    private();
    let hold = Hold::keeping(Protection::READ_WRITE);
    Mapping::create(&CreateSpec { flags: ObjectFlags::DELETED, settings, hold, ..CreateSpec::default() }, &[])
        .unwrap()
}

fn exists(id: ObjectId) -> bool {
    sys::object_stat(id).is_ok()
}

fn bundle(root: ObjectId) -> (Vec<u8>, Summary) {
    let mut bytes = Vec::new();
    export(root, &mut bytes).map(|summary| (bytes, summary)).unwrap()
}

fn path(id: ObjectId) -> String {
    format!("{}/{id}", private().display())
}

/// An import that nothing keeps.
fn try_import(bytes: &[u8]) -> Result<Summary> {
    import(bytes, true, |_| Ok(()))
}

#[test]
fn pointers_work_in_the_copy_and_its_name_keeps_all_of_it() {
    let nodes = [1, 2, 3].map(node);
    let ids = nodes.each_ref().map(Object::id);
    (0..3).for_each(|index| point(&nodes[index], 0, &nodes[(index + 1) % 3]));
    point(&nodes[0], 1, &node(4));
    nodes[0].tx(|tx| nodes[0].links[2].bind(tx, Target::path("/no/such/name"))).unwrap();
    let (bytes, summary) = bundle(ids[0]);
    assert_eq!((summary.objects, summary.pages, summary.named_entries), (3, 6, 1));
    drop(nodes);
    assert_eq!(ids.map(exists), [false; 3]);

    assert_eq!(import_as(&bytes[..], path(ids[0]).as_bytes()).unwrap().root, ids[0]);
    let root = Object::<Node>::open_path(path(ids[0]), Protection::READ_WRITE).unwrap();
    let ring = std::iter::successors(Some(root.base()), |node| node.links[0].load().unwrap());
    assert_eq!(ring.map(|node| node.value.get()).take(4).collect::<Vec<_>>(), [1, 2, 3, 1]);
    assert!(root.is_persistent() && root.links[1].load().is_err() && root.check().is_ok());
    drop(root);
    name::unlink(path(ids[0])).unwrap();
    assert_eq!(ids.map(exists), [false; 3]);
}

#[test]
fn ties_settings_and_the_bytes_of_a_raw_object_travel() {
    let settings =
        Settings { default_rights: Protection::READ, attributes: [1, 2, 3, 4], ..Settings::default() };
    let (root, middle, leaf) = (node(1), node(2), raw(settings));
    let ids = [root.id(), middle.id(), leaf.id()];
    [(1, 0), (2, 1), (2, 1)]
        .into_iter()
        .for_each(|(id, anchor)| sys::object_tie(ids[id], ids[anchor]).unwrap());
    let places = [0, 40_000, OBJECT_SIZE - 8];
    places.into_iter().for_each(|place| leaf.at::<AtomicU64>(place).store(place + 1, Relaxed));
    let (bytes, _) = bundle(ids[0]);
    drop((root, middle, leaf));

    import_as(&bytes[..], path(ids[0]).as_bytes()).unwrap();
    assert_eq!(ids.map(|id| sys::object_stat(id).unwrap().ties), [1, 1, 2]);
    assert_eq!(sys::object_stat(ids[2]).unwrap().settings, settings);
    let leaf = Mapping::new(ids[2], Protection::READ).unwrap();
    assert_eq!(places.map(|place| leaf.at::<AtomicU64>(place).load(Relaxed)), places.map(|place| place + 1));
    assert_eq!(bundle(ids[0]).1.pages, 7);
}

#[test]
fn an_object_that_was_kept_from_outside_stays_when_its_inner_tie_goes() {
    let (root, outside, part) = (node(1), node(2), node(3));
    let ids = [root.id(), part.id()];
    part.tie(root.id()).and(part.tie(outside.id())).unwrap();
    let (bytes, _) = bundle(ids[0]);
    drop((root, outside, part));
    import_as(&bytes[..], path(ids[0]).as_bytes()).unwrap();
    sys::object_untie(ids[1], ids[0]).unwrap();
    assert!(exists(ids[1]));
}

#[test]
fn a_cycle_of_ties_is_closed_only_once_the_import_has_a_name() {
    let nodes = [1, 2, 3].map(node);
    let ids = nodes.each_ref().map(Object::id);
    let ties = [(1, 0), (2, 1), (0, 2), (1, 2), (1, 1)];
    ties.into_iter().for_each(|(id, anchor)| sys::object_tie(ids[id], ids[anchor]).unwrap());
    let (bytes, _) = bundle(ids[0]);
    ties.into_iter().for_each(|(id, anchor)| sys::object_untie(ids[id], ids[anchor]).unwrap());
    drop(nodes);

    assert!(matches!(import(&bytes[..], true, |_| Err(io::Error::other("no"))), Err(Error::Name(_))));
    assert_eq!(ids.map(exists), [false; 3]);
    import_as(&bytes[..], path(ids[0]).as_bytes()).unwrap();
    assert_eq!(ids.map(|id| sys::object_stat(id).unwrap().ties), [2, 3, 1]);
}

#[test]
fn an_id_that_exists_refuses_the_whole_bundle() {
    let (root, part) = (node(1), node(2));
    point(&root, 0, &part);
    let (id, (bytes, _)) = (root.id(), bundle(root.id()));
    drop(root);
    part.tx(|tx| part.value.set(tx, 5)).unwrap();
    assert!(matches!(import_as(&bytes[..], path(id).as_bytes()), Err(Error::Exists(it)) if it == part.id()));
    assert!(!exists(id) && name::lookup(path(id)).is_err() && part.value.get() == 5);
}

/// A bundle of two objects with a tie and one page, and their IDs.
fn small_bundle() -> (Vec<u8>, [ObjectId; 2]) {
    let objects = [(); 2].map(|()| raw(Settings::default()));
    let ids = objects.each_ref().map(Mapping::id);
    sys::object_tie(ids[1], ids[0]).unwrap();
    objects[1].at::<AtomicU64>(0).store(1, Relaxed);
    (bundle(ids[0]).0, ids)
}

#[test]
fn a_bundle_that_is_cut_or_damaged_anywhere_leaves_nothing() {
    let (bytes, ids) = small_bundle();
    for place in (0..300).chain(bytes.len() - 20..bytes.len()) {
        let mut damaged = bytes.clone();
        damaged[place] ^= 2;
        let outcomes = [try_import(&bytes[..place]), try_import(&damaged)].map(Result::unwrap_err);
        match (place, outcomes) {
            (..16, [Error::NotABundle, Error::NotABundle])
            | (16..20, [Error::Truncated, Error::UnknownFormat(_)]) => {}
            (20.., [Error::Truncated, Error::Damaged(_) | Error::Truncated]) => {}
            other => panic!("{other:?}"),
        }
        assert_eq!(ids.map(exists), [false; 2]);
    }
    assert_eq!(try_import(&bytes).unwrap().objects, 2);
}

#[test]
fn nonsense_with_right_checksums_is_refused() {
    let (bytes, ids) = small_bundle();
    // The header, two objects, the tie, the page and the end, without their checksums.
    let (header, mut rest) = bytes.split_at(20);
    let records =
        [68, 68, 44, 4124, 4].map(|length| rest.split_off(..length + 4).unwrap()[..length].to_vec());
    let import_changed = |record: usize, offset: usize, new: &[u8]| {
        let (mut records, mut stream, mut summed) = (records.clone(), header.to_vec(), header.to_vec());
        records[record][offset..offset + new.len()].copy_from_slice(new);
        for record in records {
            summed.extend(&record);
            stream.extend(record.into_iter().chain(crc32fast::hash(&summed).to_le_bytes()));
        }
        try_import(&stream)
    };
    assert!(import_changed(0, 0, &[]).is_ok());
    let changes: [(usize, usize, &[u8]); 10] = [
        (0, 4, &[0; 16]),
        (1, 4, &records[0][4..20]),
        (1, 20, &[ObjectFlags::HIDDEN.bits() as u8]),
        (1, 20, &[ObjectFlags::NULL_PAGE.bits() as u8]),
        (0, 36, &0o104_755u32.to_le_bytes()),
        (2, 20, &[9; 16]),
        (2, 36, &[0xff; 8]),
        (3, 4, &[9; 16]),
        (3, 20, &[8]),
        (3, 20, &OBJECT_SIZE.to_le_bytes()),
    ];
    for (record, offset, new) in changes {
        assert!(matches!(import_changed(record, offset, new), Err(Error::Damaged(_))), "{record}, {offset}");
        assert_eq!(ids.map(exists), [false; 2]);
    }
}

#[test]
fn a_change_during_an_export_spoils_it() {
    struct Meddler<'a>(&'a Object<Node>, Vec<u8>);
    impl Write for Meddler<'_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.tx(|tx| self.0.value.set(tx, 9)).unwrap();
            self.1.write(bytes)
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let root = node(1);
    let mut stream = Meddler(&root, Vec::new());
    assert!(matches!(export(root.id(), &mut stream), Err(Error::Changed(id)) if id == root.id()));
    let bytes = stream.1;
    drop(root);
    assert!(matches!(try_import(&bytes), Err(Error::Truncated)));
}

#[test]
fn an_export_replaces_only_a_bundle_and_only_if_it_succeeds() {
    let (root, file) = (node(1), raw(Settings { attributes: [0o100_644, 0, 0, 0], ..Settings::default() }));
    let folder = std::path::PathBuf::from(path(root.id()));
    let [old, other] = ["old", "other"].map(|name| folder.join(name));
    std::fs::create_dir(&folder).and(std::fs::write(&other, "precious")).unwrap();
    assert!(matches!(export_to_file(root.id(), &other), Err(Error::Io(_))));
    (0..2).for_each(|_| assert!(export_to_file(root.id(), &old).is_ok()));
    assert!(matches!(export_to_file(file.id(), &old), Err(Error::NotPortable(_))));
    let missing = export_to_file(ObjectId { low: 5, high: 5 }, &old).unwrap_err();
    assert!(missing.to_string().ends_with(&abi::Error::NoSuchObject.to_string()));
    assert_eq!([old, other].map(|it| std::fs::read(it).unwrap()), [bundle(root.id()).0, b"precious".into()]);
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), 2);
}

/// After a reboot, a process gets the ID of the one whose export was cut.
#[test]
fn the_draft_of_an_export_that_was_cut_stops_no_later_one() {
    let root = node(1);
    let folder = std::path::PathBuf::from(path(root.id()));
    let draft = folder.join(format!(".bundle-{}.part", std::process::id()));
    std::fs::create_dir(&folder).and(std::fs::write(&draft, "old")).unwrap();
    export_to_file(root.id(), &folder.join("new")).unwrap();
    assert_eq!(std::fs::read(draft).unwrap(), b"old");
}

#[test]
fn a_failure_after_the_naming_says_that_the_objects_are_there() {
    let (root, keeper) = (node(1), node(2));
    let id = root.id();
    node(3).tie(id).unwrap();
    sys::object_tie(id, id).unwrap();
    let (bytes, _) = bundle(id);
    sys::object_untie(id, id).unwrap();
    drop(root);
    // No tie can be made to a hidden object, unless it is held, as the last of the bundle is.
    let name = |id| sys::object_tie(id, keeper.id()).and(sys::object_delete(id, ObjectFlags::HIDDEN));
    let error = import(&bytes[..], true, |id| name(id).map_err(io::Error::other)).unwrap_err();
    assert!(error.to_string().starts_with("the objects have their name"), "{error}");
}

/// The file was written from the manual, and must import in every later release.
#[test]
fn format_1_imports() {
    let [root, part] = [1, 2].map(|low| ObjectId { low, high: 9 });
    import_as(&include_bytes!("format-1.bundle")[..], path(root).as_bytes()).unwrap();
    assert!(sys::object_stat(root).unwrap().flags.contains(ObjectFlags::NULL_PAGE));
    let (info, bytes) = (sys::object_stat(part).unwrap(), Mapping::new(part, Protection::READ).unwrap());
    assert_eq!((info.ties, info.settings.attributes), (3, [1, 2, 3, 4]));
    assert_eq!(&bytes.at::<AtomicU64>(8192).load(Relaxed).to_le_bytes(), b"licorice");
}
