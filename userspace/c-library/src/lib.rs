//! Every C interface in one archive, because a program can have only one copy of Rust's library and of libtwz's state.

extern crate libtwz_c;
extern crate nibble_c;
extern crate spacejmp_c;
