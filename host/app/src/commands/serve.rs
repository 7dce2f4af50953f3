use std::sync::{Arc, mpsc};

use anyhow::Result;
use weir_io::bounds::Bounds;

use crate::{
    api,
    client::DEFAULT_ADDRESS,
    files::Grants,
    http::Server,
    serve::Supervisor,
    settings::{ServeFlags, Settings},
    signals::stop_on_signal,
};

pub fn run(settings: &Settings, flags: ServeFlags) -> Result<()> {
    let ServeFlags { listen, allow_env, allow_file, allow_location, access } = flags.or(&settings.serve);
    let server = Server::bind(listen.as_deref().unwrap_or(DEFAULT_ADDRESS), access)?;
    let allowed = allow_location.iter().map(|own| &**own).chain([weir_lake::DEFAULT_WAREHOUSE]);
    let grants = Grants {
        variables: allow_env,
        files: Bounds::within(allow_file, "--allow-file")?,
        locations: Bounds::within(allowed.clone(), "--allow-location")?,
        savepoints: Bounds::within(allowed.chain([&*settings.state]), "--allow-location")?,
    };
    let (mut host, (stop, stopped)) = (settings.host()?, mpsc::channel());
    host.lake = Arc::new(weir_lake::Iceberg(grants.locations.clone()));
    stop_on_signal(host.workers.io(), move || _ = stop.send(()))?;
    let supervisor = Supervisor::start(host, &server, grants)?;
    server.start(api::router(supervisor.clone()))?;
    stopped.recv()?;
    supervisor.close();
    Ok(())
}
