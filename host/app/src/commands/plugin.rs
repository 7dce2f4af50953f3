//! `weir plugin`.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use weir_author::{TEMPLATES, toolchain};
use weir_core::plugin::split_reference;

use super::{or_dash, printable, table};
use crate::{
    admin::{
        Plugin,
        plugins::{self, Inspected, Offered},
    },
    client::ClientFlags,
    settings::Settings,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a crate with an operator, its unit test, a pipeline file and sample records
    New {
        /// A new folder, whose name is the plugin's
        name: PathBuf,
        #[arg(long, default_value = TEMPLATES[0], value_parser = TEMPLATES, ignore_case = true)]
        template: String,
    },
    /// Build a crate into NAME.wasm, in its folder
    Build {
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Put NAME.wasm in the plugin folder, or with --url in a running host's, beside its other versions
    Install {
        file: PathBuf,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Show the plugins in the plugin folder and built in, or with --url a running host's
    List(ClientFlags),
    /// Show a plugin's versions, and what its config takes
    Inspect {
        /// NAME, NAME@VERSION, or a file that ends in .wasm
        plugin: String,
        #[command(flatten)]
        client: ClientFlags,
    },
}

pub fn run(settings: &Settings, args: Args) -> Result<()> {
    match args.command {
        Command::New { name, template } => new(&name, &template.to_lowercase()),
        Command::Build { folder } => build(&folder),
        Command::Install { file, client } => install(settings, &client, &file),
        Command::List(client) => list(settings, &client),
        Command::Inspect { plugin, client } => inspect(settings, &client, &plugin),
    }
}

fn new(folder: &Path, template: &str) -> Result<()> {
    let name = weir_author::new(folder, template)?;
    let table = if folder.join("products.json").exists() { " --table products=products.json" } else { "" };
    Ok(writeln!(
        io::stdout(),
        "made {name}, whose operator is in src/lib.rs. In {}:\n  weir plugin build\n  \
         weir try pipeline.yaml input.jsonl --plugins .{table}\n  cargo test",
        folder.display()
    )?)
}

fn build(folder: &Path) -> Result<()> {
    ensure!(
        folder.join("Cargo.toml").exists(),
        "there is no {}. Name a plugin's folder, or make one with `weir plugin new NAME`",
        folder.join("Cargo.toml").display()
    );
    for built in weir_author::build(toolchain::cargo(folder)?.args(["build", "--release"]))? {
        let file = folder.join(format!("{}.wasm", built.name));
        weir_engine::write_durably(&file, &built.component, 0o644).with_context(|| file.display().to_string())?;
        writeln!(io::stdout(), "built {}", file.display())?;
    }
    Ok(())
}

/// The name that a file gives its plugin, and its bytes.
fn read(file: &Path) -> Result<(&str, Vec<u8>)> {
    let stem = file.file_name().and_then(|name| name.to_str()?.strip_suffix(".wasm"));
    let (name, _) = stem.and_then(split_reference).with_context(|| {
        format!("{}: expected a file NAME.wasm, with letters, digits, `.`, `_` and `-` in the name", file.display())
    })?;
    Ok((name, fs::read(file).with_context(|| file.display().to_string())?))
}

fn install(settings: &Settings, flags: &ClientFlags, file: &Path) -> Result<()> {
    let (name, binary) = read(file)?;
    let (installed, place) = match flags.named_client(settings)? {
        Some(client) => {
            (client.send("PUT", &format!("/plugins/{name}"), "application/wasm", binary), "the host".into())
        }
        None => {
            let library = settings.library()?;
            (
                library.install(name, binary).map(|plugin| Plugin::from(&plugin.pin)),
                library.folder().display().to_string(),
            )
        }
    };
    flags.print(&installed.with_context(|| file.display().to_string())?, |Plugin { version, .. }, out| {
        writeln!(
            out,
            "installed {name} {} in {place}. A pipeline that has run takes it at an upgrade",
            printable(version)
        )
    })
}

fn list(settings: &Settings, flags: &ClientFlags) -> Result<()> {
    let all: Vec<Offered> = match flags.named_client(settings)? {
        Some(client) => client.call("GET", "/plugins", &())?,
        None => plugins::list(&settings.library()?),
    };
    flags.print(&all, |all, out| {
        let row = |Offered { reference, built_in, plugin, error }: &Offered| {
            let plugin = plugin.as_ref();
            let (version, state) = (plugin.map(|plugin| &plugin.version), plugin.map(|plugin| plugin.state_version));
            let hash = plugin.map(|plugin| format!("{:.8}", plugin.sha256));
            let note = error.as_deref().unwrap_or(if *built_in { "built in" } else { "" });
            [reference.clone(), or_dash(version), or_dash(state), or_dash(hash), note.to_owned()]
                .map(|cell| printable(&cell))
        };
        table(out, ["PLUGIN", "VERSION", "STATE", "SHA-256", ""], usize::MAX, all.iter().map(row))
    })
}

fn inspect(settings: &Settings, flags: &ClientFlags, which: &str) -> Result<()> {
    let inspected = if which.ends_with(".wasm") {
        let (name, binary) = read(Path::new(which))?;
        plugins::inspect(&*settings.library()?.compile(name, binary).with_context(|| which.to_owned())?)?
    } else {
        split_reference(which).context("expected NAME, NAME@VERSION, or a file that ends in .wasm")?;
        match flags.named_client(settings)? {
            Some(client) => client.call("GET", &format!("/plugins/{which}"), &())?,
            None => plugins::inspect(&*settings.library()?.find(which)?)?,
        }
    };
    flags.print(&inspected, |Inspected { plugin, migrates_from, config }, out| {
        writeln!(out, "{} {}, SHA-256 {}", plugin.name, printable(&plugin.version), plugin.sha256)?;
        let others: String = migrates_from.iter().map(|version| format!(", also reads {version}")).collect();
        writeln!(out, "state version {}{others}\n\nconfig:", plugin.state_version)?;
        describe_keys(out, config, 2)
    })
}

/// Writes each key of an object's schema, with what it takes and its documentation.
fn describe_keys(out: &mut dyn Write, schema: &Value, indent: usize) -> io::Result<()> {
    for (name, key) in schema["properties"].as_object().into_iter().flatten() {
        let is_required =
            schema["required"].as_array().is_some_and(|required| required.contains(&name.as_str().into()));
        let choices =
            key["enum"].as_array().map(|choices| Vec::from_iter(choices.iter().map(Value::to_string)).join(" | "));
        let default =
            Some(&key["default"]).filter(|default| !default.is_null()).map(|default| format!("default {default}"));
        let notes: Vec<_> = is_required.then(|| "required".into()).into_iter().chain(choices).chain(default).collect();
        let notes = if notes.is_empty() { String::new() } else { format!(" ({})", notes.join("; ")) };
        writeln!(out, "{:indent$}{}", "", printable(&format!("{name}{notes}")))?;
        for line in key["description"].as_str().unwrap_or_default().lines() {
            writeln!(out, "{:indent$}    {}", "", printable(line))?;
        }
        describe_keys(out, key, indent + 4)?;
    }
    Ok(())
}
