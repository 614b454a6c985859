//! A machine with fast and slow memory. QEMU only describes the difference, in its SLIT and HMAT.

use super::options::{MIB, parse_size_from};

const LEAST_SIZE: u64 = 16 * MIB;
/// In gigabytes a second.
const BANDWIDTHS: [u32; 2] = [20, 5];
/// Where the kernel keeps 20 bytes for each frame of addresses up to the end of borrowed persistent memory.
const FIRST_NVM_ADDRESS: u64 = 5 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizes {
    pub fast: u64,
    pub slow: u64,
    pub is_nvm: bool,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "the tiers")]
pub struct Tiers {
    /// Fast and slow memory in place of --mem, such as 128M,1G; nvm:1G makes the slow tier an NVDIMM of its own
    #[arg(long = "tiers", value_name = "FAST,SLOW", value_parser = parse_sizes, conflicts_with_all = ["mem", "numa"])]
    pub sizes: Option<Sizes>,
    /// The latencies that the firmware gives for them, in nanoseconds
    #[arg(long, value_name = "FAST,SLOW", default_value = "100,300", value_parser = parse_latencies, requires = "sizes")]
    pub latencies: [u32; 2],
}

fn parse_sizes(text: &str) -> Result<Sizes, String> {
    let (fast, slow) = text.split_once(',').ok_or("expected two sizes, such as 128M,1G")?;
    let (slow, is_nvm) = slow.trim().strip_prefix("nvm:").map_or((slow.trim(), false), |size| (size, true));
    Ok(Sizes {
        fast: parse_size_from(LEAST_SIZE, fast.trim())?,
        slow: parse_size_from(LEAST_SIZE, slow)?,
        is_nvm,
    })
}

fn parse_latencies(text: &str) -> Result<[u32; 2], &'static str> {
    let times = text
        .split_once(',')
        .and_then(|(fast, slow)| Some([fast.trim().parse().ok()?, slow.trim().parse().ok()?]));
    let times = times.filter(|times: &[u32; 2]| times.iter().all(|time| (1..=60_000).contains(time)));
    let times = times.ok_or("expected two times from 1 to 60000, such as 100,300")?;
    if times[1] > times[0] + times[0] / 4 {
        Ok(times)
    } else {
        Err("the slow tier must be over a quarter slower than the fast one")
    }
}

impl Sizes {
    /// The memory that the machine has when it starts.
    pub fn memory(self) -> u64 {
        self.fast + if self.is_nvm { 0 } else { self.slow }
    }

    /// What the kernel takes of that to keep track of the slow tier, beyond the usual.
    pub fn overhead(self) -> u64 {
        if self.is_nvm { (FIRST_NVM_ADDRESS + self.slow) / 200 } else { 0 }
    }
}

impl Tiers {
    /// QEMU's arguments for the two nodes. The first has the CPUs.
    pub fn arguments(&self, cpus: u32) -> Vec<String> {
        let Some(Sizes { fast, slow, is_nvm }) = self.sizes else { return Vec::new() };
        // With a timer as well as every device, SeaBIOS has no room for all the tables.
        let mut words = format!(
            "-machine hmat=on,hpet=off -object memory-backend-ram,id=fast,size={fast} -object memory-backend-ram,id=slow,size={slow} \
             -numa node,nodeid=0,memdev=fast,cpus=0-{} -numa node,nodeid=1,initiator=0{}",
            cpus - 1,
            if is_nvm { " -machine nvdimm=on -device nvdimm,memdev=slow,node=1" } else { ",memdev=slow" }
        );
        words += &format!(
            " -numa dist,src=0,dst=1,val={}",
            (10 * self.latencies[1] / self.latencies[0]).clamp(13, 254)
        );
        for (node, (latency, bandwidth)) in self.latencies.into_iter().zip(BANDWIDTHS).enumerate() {
            let figure =
                format!(" -numa hmat-lb,initiator=0,target={node},hierarchy=memory,data-type=access");
            words += &format!("{figure}-latency,latency={latency}{figure}-bandwidth,bandwidth={bandwidth}G");
        }
        words.split_whitespace().map(String::from).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_latencies_come_in_pairs() {
        assert_eq!(parse_sizes("64M, nvm:1g"), Ok(Sizes { fast: 64 * MIB, slow: 1 << 30, is_nvm: true }));
        assert!(
            ["64M", "64M,", "1M,1G", "nvm:64M,1G", "64M,1G,1G"].iter().all(|text| parse_sizes(text).is_err())
        );
        assert_eq!(parse_latencies("80,400"), Ok([80, 400]));
        assert!(["80", "0,5", "300,100", "100,110"].iter().all(|text| parse_latencies(text).is_err()));
    }
}
