//! Files.

pub struct Files;
