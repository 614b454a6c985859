//! Making nodes, and giving names to what exists. A new node is persistent if its directory is.
//!
//! Only its creator's hold keeps a node until it has a name, so nothing is left of one whose creation is interrupted.

use licorice_abi::ObjectId;
use linux_raw_sys::general::S_IFLNK;

use super::commit::{Change, Parties};
use super::{Place, Tree};
use crate::directory::{self, Directory};
use crate::entries::{Edit, Entry};
use crate::node::{Attributes, Author, BODY_OFFSET, Kind, Node, Status};
use crate::{Errno, Result, symlink};

impl Tree {
    /// Makes an empty regular file, a FIFO or a device at `place`.
    pub fn make_node(&self, place: &Place, attributes: &Attributes, author: Author) -> Result<Node> {
        self.make(place, attributes, BODY_OFFSET, author, |_| {})
    }

    pub fn make_directory(&self, place: &Place, attributes: &Attributes, author: Author) -> Result<ObjectId> {
        let fill = |node: &Node| Directory::fill(node, place.directory);
        self.make(place, attributes, directory::BODY_END, author, fill).map(|node| node.id())
    }

    /// `owner` is a user and a group.
    pub fn make_symlink(&self, place: &Place, target: &[u8], owner: [u32; 2], author: Author) -> Result<()> {
        symlink::check_target(target)?;
        let attributes = Attributes { mode: S_IFLNK | 0o777, uid: owner[0], gid: owner[1], device: 0 };
        let length = BODY_OFFSET + target.len() as u64;
        self.make(place, &attributes, length, author, |node| symlink::fill(node, target)).map(drop)
    }

    /// Makes a node, has `fill` write within its first `length` bytes, and names it.
    fn make(
        &self,
        place: &Place,
        attributes: &Attributes,
        length: u64,
        author: Author,
        fill: impl FnOnce(&Node),
    ) -> Result<Node> {
        place.check_free(attributes.kind())?;
        let directory = self.directory(place.directory)?;
        let node = directory.node().create_alike(attributes, length, author.now)?;
        fill(&node);
        node.persist_range(0..length)?;
        self.add(&directory, place, Entry { id: node.id(), kind: attributes.kind() }, author).map(|()| node)
    }

    /// Gives the object `id`, which may or may not be a node, the free name at `place`.
    pub fn link(&self, place: &Place, id: ObjectId, author: Author) -> Result<()> {
        let status = Status::of(id)?;
        place.check_free(status.kind)?;
        let directory = self.directory(place.directory)?;
        match status.kind {
            _ if directory.is_removed() => Err(Errno::NOENT),
            // Nothing is lost if a persistent object outlives a name. Only a node belongs to one file system.
            Kind::Native if status.is_persistent => Ok(()),
            _ if status.is_persistent != directory.node().is_persistent() => Err(Errno::XDEV),
            Kind::Native => Ok(()),
            Kind::Directory => Err(Errno::PERM),
            // A node that has lost its last name never gets another.
            _ if status.links == 0 => Err(Errno::NOENT),
            _ => Ok(()),
        }?;
        self.add(&directory, place, Entry { id, kind: status.kind }, author)
    }

    /// Gives the store's root the free name at `place`, in a volatile directory.
    pub fn attach_home(&self, place: &Place, author: Author) -> Result<()> {
        let entry = Entry { id: self.home, kind: Kind::Directory };
        self.add(&*self.directory(place.directory)?, place, entry, author)
    }

    fn add(&self, directory: &Directory, place: &Place, entry: Entry, author: Author) -> Result<()> {
        let parties = Parties::only(directory);
        self.with_locks(parties, author.token, || {
            let (edit, displaced) = directory.editor().plan_put(&place.name)?;
            match displaced {
                _ if directory.is_removed() => Err(Errno::NOENT),
                Some(_) => Err(Errno::EXIST),
                None => {
                    let arriving = Some((&place.name, entry));
                    parties.perform(&Change { edit, arriving, displaced, removal: Edit::default() }, author)
                }
            }
        })
    }
}
