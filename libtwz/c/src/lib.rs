//! libtwz for C. `include/twz.h` declares and documents every function here.
//!
//! All of them trust C as far as C's own library does: a pointer that is not null leads to what its type says, and
//! an object is not closed while it is in use. Null pointers, and places that are in no object, are errors.

mod argument;
mod block;
mod failure;
mod name;
mod object;
mod pointer;
mod resume;
mod transaction;
