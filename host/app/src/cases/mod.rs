//! `weir plugin test`: cases that are plain files, run against real components. `docs/testing.md` has their format.

mod bench;
mod case;
mod outcome;
mod runs;

use std::{
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use anyhow::{Result, ensure};
use case::Case;
use weir_core::{plugin::split_reference, spelling};
use weir_engine::{Library, Plugin, Workers};

/// What cases are run with.
pub struct Tester {
    /// One thread, so that an operator without state has one instance on any machine.
    pub workers: Workers,
    pub library: Library,
    /// The plugins under test. They win over the library's, whatever version a pipeline names.
    pub own: Vec<Arc<Plugin>>,
    /// The earlier version of one of them.
    pub old: Option<Arc<Plugin>>,
}

#[derive(clap::Args)]
pub struct Options {
    /// Run only the case in cases/NAME; . for the one in the folder itself
    #[arg(long, value_name = "NAME")]
    case: Option<String>,
    /// Rewrite the expected files with what the plugin gives
    #[arg(long)]
    update: bool,
    /// Then measure the time for a record and the bytes for a key, on many copies of the first case
    #[arg(long)]
    bench: bool,
}

impl Tester {
    pub fn run(&self, folder: &Path, options: &Options) -> Result<()> {
        let (mut cases, mut out) = (Case::all(folder)?, io::stdout());
        // Only a case that says where the upgrade happens can expect it to change the output.
        let marks_upgrades = self.old.is_some() && cases.iter().any(Case::marks_upgrade);
        if let Some(wanted) = &options.case {
            let unknown = spelling::unknown("case", wanted, cases.iter().map(|case| &*case.name));
            cases.retain(|case| case.name == *wanted);
            ensure!(!cases.is_empty(), unknown);
        }
        let (mut passed, mut failed) = (0, 0);
        for case in &cases {
            let name = case.folder.display();
            if case.marks_upgrade() && self.old.is_none() {
                writeln!(out, "not run  {name}: it has an upgrade, and needs --from")?;
                continue;
            }
            match self.check(case, options.update, !marks_upgrades) {
                Ok(verdict) => (passed += 1, writeln!(out, "{verdict:7}  {name}")?),
                Err(why) => {
                    (failed += 1, writeln!(out, "FAILED   {name}\n  {}", format!("{why:#}").replace('\n', "\n  "))?)
                }
            };
        }
        ensure!(failed == 0, "{failed} of {} cases failed", passed + failed);
        ensure!(passed > 0, "no case was run");
        if options.bench { self.bench(&cases[0]) } else { Ok(()) }
    }

    fn find(&self, reference: &str, old: Option<&Arc<Plugin>>) -> Result<Arc<Plugin>> {
        let name = split_reference(reference).map(|(name, _)| name);
        let own = old.into_iter().chain(&self.own).find(|plugin| Some(&*plugin.pin.name) == name);
        own.cloned().map_or_else(|| self.library.find(reference), Ok)
    }
}
