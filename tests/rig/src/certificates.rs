//! An authority of the test's own, with a certificate for any server on loopback and one for a client.

use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::tools;

pub struct Certificates(TempDir);

impl Certificates {
    /// The files are `ca`, `server` and `client`, each as `.pem` and `.key`. A certificate's CN is its file's name.
    pub fn new() -> Result<Self> {
        let (folder, openssl) = (tempfile::tempdir()?, tools::program("openssl")?);
        for name in ["ca", "server", "client"] {
            let own = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} -keyout {name}.key -out {name}.pem"
            );
            let signed =
                "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
            let signed = signed.split(' ').filter(|_| name != "ca");
            tools::run(Command::new(&openssl).current_dir(&folder).args(own.split(' ')).args(signed))?;
        }
        Ok(Self(folder))
    }

    pub fn file(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }
}
