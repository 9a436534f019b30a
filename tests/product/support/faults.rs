//! Runs the binary with `faults.c` preloaded, which lists the faults that it can inject.

use std::fs;
use std::process::Command;

use super::Site;

/// The compiled library. Its faults are switched on by files in a site's folder `faults`.
pub struct FaultLibrary(tempfile::TempDir);

impl FaultLibrary {
    pub fn build() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/product/support/faults.c");
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", source, "-ldl", "-o"]).arg(folder.path().join("faults.so"));
        assert!(compiler.status().unwrap().success());
        Self(folder)
    }

    /// Like [`Site::command`]. The library must live until the process has started.
    pub fn command(&self, site: &Site, line: &str) -> Command {
        fs::create_dir_all(site.path("faults")).unwrap();
        let mut command = site.command(line);
        command.env("LD_PRELOAD", self.0.path().join("faults.so")).env("FAULTS", site.path("faults"));
        command
    }
}
