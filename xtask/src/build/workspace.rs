//! The workspace's packages, and how each one says that it is built and installed.
//!
//! ```toml
//! [package.metadata.licorice]
//! target = "guest"   # or "bare"; without this table a package is built for the host
//! install = "bin"    # or "sbin", "boot", "tests": the initrd's folder for its binaries
//! ```

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::host::{self, process};

/// The folder for packages that are built and installed only for testing.
const TESTS: &str = "tests";
const FOLDERS: [&str; 4] = ["bin", "sbin", "boot", TESTS];

/// What a package runs on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Host,
    /// The CPU or the kernel, without `std`.
    Bare,
    /// twix, with `std` on the patched musl. Such a program runs on Linux too.
    Guest,
}

impl Target {
    pub const ALL: [Self; 3] = [Self::Host, Self::Bare, Self::Guest];

    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Bare => "bare",
            Self::Guest => "guest",
        }
    }

    pub fn triple(self) -> &'static str {
        match self {
            Self::Host => "host-tuple",
            Self::Bare => "x86_64-unknown-none",
            Self::Guest => "x86_64-unknown-linux-musl",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Package {
    pub name: String,
    pub target: Target,
    /// The initrd's folder for the binaries.
    pub install: Option<String>,
    pub binaries: Vec<String>,
}

impl Package {
    pub fn is_for_tests(&self) -> bool {
        self.install.as_deref() == Some(TESTS)
    }

    fn parse(package: &Value) -> Result<Self> {
        let name = package["name"].as_str().context("cargo lists a package without a name")?.to_owned();
        let table = &package["metadata"]["licorice"];
        let target = match table["target"].as_str() {
            None if table.is_null() => Target::Host,
            Some("bare") => Target::Bare,
            Some("guest") => Target::Guest,
            _ => bail!("package {name}: metadata.licorice.target must be \"bare\" or \"guest\""),
        };
        let install = table["install"].as_str().filter(|folder| FOLDERS.contains(folder)).map(String::from);
        ensure!(
            install.is_some() || table["install"].is_null(),
            "package {name}: metadata.licorice.install must be one of {FOLDERS:?}"
        );
        let targets = package["targets"].as_array().into_iter().flatten();
        let binaries = targets.filter(|target| target["kind"][0] == "bin");
        let binaries = binaries.filter_map(|binary| Some(binary["name"].as_str()?.to_owned())).collect();
        Ok(Self { name, target, install, binaries })
    }
}

pub struct Workspace {
    pub packages: Vec<Package>,
    /// cargo's `target` folder.
    pub target_folder: PathBuf,
}

impl Workspace {
    pub fn load() -> Result<Self> {
        let json = process::output(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
        let metadata: Value = serde_json::from_str(&json).context("cannot read cargo's metadata")?;
        let packages = metadata["packages"].as_array().into_iter().flatten();
        Ok(Self {
            packages: packages.map(Package::parse).collect::<Result<_>>()?,
            target_folder: metadata["target_directory"]
                .as_str()
                .context("cargo names no target folder")?
                .into(),
        })
    }

    /// Forgets every package but those in `names`. An empty list keeps them all.
    pub fn narrow(&mut self, names: &[String]) -> Result<()> {
        let known: Vec<_> = self.packages.iter().map(|package| package.name.as_str()).collect();
        if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
            bail!("there is no package {unknown}; the workspace has {}", known.join(", "));
        }
        self.packages.retain(|package| names.is_empty() || names.contains(&package.name));
        Ok(())
    }

    pub fn on(&self, target: Target) -> impl Iterator<Item = &Package> {
        self.packages.iter().filter(move |package| package.target == target)
    }

    /// cargo's arguments that select the packages for `target`.
    pub fn selection(&self, target: Target) -> Vec<String> {
        self.on(target).map(|package| format!("--package={}", package.name)).collect()
    }

    /// Where cargo leaves one of `package`'s binaries.
    pub fn binary(&self, package: &Package, binary: &str) -> PathBuf {
        self.target_folder.join(package.target.triple()).join("release").join(binary)
    }
}

/// The cargo that started xtask, at the top of the checkout.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(host::checkout());
    command
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(table: Value) -> Result<Package> {
        let targets = json!([{"kind": ["lib"], "name": "library"}, {"kind": ["bin"], "name": "program"}]);
        Package::parse(&json!({"name": "example", "metadata": {"licorice": table}, "targets": targets}))
    }

    #[test]
    fn metadata_picks_the_target_and_the_folder() {
        assert_eq!(parse(Value::Null).unwrap().target, Target::Host);
        let package = parse(json!({"target": "guest", "install": "tests"})).unwrap();
        assert_eq!(package.target, Target::Guest);
        assert_eq!(package.binaries, ["program"]);
        assert!(package.is_for_tests());
    }

    #[test]
    fn misspelt_metadata_is_refused() {
        assert!(parse(json!({"target": "gust"})).is_err());
        assert!(parse(json!({"install": "bin"})).is_err());
        assert!(parse(json!({"target": "guest", "install": "usr"})).is_err());
    }
}
