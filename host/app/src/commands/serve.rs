use std::sync::{Arc, mpsc};

use anyhow::{Result, ensure};
use weir_core::pipeline::is_plain_name;
use weir_io::bounds::Bounds;

use crate::{
    api,
    client::DEFAULT_ADDRESS,
    files::{Grants, LONGEST_NAME},
    http::Server,
    serve::Supervisor,
    settings::{ServeFlags, Settings},
    signals::stop_on_signal,
};

pub fn run(settings: &Settings, flags: ServeFlags) -> Result<()> {
    let ServeFlags { listen, cluster, advertise, allow_env, allow_file, allow_location, access } =
        flags.or(&settings.serve);
    let cluster = cluster.as_deref().map(str::trim);
    let is_name = |name: &str| is_plain_name(name) && name.len() <= LONGEST_NAME;
    ensure!(
        cluster.is_none_or(is_name),
        "--cluster takes a name of up to {LONGEST_NAME} letters, digits, `.`, `_` and `-`"
    );
    ensure!(cluster.is_some() || advertise.is_none(), "--advertise is for a host with --cluster");
    let server = Server::bind(listen.as_deref().unwrap_or(DEFAULT_ADDRESS), access)?;
    let allowed = allow_location.iter().map(|own| &**own).chain([weir_lake::DEFAULT_WAREHOUSE]);
    let grants = Grants {
        variables: allow_env,
        files: Bounds::within(allow_file, "--allow-file")?,
        locations: Bounds::within(allowed.clone(), "--allow-location")?,
        savepoints: Bounds::within(allowed.chain([&*settings.state]), "--allow-location")?,
    };
    let (mut host, (stop, stopped)) = (settings.host()?, mpsc::channel());
    host.lake = Arc::new(weir_lake::Tables(grants.locations.clone()));
    host.member = cluster.map(|_| server.advertised(advertise.as_deref())).transpose()?;
    stop_on_signal(host.workers.io(), move || _ = stop.send(()))?;
    let supervisor = Supervisor::start(host, &server, grants, cluster)?;
    server.start(api::router(supervisor.clone()))?;
    stopped.recv()?;
    supervisor.close();
    Ok(())
}
