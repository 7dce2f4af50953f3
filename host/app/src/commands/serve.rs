use std::{net::TcpListener, sync::Arc};

use anyhow::{Context, Result, ensure};
use tokio::sync::oneshot;

use crate::{
    api,
    client::DEFAULT_ADDRESS,
    serve::Supervisor,
    settings::{ServeFlags, Settings},
    signals::stop_on_signal,
};

pub fn run(settings: &Settings, flags: ServeFlags) -> Result<()> {
    let listen = flags.listen.or(settings.serve.listen.clone()).unwrap_or(DEFAULT_ADDRESS.into());
    let addresses: Vec<_> =
        std::net::ToSocketAddrs::to_socket_addrs(&listen).with_context(|| format!("--listen {listen}"))?.collect();
    let is_local = addresses.iter().all(|address| address.ip().is_loopback());
    ensure!(is_local, "--listen {listen}: the API has no credentials, so it listens only on loopback");
    let listener = TcpListener::bind(&*addresses).with_context(|| format!("listening on {listen}"))?;
    listener.set_nonblocking(true)?;

    let (host, address, (stop, stopped)) = (settings.host()?, listener.local_addr()?, oneshot::channel());
    let io = host.workers.io().clone();
    stop_on_signal(&io, || _ = stop.send(()))?;
    let allowed = if flags.allow_env.is_empty() { settings.serve.allow_env.clone() } else { flags.allow_env };
    let supervisor = Arc::new(Supervisor::start(host, address, allowed)?);
    io.block_on(async {
        let serve = axum::serve(tokio::net::TcpListener::from_std(listener)?, api::router(supervisor.clone()));
        tracing::info!("listening on http://{address}");
        tokio::select! { served = serve.into_future() => served, _ = stopped => Ok(()) }
    })?;
    supervisor.close();
    Ok(())
}
