//! The guest's side of xtask's `resume` tests: `main` makes a view, and two resumed runs check and finish it.

use std::io::ErrorKind;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use libtwz::abi::{Error as Refusal, ObjectId};
use libtwz::object::{BASE_OFFSET, Builder};
use libtwz::resume::PersistentView;
use libtwz::{BaseType, Cell, Error, Invariant, Object, sys};

#[derive(Default, Invariant, BaseType)]
#[repr(C)]
struct Note {
    runs: Cell<u64>,
    address: Cell<u64>,
    removed: Cell<ObjectId>,
}

libtwz::resume_entry!(resumed);

fn note() -> Object<Note> {
    Builder::new().persistent().create(Note::default()).unwrap()
}

fn main() {
    let refusal = |name, ids: &[ObjectId]| PersistentView::create(name, ids).err().map(|error| error.kind());
    for name in ["", ".hidden", "a/b"] {
        assert_eq!(refusal(name, &[]), Some(ErrorKind::InvalidInput));
    }
    assert_eq!(refusal("test", &[ObjectId { low: 5, high: 5 }]), Some(ErrorKind::NotFound));

    let (kept, removed, volatile) = (note(), note(), Object::create(Note::default()).unwrap());
    let mut view = PersistentView::create("test", &[kept.id(), removed.id()]).unwrap();
    assert_eq!(refusal("test", &[]), Some(ErrorKind::AlreadyExists));
    assert_eq!(view.add(volatile.id()).unwrap(), 2);
    view.remove(1).unwrap();
    let address = view.address(0).unwrap().addr() as u64;
    kept.tx(|tx| kept.address.set(tx, address).and_then(|()| kept.removed.set(tx, removed.id()))).unwrap();
    println!("main");
}

fn resumed(view: PersistentView) {
    let note = view.object::<Note>(0).unwrap();
    let runs = note.tx(|tx| note.runs.update(tx, |runs| runs + 1)).unwrap();
    let base = std::ptr::with_exposed_provenance::<AtomicU64>((note.address.get() + BASE_OFFSET) as usize);
    // SAFETY: the view maps the note at the address of the first run, and `runs` comes first in it.
    assert_eq!(unsafe { (*base).load(SeqCst) }, runs);
    assert_eq!(view.objects().iter().map(|(index, _)| *index).collect::<Vec<_>>(), [0, 2]);
    assert_eq!(sys::object_stat(note.removed.get()).err(), Some(Refusal::NoSuchObject));
    assert_eq!(view.object::<Note>(2).err(), Some(Error::Kernel(Refusal::NoSuchObject)));
    assert_eq!(std::env::var_os(libtwz::resume::VARIABLE), None);
    if runs == 2 {
        drop(note);
        view.finish().unwrap();
    }
    println!("resumed {runs}");
}
