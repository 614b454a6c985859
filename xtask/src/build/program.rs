//! Builds a cargo package of the user's for the guest, wherever it is.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Toolchain, run_cargo};
use crate::host::process;
use crate::host::progress::{self, Step};

/// Refuses a folder that holds no package.
pub fn check(folder: &Path) -> Result<()> {
    let shown = folder.display();
    ensure!(
        folder.join("Cargo.toml").is_file(),
        "--program {shown}: there is no Cargo.toml in it. `cargo xtask new NAME` makes a package, and --add \
         copies a finished program"
    );
    Ok(())
}

/// Returns where the package's binaries are. They keep their debugging information.
pub fn build(toolchain: &Toolchain, folder: &Path) -> Result<Vec<PathBuf>> {
    let activity = format!("building {}", folder.display());
    let step = Step::tentative(&activity);
    let warnings = run_cargo(toolchain.cargo_for_program("build")?.current_dir(folder), &step)
        .with_context(|| format!("{activity} failed"))?;
    if !warnings.is_empty() {
        progress::print(&warnings);
    }
    // With nothing left to build, this only says where everything is.
    let mut cargo = toolchain.cargo_for_program("build")?;
    let messages = process::output(cargo.current_dir(folder).arg("--message-format=json"))?;
    let binaries: Vec<_> = messages.lines().filter_map(binary_in).collect();
    ensure!(!binaries.is_empty(), "--program {}: the package has no binary", folder.display());
    step.finish();
    Ok(binaries)
}

fn binary_in(message: &str) -> Option<PathBuf> {
    let message: Value = serde_json::from_str(message).ok()?;
    message["executable"].as_str().filter(|_| message["target"]["kind"][0] == "bin").map(PathBuf::from)
}
