//! Unpacks the initrd.
