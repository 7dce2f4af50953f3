//! `weir pause`, `resume`, `stop` and `delete`.

use anyhow::{Result, bail};
use serde_json::json;

use crate::{
    api::pipelines::SetState,
    client::{ClientFlags, name},
    serve::{PipelineStatus, State, Target, WaysPast},
    settings::Settings,
};

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline
    #[arg(value_parser = name)]
    name: String,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    pub args: Args,
    #[command(flatten)]
    pub ways_past: WaysPast,
}

pub fn set_target(settings: &Settings, Args { name, client }: Args, state: Target, ways_past: WaysPast) -> Result<()> {
    let status: PipelineStatus =
        client.client(settings)?.call("PUT", &format!("/pipelines/{name}/state"), &SetState { state, ways_past })?;
    client.print(&status, |status, out| writeln!(out, "{name} is {}", status.state))?;
    match status.error {
        Some(why) if status.state == State::Failed => bail!(why),
        _ => Ok(()),
    }
}

pub fn delete(settings: &Settings, Args { name, client }: Args) -> Result<()> {
    client.client(settings)?.call::<()>("DELETE", &format!("/connectors/{name}"), &())?;
    client.print(&json!({"name": name, "deleted": true}), |_, out| {
        writeln!(out, "deleted {name}. Its checkpoint is kept, and a pipeline of this name goes on from it")
    })
}
