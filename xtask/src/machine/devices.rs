//! The machine's PCI devices other than its disk: the IOMMU, the network card, and those that the user adds.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forward {
    pub host: u16,
    pub guest: u16,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Devices")]
#[group(id = "the devices")]
pub struct Devices {
    /// Give the guest a network card, and let this host reach its TCP port at 127.0.0.1 (repeatable)
    #[arg(long, value_name = "PORT|HOST:GUEST", value_parser = parse_forward)]
    pub forward: Vec<Forward>,
    /// Add a device, in the words of QEMU's -device (repeatable)
    #[arg(long, value_name = "SPEC")]
    pub device: Vec<String>,
    /// Put the devices behind Intel's IOMMU [default: on, if there are any]
    #[arg(long, value_name = "on|off")]
    pub iommu: Option<Switch>,
}

fn parse_forward(text: &str) -> Result<Forward, &'static str> {
    let (host, guest) = text.split_once(':').unwrap_or((text, text));
    let port = |text: &str| {
        text.parse().ok().filter(|&port| port != 0).ok_or("expected PORT or HOST:GUEST, from 1 to 65535")
    };
    Ok(Forward { host: port(host)?, guest: port(guest)? })
}

impl Devices {
    pub fn has_any(&self) -> bool {
        !self.forward.is_empty() || !self.device.is_empty() || self.iommu == Some(Switch::On)
    }

    pub fn has_iommu(&self, has_disk: bool) -> bool {
        self.iommu.map_or(has_disk || self.has_any(), |switch| switch == Switch::On)
    }

    /// Fails if the emulator would find a port of the host taken.
    pub fn check_ports(&self) -> Result<()> {
        for (index, Forward { host, .. }) in self.forward.iter().enumerate() {
            ensure!(
                self.forward[..index].iter().all(|other| other.host != *host),
                "--forward has port {host} twice"
            );
            TcpListener::bind((Ipv4Addr::LOCALHOST, *host)).with_context(|| {
                format!("--forward cannot listen at 127.0.0.1:{host}; try --forward OTHER:{host}")
            })?;
        }
        Ok(())
    }

    /// QEMU's arguments. They must follow the IOMMU's and the disk's.
    pub fn arguments(&self, has_iommu: bool) -> Vec<String> {
        let mut arguments = Vec::new();
        if !self.forward.is_empty() {
            let rule = |Forward { host, guest }: &Forward| format!(",hostfwd=tcp:127.0.0.1:{host}-:{guest}");
            let rules: String = self.forward.iter().map(rule).collect();
            // With `restrict` the guest reaches neither the host nor anything beyond it.
            arguments.extend(["-netdev".into(), format!("user,id=net,restrict=on,ipv6=off{rules}")]);
            let platform = if has_iommu { "on" } else { "off" };
            let card =
                format!("virtio-net-pci,netdev=net,disable-legacy=on,iommu_platform={platform},romfile=");
            arguments.extend(["-device".into(), card]);
        }
        arguments.extend(self.device.iter().flat_map(|spec| ["-device".into(), spec.clone()]));
        arguments
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forward_is_one_port_or_two() {
        assert_eq!(parse_forward("80"), Ok(Forward { host: 80, guest: 80 }));
        assert_eq!(parse_forward("8080:80"), Ok(Forward { host: 8080, guest: 80 }));
        for text in ["", "0", "65536", "80:", "http", "0.0.0.0:80:80", "80,hostfwd=x"] {
            assert!(parse_forward(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_port_is_exposed_on_loopback_only_and_the_guest_reaches_nothing() {
        let devices = Devices { forward: vec![Forward { host: 8080, guest: 80 }], ..Devices::default() };
        assert_eq!(
            devices.arguments(true)[1],
            "user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:8080-:80"
        );
    }

    #[test]
    fn a_port_that_is_taken_is_refused() {
        let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let forward = vec![Forward { host: taken.local_addr().unwrap().port(), guest: 80 }];
        assert!(Devices { forward, ..Devices::default() }.check_ports().is_err());
    }
}
