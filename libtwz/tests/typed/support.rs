//! The types and the tools that the tests share.

use std::sync::atomic::AtomicU64;

use libtwz::abi::OBJECT_SIZE;
use libtwz::backend::private;
use libtwz::object::{BASE_OFFSET, Builder};
use libtwz::{BaseType, Cell, Error, IPtr, Invariant, Object, Result, Tx};

#[derive(Debug, Default, Invariant, BaseType)]
#[repr(C)]
pub struct Node {
    pub value: Cell<u64>,
    pub next: IPtr<Node>,
}

impl Node {
    pub fn new(value: u64) -> Self {
        Self { value: value.into(), next: IPtr::null() }
    }

    /// Allocates a node right after this one.
    pub fn push(&self, tx: &Tx, value: u64) -> Result<()> {
        let node = tx.alloc(self, Self::new(value))?;
        node.next.store(tx, self.next.load()?)?;
        self.next.store(tx, node)
    }

    /// Frees the node after this one.
    pub fn pop(&self, tx: &Tx) -> Result<()> {
        let Some(node) = self.next.load()? else { return Ok(()) };
        self.next.store(tx, node.next.load()?)?;
        tx.free(node)
    }

    /// The values from this node on.
    pub fn values(&self) -> Vec<u64> {
        std::iter::successors(Some(self), |node| node.next.load().unwrap())
            .map(|node| node.value.get())
            .collect()
    }
}

#[derive(Invariant, BaseType)]
#[repr(C)]
pub struct Table(pub [Cell<u64>; 20_000]);

/// A persistent object of zeros.
pub fn stored<T: BaseType>() -> Object<T> {
    private();
    Builder::new().persistent().create_zeroed().unwrap()
}

pub fn node(value: u64) -> Object<Node> {
    private();
    Builder::new().persistent().create(Node::new(value)).unwrap()
}

/// A second handle, at other addresses.
pub fn again<T: BaseType>(object: &Object<T>) -> Object<T> {
    Object::open(object.id(), libtwz::abi::Protection::READ_WRITE).unwrap()
}

pub const ABORT: Result<()> = Err(Error::Aborted);

/// A word of an object, to be changed behind the library's back.
pub fn word<T>(object: &Object<T>, offset: u64) -> &AtomicU64 {
    assert!((BASE_OFFSET..OBJECT_SIZE).contains(&offset) && offset.is_multiple_of(8));
    // SAFETY: the place is aligned and in the object, which the handle keeps mapped.
    unsafe { &*object.as_ptr().byte_add((offset - BASE_OFFSET) as usize).cast() }
}

/// Where `place` is in its object.
pub fn offset_of<T>(place: &T) -> u64 {
    std::ptr::from_ref(place).addr() as u64 % OBJECT_SIZE
}

/// `short` rounds, or many times as many in the long mode.
pub fn rounds(short: u64) -> u64 {
    if std::env::var_os("LICORICE_LONG").is_some() { 50 * short } else { short }
}

pub fn volatile(value: u64) -> Object<Node> {
    private();
    Object::create(Node::new(value)).unwrap()
}
