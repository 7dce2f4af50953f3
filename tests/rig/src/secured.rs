//! A certificate and a user, for a broker's listener that takes TLS and SCRAM.

use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

use crate::{server::free_port, tools};

pub struct Secured {
    pub address: String,
    folder: TempDir,
}

impl Secured {
    pub(crate) const ADD_USER: &str = "--add-scram=SCRAM-SHA-512=[name=weir,password=open-sesame]";
    /// What a client needs, besides trust in the certificate.
    pub const CLIENT: [&str; 4] = [
        "security.protocol=SASL_SSL",
        "sasl.mechanism=SCRAM-SHA-512",
        "sasl.username=weir",
        "sasl.password=open-sesame",
    ];

    pub fn new() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        for action in
            ["-genkeypair -keyalg EC -dname CN=broker -ext SAN=ip:127.0.0.1", "-exportcert -rfc -file broker.pem"]
        {
            let store = ["-alias", "broker", "-keystore", "broker.p12", "-storepass", "keystore"];
            tools::run(tools::jvm_tool("keytool")?.current_dir(&folder).args(action.split(' ')).args(store))?;
        }
        Ok(Self { address: format!("127.0.0.1:{}", free_port()?), folder })
    }

    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("broker.pem")
    }

    pub(crate) fn broker_settings(&self) -> String {
        format!(
            "
             ssl.keystore.type=PKCS12
             ssl.keystore.location={}/broker.p12
             ssl.keystore.password=keystore
             sasl.enabled.mechanisms=SCRAM-SHA-512
             listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=\
             org.apache.kafka.common.security.scram.ScramLoginModule required;",
            self.folder.path().display()
        )
    }
}
