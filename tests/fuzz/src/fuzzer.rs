//! The target that `WEIR_FUZZ_TARGET` names, under libFuzzer. With `WEIR_FUZZ_SEEDS` it instead writes each target's
//! seeds below that folder, and prints their names.

#![no_main]

use std::{env, fs, path::Path, sync::LazyLock};

use weir_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> =
    LazyLock::new(|| Target::named(&env::var("WEIR_FUZZ_TARGET").expect("WEIR_FUZZ_TARGET is set")));

fn write_seeds(corpus: &Path) -> std::io::Result<()> {
    for Target { name, seeds, .. } in TARGETS {
        let folder = corpus.join(name);
        fs::create_dir_all(&folder)?;
        (0..).zip(seeds()).try_for_each(|(number, seed)| fs::write(folder.join(format!("seed-{number}")), seed))?;
        println!("{name}");
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(
    init: if let Some(corpus) = env::var_os("WEIR_FUZZ_SEEDS") {
        write_seeds(corpus.as_ref()).expect("the seeds can be written");
        std::process::exit(0);
    },
    |input: &[u8]| TARGET.run(input)
);
