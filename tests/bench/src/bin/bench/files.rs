//! `weir try` on a file of 1 GB, beside the tools that people filter such files with.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, BufWriter},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use weir_rig::{
    orders::{self, Workload},
    tools,
};

use crate::{Bench, usage::Cost};

const ORDERS: u64 = 5_100_000;
/// It too writes each kept line as it is, and parses only the one field.
const DUCKDB: &str = r#"import duckdb; duckdb.sql("""copy (from read_ndjson_objects('in') where (json ->> 'amount')::double >= 50)
    to '/dev/stdout' (format csv, header false, quote '', escape '', use_tmp_file false)""")"#;

impl Bench {
    pub fn try_file(&self, seed: u64, repeat: u8) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let expected = orders::write_lines(BufWriter::new(File::create(folder.path().join("in"))?), ORDERS, seed)?;
        fs::write(folder.path().join("pipeline.yaml"), Workload::Filter.pipeline("orders", "large").to_string())?;
        let peers = [
            ("weir", self.programs.weir.clone(), &["try", "pipeline.yaml", "in"][..]),
            ("duckdb", tools::python_with("duckdb==2.0.1")?, &["-c", DUCKDB]),
            ("jq", tools::program("jq")?, &["-c", "select(.amount >= 50)", "in"]),
        ];
        for (name, program, arguments) in peers {
            let once = |_| {
                let mut command = Command::new("sh");
                command.current_dir(&folder).args(["-c", r#"exec "$@" > out"#, "sh"]).arg(&program).args(arguments);
                let cost = Cost::of(&mut command).context(name)?;
                let kept = BufReader::new(File::open(folder.path().join("out"))?).lines().count() as u64;
                ensure!(kept == expected, "{name} kept {kept} lines, not {expected}");
                Ok(cost)
            };
            let mut costs = (0..repeat).map(once).collect::<Result<Vec<_>>>()?;
            costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
            let Cost { seconds, peak_mib, .. } = costs[costs.len() / 2];
            println!("try: {name} filters 1 GB in {seconds:.1} s and {peak_mib} MiB");
        }
        Ok(())
    }
}
