//! The collections library under the kernel. The runner's leak check is half of each test.

#[path = "../../../../collections/tests/structures/models.rs"]
mod models;

use libtwz::abi::{Error as Refusal, Medium, Protection};
use libtwz::object::Builder;
use libtwz::{Object, name};
use twz_collections::btree::{Leaves, Options};
use twz_collections::kv::Kv;
use twz_collections::{BTree, Error, IMap, IVec, Plain, Xor};

use crate::support::*;

tests![
    optimised_code_replaces_plain_values,
    the_linked_structures_agree_with_their_models,
    twzkv_and_shadowed_memory_agree_with_their_models,
    the_btree_agrees_with_its_model,
    the_mmu_alone_refuses_a_user_a_value_of_twzkv,
    the_btree_works_without_the_kernel,
    a_killed_process_leaves_its_btree_to_the_next,
];

fn persistent() -> Builder {
    Builder::new().persistent()
}

/// The host's tests are hardly optimised.
fn optimised_code_replaces_plain_values() {
    let (vector, map) = (models::Holder(IVec::<u64>::new()), models::Holder(IMap::<u8, u64>::new()));
    let (vector, map) = (Object::create(vector).unwrap(), Object::create(map).unwrap());
    vector.tx(|tx| vector.0.push(tx, 1).and_then(|_| vector.0.set(tx, 0, 2))).unwrap();
    map.tx(|tx| map.0.insert(tx, 0, 1).and_then(|_| map.0.insert(tx, 0, 2)).map(drop)).unwrap();
    assert_eq!([vector.0.get(0), map.0.get(0)], [Ok(Some(2)); 2]);
}

fn the_linked_structures_agree_with_their_models() {
    models::tree::<Xor>(persistent(), 1200);
    models::list::<Plain>(persistent(), 600);
    models::table::<Xor>(persistent(), 800);
}

fn twzkv_and_shadowed_memory_agree_with_their_models() {
    models::kv(persistent(), 700);
    models::shadow(persistent(), 350);
}

fn the_btree_agrees_with_its_model() {
    for leaves in [Leaves::Sorted, Leaves::Unsorted, Leaves::Log] {
        models::btree(Options::new().leaves(leaves).logs(2), persistent(), 900);
    }
}

fn the_mmu_alone_refuses_a_user_a_value_of_twzkv() {
    let kv = Builder::new().default_rights(Protection::READ).create(Kv::<u32, u64>::new()).unwrap();
    for (key, name, rights) in [(1, "open", Protection::READ), (2, "closed", Protection::empty())] {
        kv.tx(|tx| kv.insert(tx, kv.create_data(tx, name, rights)?, key, 100 * u64::from(key)).map(drop))
            .unwrap();
    }
    // A child would inherit the rights that the handle has.
    let (id, folder) = (kv.id(), Folder::new());
    kv.link(folder.join("kv")).unwrap();
    drop(kv);
    let read_as_user = |key: u32| {
        Child::fork(|| {
            become_user(1000);
            // SAFETY: it takes no pointer. Rust has a handler, for stack overflows.
            unsafe { libc::signal(libc::SIGSEGV, libc::SIG_DFL) };
            let kv = Object::<Kv<u32, u64>>::open(id, Protection::READ).unwrap();
            assert_eq!(kv.get(2), Err(Refusal::Denied.into()));
            // Both lookups succeed, and the kernel is asked nothing about the value's object.
            let (pointer, _) = (kv.pointer(key).unwrap().unwrap(), kv.pointer(3 - key).unwrap().unwrap());
            assert_eq!(pointer.read(), 100);
        })
    };
    read_as_user(1).succeeds();
    let status = read_as_user(2).wait();
    assert!(libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGSEGV, "{status:#x}");
    let kv = Object::<Kv<u32, u64>>::open(id, Protection::READ).unwrap();
    assert_eq!(kv.pointer(2).unwrap().unwrap().read(), 200);
}

fn the_btree_works_without_the_kernel() {
    let tree: BTree<u64, u64> = Options::new().create(persistent()).unwrap();
    let keys = if store_medium() == Medium::Paged { 40 } else { 3000 };
    let (calls, faults) = kernel_entries(|| {
        for key in 0..keys {
            tree.insert(&(key % 20), &key).unwrap();
            assert_eq!(
                (tree.get(&(key % 20)), tree.remove(&((key + 10) % 20)).is_ok()),
                (Ok(Some(key)), true)
            );
        }
    });
    assert!(entries_for(2 * keys, 6, 9).contains(&(calls + faults)), "{calls} calls and {faults} faults");
}

fn a_killed_process_leaves_its_btree_to_the_next() {
    let (path, ready) = (format!("/home/native-{}", std::process::id()), Raw::new());
    let writer = Child::fork(|| {
        let tree = BTree::<u64, u64>::open(&path).unwrap();
        for key in 0.. {
            tree.insert(&(key % 5000), &key).unwrap();
            ready.set(PAGE, key + 1);
        }
    });
    until(|| ready.get(PAGE) > 100);
    assert_eq!(BTree::<u64, u64>::open(&path).unwrap_err(), Error::InUse);
    writer.kill();
    writer.wait();
    let (tree, last) = (BTree::<u64, u64>::open(&path).unwrap(), ready.get(PAGE) - 1);
    assert_eq!((tree.get(&(last % 5000)), tree.iter().count()), (Ok(Some(last)), tree.len()));
    name::unlink(&path).unwrap();
}
