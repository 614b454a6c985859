//! Follows the program's frame pointers.
//!
//! Code without them leaves anything in `rbp`, so a word counts as a return address only if a call comes before it.

use licorice_abi::{Protection, Registers};

use crate::memory::Space;
use crate::user;

/// More than the largest main stack can hold. It ends a chain that loops through a signal's frame.
const MAX_FRAMES: u32 = 1 << 24;
/// A function without a frame may still have saved this many registers.
const MAX_PUSHES: u64 = 6;
/// `mov rbp, rsp`, and how far into a function it is looked for.
const SETS_FRAME: [u8; 3] = [0x48, 0x89, 0xe5];
const PROLOGUE_REACH: u64 = 256;
/// `mov rax, 15` and `syscall`: where a signal's handler returns to.
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// Where `rbp` and `rip` are in the `ucontext` that follows a handler's return address.
const CONTEXT_RBP: u64 = 40 + 10 * 8;
const CONTEXT_RIP: u64 = 40 + 16 * 8;

#[derive(Clone, Copy, PartialEq)]
pub struct Frame {
    pub address: u64,
    /// A return address is just past its call, which may have been its function's last instruction.
    pub is_return: bool,
}

/// The frames, from the innermost out.
pub struct Frames {
    interrupted: Option<Frame>,
    /// The caller of an innermost function that has no frame, which the chain skips.
    skipped: Option<Frame>,
    pointer: u64,
    count: u32,
}

impl Frames {
    /// `function` is the start of the function that `registers` are in, if that is known.
    pub fn new(registers: &Registers, function: Option<u64>) -> Self {
        let has_frame = function.is_some_and(|start| {
            (start..registers.rip.min(start + PROLOGUE_REACH)).any(|at| user::read(at) == Ok(SETS_FRAME))
        });
        let depth = if has_frame {
            0
        } else if function.is_some() {
            1 + MAX_PUSHES
        } else {
            1
        };
        let skipped = (0..depth).find_map(|word| returning_to(read_word(registers.rsp, 8 * word)?));
        let interrupted = Some(Frame { address: registers.rip, is_return: false });
        Self { interrupted, skipped, pointer: registers.rbp, count: 0 }
    }

    fn follow(&mut self) -> Option<Frame> {
        let pointer = core::mem::take(&mut self.pointer);
        let (outer, address) = (read_word(pointer, 0)?, read_word(pointer, 8)?);
        if user::read(address) == Ok(SIGNAL_RETURN) {
            self.pointer = read_word(pointer, 16 + CONTEXT_RBP)?;
            return Some(Frame { address: read_word(pointer, 16 + CONTEXT_RIP)?, is_return: false });
        }
        self.pointer = if outer > pointer { outer } else { 0 };
        returning_to(address)
    }
}

impl Iterator for Frames {
    type Item = Frame;

    fn next(&mut self) -> Option<Frame> {
        self.count += 1;
        let first = self.interrupted.take().or_else(|| self.skipped.take());
        first.or_else(|| self.follow()).filter(|_| self.count <= MAX_FRAMES)
    }
}

fn read_word(base: u64, offset: u64) -> Option<u64> {
    user::read(base.checked_add(offset).filter(|_| base != 0)?).ok()
}

fn returning_to(address: u64) -> Option<Frame> {
    let start = address.checked_sub(7)?;
    Space::lock().regions().at(start).filter(|region| region.protection.contains(Protection::EXECUTE))?;
    let before: [u8; 7] = user::read(start).ok()?;
    // A direct call has five bytes. An indirect one is 0xff and a byte that selects operation 2, then up to five.
    let is_call =
        before[2] == 0xe8 || before.windows(2).any(|bytes| bytes[0] == 0xff && bytes[1] >> 3 & 7 == 2);
    is_call.then_some(Frame { address, is_return: true })
}
