use std::{
    env, fs,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use wit_component::ComponentEncoder;

use crate::toolchain::WASM_TARGET;

/// Has the `getrandom` crate ask the SDK.
const RANDOM_FROM_HOST: &str = r#"--cfg=getrandom_backend="custom""#;

pub struct Built {
    /// Of the package.
    pub name: String,
    pub component: Vec<u8>,
}

/// Runs a `cargo build` command for Wasm, and wraps each module that it makes. The compiler's messages go to standard
/// error.
pub fn build(cargo_build: &mut Command) -> Result<Vec<Built>> {
    cargo_build.args(["--target", WASM_TARGET, "--message-format", "json-render-diagnostics"]).stderr(Stdio::inherit());
    // The variable, if Cargo gets it, is all that it looks at.
    let is_inherited = cargo_build.get_envs().all(|(name, _)| name != "RUSTFLAGS");
    match env::var("RUSTFLAGS").ok().filter(|_| is_inherited) {
        Some(flags) => cargo_build.env("RUSTFLAGS", format!("{flags} {RANDOM_FROM_HOST}")),
        None => cargo_build.arg("--config").arg(format!("target.{WASM_TARGET}.rustflags=['{RANDOM_FROM_HOST}']")),
    };
    let output = cargo_build.output().context("starting cargo")?;
    ensure!(output.status.success(), "the plugin does not compile");
    let messages = output.stdout.split(|&byte| byte == b'\n').flat_map(serde_json::from_slice::<Value>);
    let (mut built, mut modules) = (Vec::new(), 0);
    for message in messages {
        let mut files = message["filenames"].as_array().into_iter().flatten().flat_map(Value::as_str);
        let Some(file) = files.find(|file| file.ends_with(".wasm")) else { continue };
        let module = fs::read(file).with_context(|| file.to_owned())?;
        modules += 1;
        // A dependency can be a `cdylib` too.
        if String::from_utf8_lossy(&module).contains("weir:plugin/operator@") {
            let component =
                ComponentEncoder::default().module(&module).and_then(|encoder| encoder.validate(true).encode());
            let component = component
                .context("a dependency needs JavaScript, which a plugin cannot import. Turn off its feature `js` or `wasm_js`; for uuid, use `rng-getrandom`")?;
            built.push(Built {
                name: package_name(&message["package_id"]).context("cargo named no package")?.to_owned(),
                component,
            });
        }
    }
    ensure!(modules > 0, "the crate makes no Wasm module. In Cargo.toml, under [lib], set crate-type = [\"cdylib\"]");
    ensure!(!built.is_empty(), "the crate exports no operator. End src/lib.rs with weir_sdk::export!(YourOperator);");
    Ok(built)
}

/// An id ends in `#NAME@VERSION`, or in `/NAME#VERSION` if the folder has the package's name.
fn package_name(id: &Value) -> Option<&str> {
    let (url, fragment) = id.as_str()?.rsplit_once('#')?;
    fragment.split_once('@').map(|(name, _)| name).or(url.rsplit('/').next())
}
