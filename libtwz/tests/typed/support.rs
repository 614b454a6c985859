//! The types and the tools that the tests share.

use libtwz::backend::private;
use libtwz::object::Builder;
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
