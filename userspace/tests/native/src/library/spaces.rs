//! Many address spaces: segments, spaces, switching and locks.

use std::sync::Barrier;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use libtwz::abi::{Error as Refusal, OBJECT_SIZE, Protection};
use spacejmp::{ADDRESSES, Attachment, Entered, Error, MAX_SIZE, Segment, Space, Terms};

use crate::support::*;

tests![
    each_thread_has_its_own_space_at_one_address,
    a_switch_is_one_call_and_no_fault_whatever_is_mapped,
    the_heap_the_stack_and_files_work_inside,
    a_clone_starts_alike_and_goes_its_own_way,
    readers_share_a_lock_and_a_writer_has_it_alone,
    processes_that_switch_lose_no_update,
    a_dead_holder_releases_its_lock_and_a_dead_writer_is_reported,
    rights_hold_for_spaces_and_for_other_users,
    a_child_starts_in_its_primary_space_and_attaches_for_itself,
    what_does_not_fit_is_refused,
];

const BASE: u64 = ADDRESSES.start + 5 * OBJECT_SIZE;
const LOCKABLE: Terms = Terms { others: Protection::empty(), is_lockable: true };
const DENIED: Error = Error::Objects(libtwz::Error::Kernel(Refusal::Denied));

fn segment(folder: &Folder, name: &str, size: u64, terms: Terms) -> Segment {
    Segment::alloc(folder.join(&format!("{name}.data")), BASE, size, terms).unwrap()
}

fn space(folder: &Folder, name: &str, segment: &Segment, rights: Protection) -> Space {
    let space = Space::create(folder.join(name), Protection::READ).unwrap();
    space.add(segment, rights).map(|()| space).unwrap()
}

/// A space with one new segment, attached.
fn attached(folder: &Folder, name: &str, size: u64) -> Attachment {
    space(folder, name, &segment(folder, name, size, Terms::default()), Protection::READ_WRITE)
        .attach()
        .unwrap()
}

/// A space for reading and one for writing, with the same lockable segment.
fn doors(folder: &Folder) -> [Space; 2] {
    let shared = segment(folder, "shared", PAGE, LOCKABLE);
    [("reading", Protection::READ), ("writing", Protection::READ_WRITE)]
        .map(|(name, rights)| space(folder, name, &shared, rights))
}

fn enter(attachment: &Attachment) -> Entered {
    // SAFETY: the tests reach segments only by single loads and stores.
    unsafe { attachment.switch() }.unwrap()
}

fn inside<T>(attachment: &Attachment, work: impl FnOnce() -> T) -> T {
    enter(attachment);
    (work(), enter(&Attachment::primary())).0
}

/// What another thread gets from a switch that must not wait.
fn knock(attachment: &Attachment) -> Result<Entered, Error> {
    // SAFETY: the thread does not use the segment.
    let visit = || unsafe { attachment.try_switch() }.inspect(|_| _ = enter(&Attachment::primary()));
    thread::scope(|scope| scope.spawn(visit).join().unwrap())
}

fn each_thread_has_its_own_space_at_one_address() {
    let (folder, barrier) = (Folder::new(), Barrier::new(2));
    let spaces = ["a", "b", "c"].map(|name| attached(&folder, name, PAGE));
    thread::scope(|scope| {
        for (index, own) in (0..).zip(&spaces[..2]) {
            let (barrier, common) = (&barrier, &spaces[2]);
            scope.spawn(move || {
                for round in 0..300 {
                    inside(own, || {
                        assert_eq!(peek(BASE), round * (index + 1));
                        barrier.wait();
                        poke(BASE, (round + 1) * (index + 1));
                    });
                    inside(common, || poke(BASE + 8 * index, round));
                }
            });
        }
    });
    assert_eq!(
        spaces.each_ref().map(|space| inside(space, || [peek(BASE), peek(BASE + 8)])),
        [[300, 0], [600, 0], [299, 299]]
    );
    assert!(try_read(BASE).is_err());
}

fn a_switch_is_one_call_and_no_fault_whatever_is_mapped() {
    let folder = Folder::new();
    let (small, large) = (attached(&folder, "small", PAGE), attached(&folder, "large", 16 * OBJECT_SIZE));
    let (calls, faults) = kernel_entries(|| {
        enter(&large);
        (0..16).for_each(|slot| _ = poke(BASE + slot * OBJECT_SIZE, slot));
        inside(&small, || poke(BASE, 1));
    });
    assert_eq!((calls, faults), (3, 0));
    assert_eq!(inside(&large, || peek(BASE + 15 * OBJECT_SIZE)), 15);
}

fn the_heap_the_stack_and_files_work_inside() {
    let folder = Folder::new();
    let (numbers, object, child) = inside(&attached(&folder, "space", PAGE), || {
        poke(BASE, 0x0a69_6821);
        // SAFETY: the bytes are in the segment, which nothing else uses.
        let bytes =
            unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance::<u8>(BASE as usize), 4) };
        std::fs::write(folder.join("file"), bytes).unwrap();
        (vec![3_u8; 4 << 20], Raw::numbered(2), run_program("cat", &[&folder.join("file")]))
    });
    assert_eq!((numbers[3 << 20], object.pages(), child), (3, [1, 2], Ok("!hi\n".into())));
}

fn a_clone_starts_alike_and_goes_its_own_way() {
    let folder = Folder::new();
    let original = segment(&folder, "original", 2 * OBJECT_SIZE, Terms::default());
    let (first, far) = (space(&folder, "first", &original, Protection::READ_WRITE), BASE + OBJECT_SIZE);
    inside(&first.attach().unwrap(), || poke(far, 1));
    let (second, copy) = (first.duplicate().unwrap(), original.duplicate().unwrap());
    assert_eq!(inside(&second.attach().unwrap(), || peek(far)), 1);
    second.remove(&original).and_then(|()| second.add(&copy, Protection::READ_WRITE)).unwrap();
    second.link(folder.join("second")).unwrap();
    drop((second, copy));
    let second = Space::find(folder.join("second")).unwrap();
    inside(&second.attach().unwrap(), || poke(far, peek(far) + 1));
    assert_eq!([first, second].map(|space| inside(&space.attach().unwrap(), || peek(far))), [1, 2]);
}

fn readers_share_a_lock_and_a_writer_has_it_alone() {
    let folder = Folder::new();
    let [reading, writing] = doors(&folder).map(|space| space.attach().unwrap());
    let knocks = || [knock(&reading).err(), knock(&writing).err()];
    assert_eq!(inside(&reading, knocks), [None, Some(Error::Busy)]);
    assert_eq!(inside(&writing, knocks), [Some(Error::Busy); 2]);
    assert_eq!(knocks(), [None; 2]);
}

fn processes_that_switch_lose_no_update() {
    let folder = Folder::new();
    let doors = doors(&folder);
    let work = || {
        let [reading, writing] = doors.each_ref().map(|space| space.attach().unwrap());
        for _ in 0..300 {
            inside(&writing, || {
                let next = peek(BASE) + 1;
                poke(BASE, next);
                thread::yield_now();
                poke(BASE + 8, next);
            });
            inside(&reading, || assert_eq!(peek(BASE), (thread::yield_now(), peek(BASE + 8)).1));
        }
    };
    [(); 3].map(|()| Child::fork(work)).into_iter().for_each(Child::succeeds);
    assert_eq!(inside(&doors[0].attach().unwrap(), || peek(BASE)), 900);
}

fn a_dead_holder_releases_its_lock_and_a_dead_writer_is_reported() {
    let (folder, flag) = (Folder::new(), Raw::new());
    let doors = doors(&folder);
    let [reading, writing] = doors.each_ref().map(|space| space.attach().unwrap());
    for (door, writer_died) in doors.iter().zip([false, true]) {
        let holder = Child::fork(|| {
            inside(&door.attach().unwrap(), || {
                flag.set(0, 1);
                until(|| false);
            });
        });
        until(|| flag.word(0).swap(0, SeqCst) == 1);
        assert_eq!(knock(&writing), Err(Error::Busy));
        thread::scope(|scope| {
            scope.spawn(|| {
                assert_eq!((enter(&writing), enter(&Attachment::primary())).0.writer_died, writer_died)
            });
            holder.kill();
        });
        holder.wait();
        assert_eq!(knock(&reading).map(|it| it.writer_died), Ok(false));
    }
    thread::scope(|scope| scope.spawn(|| enter(&writing)).join().unwrap());
    assert!((enter(&reading), enter(&Attachment::primary())).0.writer_died);
}

fn rights_hold_for_spaces_and_for_other_users() {
    let folder = Folder::new();
    let shared = segment(&folder, "shared", PAGE, Terms { others: Protection::READ, ..LOCKABLE });
    let (reading, writing) = (
        space(&folder, "reading", &shared, Protection::READ),
        space(&folder, "writing", &shared, Protection::READ_WRITE),
    );
    inside(&writing.attach().unwrap(), || poke(BASE, 7));
    let writer = Child::fork(|| _ = inside(&reading.attach().unwrap(), || poke(BASE, 0)));
    assert_eq!(writer.wait() & 0x7f, libc::SIGSEGV);
    // A child would inherit their rights.
    drop((reading, writing));
    let as_user = |work: &dyn Fn()| Child::fork(|| (become_user(1000), work()).1).succeeds();
    let attach = |name| Space::find(folder.join(name)).and_then(|space| space.attach());
    as_user(&|| {
        assert_eq!(inside(&attach("reading").unwrap(), || peek(BASE)), 7);
        assert_eq!(attach("writing").err(), Some(DENIED));
        let found = Segment::find(folder.join("shared.data")).unwrap();
        assert_eq!(found.set_rights(Protection::READ_WRITE), Err(DENIED));
        assert!(Space::find(folder.join("reading")).unwrap().remove(&found).is_err());
    });
    shared.set_rights(Protection::empty()).unwrap();
    as_user(&|| assert_eq!(attach("reading").err(), Some(DENIED)));
}

fn a_child_starts_in_its_primary_space_and_attaches_for_itself() {
    let folder = Folder::new();
    let [_, door] = doors(&folder);
    let writing = door.attach().unwrap();
    inside(&writing, || {
        Child::fork(|| {
            assert!(try_read(BASE).is_err());
            assert_eq!(
                [knock(&writing), knock(&door.attach().unwrap())],
                [Err(Error::Forked), Err(Error::Busy)]
            );
            enter(&Attachment::primary());
        })
        .succeeds();
        assert_eq!(knock(&writing), Err(Error::Busy));
    });
}

fn what_does_not_fit_is_refused() {
    let folder = Folder::new();
    for (base, size) in [
        (BASE, 0),
        (BASE + 1, PAGE),
        (BASE, 1),
        (PAGE, PAGE),
        (BASE, MAX_SIZE + PAGE),
        (ADDRESSES.end - PAGE, 2 * PAGE),
        (!0xfff, PAGE),
    ] {
        assert_eq!(
            Segment::alloc(folder.join("bad"), base, size, Terms::default()).err(),
            Some(Error::BadRange)
        );
    }
    let (first, second) =
        (segment(&folder, "first", PAGE, Terms::default()), segment(&folder, "second", PAGE, LOCKABLE));
    let space = space(&folder, "space", &first, Protection::READ);
    assert_eq!(
        [space.add(&second, Protection::READ), space.remove(&second)],
        [Err(Error::Overlap), Err(Error::Absent)]
    );
    assert_eq!(space.attach().unwrap().add(&second, Protection::READ), Err(Error::Overlap));
    assert_eq!(Attachment::primary().add(&second, Protection::READ), Err(Error::Lockable));
    assert!(Segment::alloc(folder.join("space"), BASE, PAGE, Terms::default()).is_err());
    assert!(Segment::find(folder.join("space")).is_err() && Space::find(folder.join("first.data")).is_err());
    assert_eq!(
        space.segments().unwrap().iter().map(|it| (it.0.id(), it.1)).collect::<Vec<_>>(),
        [(first.id(), Protection::READ)]
    );
}
