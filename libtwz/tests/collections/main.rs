//! The collections, on the hosted back end.

mod basics;
mod models;
#[allow(dead_code)]
#[path = "../hosted/support.rs"]
mod processes;
mod steps;
mod waiting;

use libtwz::{BaseType, Object};

/// A volatile object in the test process's own directory.
fn create<T: BaseType>(base: T) -> Object<T> {
    libtwz::backend::private();
    Object::create(base).unwrap()
}

/// How many allocations an object has, after checking its heap.
fn allocated<T>(object: &Object<T>) -> u64 {
    object.check().unwrap().allocations
}

/// How many seeds to try: `usual`, or far more in a long run.
fn rounds(usual: u64) -> u64 {
    if std::env::var_os("LICORICE_LONG").is_some() { usual * 30 } else { usual }
}

/// Declares a base type with these fields, and creates an object of it.
macro_rules! object {
    ($($field:ident: $kind:ty),* $(,)?) => {{
        #[derive(Default, libtwz::Invariant, libtwz::BaseType)]
        #[repr(C)]
        struct Root {
            $($field: $kind),*
        }
        $crate::create(Root::default())
    }};
}
use object;
