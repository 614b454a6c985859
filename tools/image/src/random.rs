//! Where IDs and tokens come from.

use std::fs::File;
use std::io::{self, Read};

use licorice_abi::ObjectId;

pub enum Random {
    System(File),
    /// A simulated machine does the same each time.
    Seeded(fastrand::Rng),
}

impl Random {
    pub fn system() -> io::Result<Self> {
        File::open("/dev/urandom").map(Self::System)
    }

    pub fn word(&mut self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        match self {
            Self::System(file) => file.read_exact(&mut bytes)?,
            Self::Seeded(random) => random.fill(&mut bytes),
        }
        Ok(u64::from_le_bytes(bytes))
    }

    pub fn id(&mut self) -> io::Result<ObjectId> {
        Ok(ObjectId { low: self.word()?, high: self.word()? })
    }
}
