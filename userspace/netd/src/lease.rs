//! Telling people and programs what DHCP has said.

use std::fs;
use std::io::{self, ErrorKind};

use licorice_net::Lease;

use crate::log;

const REPORT: &str = "/run/network";
const RESOLVER: &str = "/etc/resolv.conf";
/// A resolver's file that does not start with this is the user's own.
const MARK: &str = "# From DHCP.\n";

#[derive(Default)]
pub struct Keeper(Option<Lease>);

impl Keeper {
    pub fn has_lease(&self) -> bool {
        self.0.is_some()
    }

    /// Notes the stack's lease, and says whether that is another than before.
    pub fn news(&mut self, lease: Option<&Lease>) -> bool {
        let is_news = self.0.as_ref() != lease;
        is_news.then(|| self.0 = lease.cloned());
        is_news
    }

    pub fn publish(&self) {
        if let Err(error) = self.write() {
            log(format_args!("cannot write {REPORT} or {RESOLVER}: {error}"));
        }
    }

    fn write(&self) -> io::Result<()> {
        let Some(Lease { address, prefix, router, name_servers }) = &self.0 else {
            return fs::remove_file(REPORT);
        };
        let router = router.map_or("none".into(), |router| router.to_string());
        fs::create_dir_all("/run")?;
        fs::write(REPORT, format!("address: {address}/{prefix}\nrouter: {router}\n"))?;
        let is_ours = fs::read(RESOLVER)
            .map_or_else(|it| it.kind() == ErrorKind::NotFound, |it| it.starts_with(MARK.as_bytes()));
        if is_ours && !name_servers.is_empty() {
            let lines: String = name_servers.iter().map(|server| format!("nameserver {server}\n")).collect();
            fs::write(RESOLVER, MARK.to_owned() + &lines)?;
        }
        Ok(())
    }
}
