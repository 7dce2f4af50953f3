//! A broker's listeners that take TLS: one with SASL, and one with client certificates. Those who use them need ACLs.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::Command,
    thread,
};

use anyhow::Result;
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use serde_json::json;

use crate::{certificates::Certificates, kafka::Kafka, root, server::free_port, tools};

const PASSWORD: &str = "open-sesame";

pub struct Secured {
    /// With SASL.
    pub address: String,
    /// With client certificates.
    pub mutual_address: String,
    pub certificates: Certificates,
}

/// A way to log in. Each is a user of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Login {
    Scram,
    Plain,
    OAuth,
    Certificate,
}

impl Login {
    pub fn principal(self) -> &'static str {
        ["User:scram", "User:plain", "User:oauth", "User:CN=client"][self as usize]
    }
}

impl Secured {
    pub(crate) const ADD_USER: &str = "--add-scram=SCRAM-SHA-512=[name=scram,password=open-sesame]";

    pub fn new() -> Result<Self> {
        let certificates = Certificates::new()?;
        let both = [fs::read(certificates.file("server.key"))?, fs::read(certificates.file("server.pem"))?];
        fs::write(certificates.file("keystore.pem"), both.concat())?;
        let address = || anyhow::Ok(format!("127.0.0.1:{}", free_port()?));
        Ok(Self { address: address()?, mutual_address: address()?, certificates })
    }

    /// Weir's flags. The last is its trust in the broker's certificate.
    pub fn flags(&self, login: Login) -> Result<Vec<String>> {
        let file = |name| self.certificates.file(name);
        let properties = match login {
            Login::Scram => format!("sasl.mechanism=SCRAM-SHA-512 sasl.username=scram sasl.password={PASSWORD}"),
            Login::Plain => format!("sasl.mechanism=PLAIN sasl.username=plain sasl.password={PASSWORD}"),
            Login::OAuth => format!(
                "sasl.mechanism=OAUTHBEARER sasl.oauthbearer.method=oidc sasl.oauthbearer.token.endpoint.url={} \
                 sasl.oauthbearer.client.id=oauth sasl.oauthbearer.client.secret={PASSWORD}",
                issue_tokens()?
            ),
            Login::Certificate => {
                format!("ssl.certificate.location={} ssl.key.location={}", file("client.pem"), file("client.key"))
            }
        };
        let (protocol, address) =
            if login == Login::Certificate { ("SSL", &self.mutual_address) } else { ("SASL_SSL", &self.address) };
        let properties = format!("security.protocol={protocol} {properties} ssl.ca.location={}", file("ca.pem"));
        Ok([format!("--kafka={address}")]
            .into_iter()
            .chain(properties.split(' ').map(|own| format!("-X{own}")))
            .collect())
    }

    pub(crate) fn listeners(&self) -> String {
        format!(",SASL_SSL://{},SSL://{}", self.address, self.mutual_address)
    }

    /// A session ends with its token, so a client has to fetch new ones.
    pub(crate) fn broker_settings(&self) -> String {
        let (keys, trust) = (self.certificates.file("keystore.pem"), self.certificates.file("ca.pem"));
        let (listener, modules) = ("listener.name.sasl_ssl", "org.apache.kafka.common.security");
        format!(
            "
             authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
             super.users=User:ANONYMOUS
             ssl.keystore.type=PEM
             ssl.keystore.location={keys}
             ssl.truststore.type=PEM
             ssl.truststore.location={trust}
             ssl.client.auth=required
             sasl.enabled.mechanisms=SCRAM-SHA-512,PLAIN,OAUTHBEARER
             {listener}.scram-sha-512.sasl.jaas.config={modules}.scram.ScramLoginModule required;
             {listener}.plain.sasl.jaas.config={modules}.plain.PlainLoginModule required user_plain=\"{PASSWORD}\";
             {listener}.oauthbearer.connections.max.reauth.ms=60000
             {listener}.oauthbearer.sasl.jaas.config={modules}.oauthbearer.OAuthBearerLoginModule required \
             unsecuredLoginStringClaim_sub=\"broker\";"
        )
    }
}

/// How long a token of [`Login::OAuth`] lasts.
pub const TOKEN_SECONDS: i64 = 5;

/// Starts an OAuth server for one client, whose tokens are not signed, and gives its URL.
fn issue_tokens() -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (url, login) =
        (format!("http://{}/token", listener.local_addr()?), BASE64_STANDARD.encode(format!("oauth:{PASSWORD}")));
    thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let head = BufReader::new(&connection).lines().map_while(|line| line.ok().filter(|line| !line.is_empty()));
            let is_known = head.filter(|line| line.ends_with(&login)).count() > 0;
            let claims = json!({"sub": "oauth", "exp": jiff::Timestamp::now().as_second() + TOKEN_SECONDS});
            let [header, claims] =
                [json!({"alg": "none"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
            let (status, body) =
                if is_known { (200, json!({"access_token": format!("{header}.{claims}.")})) } else { (401, json!({})) };
            let body = body.to_string();
            _ = write!(
                connection,
                "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
            _ = std::io::copy(&mut connection, &mut std::io::sink());
        }
    });
    Ok(url)
}

impl Kafka {
    /// Each ACL is as in `Read on Topic orders`. A name that ends in `*` is a prefix.
    pub fn allow(&self, login: Login, acls: impl IntoIterator<Item: AsRef<std::ffi::OsStr>>) -> Result<()> {
        let mut python = Command::new(tools::confluent_python()?);
        python.arg("-B").arg(root().join("tests/rig/confluent/allow.py"));
        tools::run(python.args([&self.address, login.principal()]).args(acls)).map(drop)
    }
}
