use std::{
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use weir_engine::{
    Host,
    run::{Ending, Handle, Options, Phase, Until, Upgrade, Upgraded},
};

use super::savepoint::Origin;
use crate::{
    files::PipelineFile,
    http::{AccessFlags, Server},
    serve::WaysPast,
    settings::Settings,
    signals::stop_on_signal,
    summary,
    watch::metrics::{self, Subject},
};

pub const COLD_SWAP: &str =
    "--plugin-memory had no room for two copies of the state, so it was restored shard by shard in the pause";

#[derive(clap::Args)]
pub struct Args {
    /// The pipeline file
    pipeline: PathBuf,
    /// Stop at the end offsets seen at the start. Windows stay open, and a rerun goes on
    #[arg(long, conflicts_with = "drain")]
    until_end: bool,
    /// Stop at the end offsets and close every window. The pipeline is then finished
    #[arg(long)]
    drain: bool,
    /// Take the plugins now in the folder or built in, not those that wrote the last checkpoint
    #[arg(long)]
    upgrade: bool,
    #[command(flatten)]
    origin: Origin,
    #[command(flatten)]
    ways_past: WaysPast,
    /// Go on without this operator's state if it was removed, or changed so that it cannot keep it; repeatable
    #[arg(long, value_name = "ID")]
    drop_state: Vec<String>,
    /// Serve /metrics and /health here. Off loopback it takes --users
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    #[command(flatten)]
    access: AccessFlags,
}

pub fn run(settings: &Settings, args: Args) -> Result<()> {
    let (started, file) = (Instant::now(), PipelineFile::read(&args.pipeline)?);
    let (host, handle) = (settings.host()?, Arc::new(Handle::default()));
    if let Some(listen) = &args.listen {
        Server::bind(listen, args.access.or(&settings.serve.access))?.start(probes(
            &host,
            &file.pipeline.name,
            &handle,
        ))?;
    }
    let until = match (args.until_end, args.drain) {
        (_, true) => Until::Drained,
        (true, _) => Until::End,
        _ => Until::Stopped,
    };
    let Args {
        origin: Origin { from_savepoint, share_sinks, repeat_rows },
        drop_state,
        ways_past: WaysPast { dead_letter, accept_loss },
        ..
    } = args;
    let upgrade = args.upgrade.then(Default::default);
    let options =
        Options { until, upgrade, accept_loss, from_savepoint, share_sinks, repeat_rows, dead_letter, drop_state };

    let io = host.workers.io();
    let stop = handle.stop.clone();
    stop_on_signal(io, move || stop.cancel())?;
    io.spawn(io.block_on(async { upgrade_on_signal(handle.clone(), args.pipeline) })?);
    let progress = (until != Until::Stopped).then(|| io.spawn(show_progress(handle.clone())));
    let ending = weir_engine::run::run(&host, &file.pipeline, &options, &handle);
    progress.inspect(|progress| progress.abort());
    summary::end_progress();

    let outcome = match ending {
        Ok(Ending::Stopped) => "stopped",
        Ok(Ending::ReachedEnd) => "reached the end",
        Ok(Ending::Finished) => "finished",
        Err(_) => "failed",
    };
    if ending.is_ok() || handle.tally().read > 0 {
        summary::print(&file.pipeline, outcome, started.elapsed(), &handle.tally())?;
    }
    ending.map(drop).map_err(|error| file.explain(error))
}

fn probes(host: &Host, name: &str, handle: &Arc<Handle>) -> axum::Router {
    let (library, name, handle) = (host.library.clone(), name.to_owned(), handle.clone());
    let own = handle.clone();
    let unready = move || (own.status().phase != Phase::Running).then_some("The pipeline is not running.");
    crate::api::probes::router(unready, move || {
        let (name, state) = (name.clone(), handle.status().phase.into());
        metrics::render(&library, [Subject { name, state, handle: Some(handle.clone()), upgrade_failed: false }])
    })
}

/// Listens from now on. Each SIGHUP swaps to the file and the plugins as they are then.
fn upgrade_on_signal(handle: Arc<Handle>, path: PathBuf) -> Result<impl Future<Output = ()>> {
    let mut hang_up = signal(SignalKind::hangup())?;
    Ok(async move {
        while hang_up.recv().await.is_some() {
            let upgrade = async {
                let file = PipelineFile::read(&path)?;
                let upgrade =
                    Upgrade { pipeline: file.pipeline.clone(), pins: Default::default(), drop_state: Vec::new() };
                handle.upgrade(upgrade).await.map_err(|error| file.explain(error))
            };
            match upgrade.await {
                Ok(Upgraded::Unchanged) => tracing::info!("nothing to upgrade: the file and its plugins are unchanged"),
                Ok(Upgraded::Swapped { operators, pause, is_cold }) => {
                    if is_cold {
                        tracing::warn!("{COLD_SWAP}");
                    }
                    tracing::info!("swapped [{}], pause_ms {:.1}", operators.join(", "), pause.as_secs_f64() * 1000.0);
                }
                Ok(Upgraded::Restarting) => {
                    tracing::info!("it takes more than a swap, so this upgrade is a restart")
                }
                Err(error) => tracing::error!("the upgrade is refused, and the running version goes on: {error:#}"),
            }
        }
    })
}

async fn show_progress(handle: Arc<Handle>) {
    loop {
        summary::show_progress(handle.done.load(Relaxed), handle.total.load(Relaxed));
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
