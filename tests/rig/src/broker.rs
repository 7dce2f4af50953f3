//! One process of Apache Kafka.

use std::{fs, net::TcpListener, process::Command};

use anyhow::Result;

use crate::{
    proxy::{Framing, Proxy},
    secured::Secured,
    server::{Server, free_port},
    tools,
};

pub const QUIET_JVM: &str = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error";

pub struct Broker {
    pub address: String,
    /// A client that starts at a proxy's address is told to stay with the proxies.
    pub proxy: Proxy,
    pub server: Server,
}

#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    pub id: i32,
    /// The id and the port of the only one, which may be this node.
    pub controller: (i32, u16),
    /// Of every topic. All but one must acknowledge a write.
    pub replicas: usize,
    /// More properties.
    pub settings: &'a str,
    pub jvm: &'a [&'a str],
}

impl Node<'_> {
    /// One that is no broker.
    pub fn start_controller(&self) -> Result<Server> {
        let port = self.controller.1;
        self.start(&format!("process.roles=controller\nlisteners=CONTROLLER://127.0.0.1:{port}"), None, port)
    }

    pub fn start_broker(&self, secured: Option<&Secured>) -> Result<Broker> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (port, behind, proxied) = (free_port()?, free_port()?, listener.local_addr()?.port());
        let (roles, controlling) = match self.controller {
            (id, port) if id == self.id => ("broker,controller", format!(",CONTROLLER://127.0.0.1:{port}")),
            _ => ("broker", String::new()),
        };
        let secure = secured.map(Secured::listeners).unwrap_or_default();
        let own = format!(
            "process.roles={roles}
             listeners=PLAINTEXT://127.0.0.1:{port},PROXIED://127.0.0.1:{behind}{controlling}{secure}
             advertised.listeners=PLAINTEXT://127.0.0.1:{port},PROXIED://127.0.0.1:{proxied}{secure}"
        );
        let server = self.start(&own, secured, port)?;
        Ok(Broker {
            address: format!("127.0.0.1:{port}"),
            proxy: Proxy::start(listener, behind, Framing::Kafka)?,
            server,
        })
    }

    fn start(&self, own: &str, secured: Option<&Secured>, port: u16) -> Result<Server> {
        let Self { id, controller: (controller, controller_port), replicas, settings, jvm } = *self;
        let (class_path, in_sync) = (tools::kafka_jars()?, (replicas - 1).max(1));
        let folder = tempfile::tempdir()?.keep();
        let (file, data) = (folder.join("server.properties"), folder.join("data"));
        let properties = format!(
            "{own}
             node.id={id}
             controller.quorum.voters={controller}@127.0.0.1:{controller_port}
             controller.listener.names=CONTROLLER
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL
             log.dirs={}
             auto.create.topics.enable=false
             min.insync.replicas={in_sync}
             group.initial.rebalance.delay.ms=0
             offsets.topic.num.partitions=1
             offsets.topic.replication.factor={replicas}
             transaction.state.log.num.partitions=1
             transaction.state.log.replication.factor={replicas}
             transaction.state.log.min.isr={in_sync}
             transaction.abort.timed.out.transaction.cleanup.interval.ms=1000
             socket.send.buffer.bytes=-1
             socket.receive.buffer.bytes=-1
             {settings}",
            data.display()
        );
        fs::write(&file, properties + &secured.map(Secured::broker_settings).unwrap_or_default())?;
        let java = |arguments: &[&str]| -> Result<Command> {
            let mut java = tools::jvm_tool("java")?;
            java.args(jvm).args([QUIET_JVM, "-cp", &class_path]).args(arguments).arg(&file);
            Ok(java)
        };
        tools::run(
            java(&["kafka.tools.StorageTool", "format", "-t", "d2Vpci1wZWVycy1jbHVzdA", "-c"])?
                .args(secured.map(|_| Secured::ADD_USER)),
        )?;
        Server::start(&java(&["kafka.Kafka"])?, &folder, port)
    }
}
