use std::{collections::BTreeMap, ops::Deref, sync::Arc, time::Duration};

use rdkafka::{
    ClientConfig, ClientContext,
    bindings::rd_kafka_t,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    error::KafkaError,
};

use super::oauth::{Subscription, Tokens};
use crate::{Fault, OrFault, Result};

const FETCH_BYTES: usize = 4 << 20;
const LONGEST_SILENCE: Duration = Duration::from_secs(20);
/// What the guarantees rest on, and so cannot be set.
const RESERVED: [&str; 14] = [
    "acks",
    "auto.commit.enable",
    "auto.offset.reset",
    "bootstrap.servers",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "isolation.level",
    "metadata.broker.list",
    "request.required.acks",
    "transactional.id",
];
/// librdkafka's other names for properties that Weir tunes. Of two names in one config, either may win.
const ALIASES: [(&str, &str); 3] = [
    ("compression.codec", "compression.type"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("queue.buffering.max.ms", "linger.ms"),
];

/// How to reach a cluster.
#[derive(Clone)]
pub struct Settings {
    pub(super) brokers: String,
    properties: BTreeMap<String, String>,
    tokens: Option<Arc<Tokens>>,
}

/// One of librdkafka's clients, with what keeps it logged in.
pub(super) struct LoggedIn<T> {
    // Ended before the client.
    _tokens: Option<Subscription>,
    pub client: T,
}

impl<T> Deref for LoggedIn<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.client
    }
}

impl Settings {
    /// `properties` are librdkafka's, and override Weir's tuning.
    pub fn new(brokers: &str, mut properties: BTreeMap<String, String>) -> Result<Self> {
        if let Some(name) = properties.keys().find(|name| RESERVED.contains(&name.trim_start_matches("topic."))) {
            return Err(Fault::fatal(format_args!("the Kafka property `{name}` is Weir's to set")));
        }
        if properties.iter().any(|(name, value)| name.ends_with("partitioner") && value == "random") {
            return Err(Fault::fatal("the Kafka property `partitioner=random` would put a key's records out of order"));
        }
        for (alias, name) in ALIASES {
            properties.remove(alias).map(|value| properties.entry(name.into()).or_insert(value));
        }
        let settings = Self { brokers: brokers.to_owned(), tokens: Tokens::take_from(&mut properties)?, properties };
        match settings.config([]).create_native_config() {
            // Its own message would show the value, which may be a password.
            Err(KafkaError::ClientConfig(_, why, name, _)) => {
                Err(Fault::fatal(format_args!("the Kafka property `{name}`: {why}")))
            }
            _ => Ok(settings),
        }
    }

    /// Long enough for a slow checkpoint; short enough that a dead host does not hold readers up for long.
    pub fn transaction_timeout(&self, interval: Duration) -> Duration {
        let chosen = self.properties.get("transaction.timeout.ms").and_then(|millis| millis.parse().ok());
        chosen.map_or((interval * 4).clamp(Duration::from_secs(120), Duration::from_secs(900)), Duration::from_millis)
    }

    /// `native` gives the handle that the client owns.
    pub(super) fn create<C: ClientContext + Default, T: FromClientConfigAndContext<C>>(
        &self,
        config: &ClientConfig,
        native: impl FnOnce(&T) -> *mut rd_kafka_t,
    ) -> Result<LoggedIn<T>> {
        let client = config.create_with_context(C::default()).or_fatal("the Kafka settings")?;
        // SAFETY: `LoggedIn` drops the subscription first.
        let _tokens = self.tokens.as_ref().map(|tokens| unsafe { tokens.subscribe(native(&client)) }).transpose()?;
        Ok(LoggedIn { _tokens, client })
    }

    pub(super) fn consumer(&self, group: &str, patience: Duration, partitions: usize) -> ClientConfig {
        // Each fetch costs the broker much. But one with room for many partitions keeps their times together.
        let of_each = (FETCH_BYTES / partitions.max(1)).clamp(256 << 10, 1 << 20);
        // librdkafka refuses a fetch that is smaller than this.
        let largest = self.properties.get("message.max.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
        self.config([
            ("group.id", group),
            ("socket.timeout.ms", "15000"),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", "true"),
            ("check.crcs", "true"),
            ("max.partition.fetch.bytes", &of_each.to_string()),
            ("fetch.max.bytes", &FETCH_BYTES.max(largest).to_string()),
            ("queued.min.messages", "10000"),
            ("queued.max.messages.kbytes", "16384"),
            ("fetch.queue.backoff.ms", "1"),
            ("fetch.wait.max.ms", &patience.as_millis().to_string()),
            ("fetch.error.backoff.ms", "100"),
        ])
    }

    pub(super) fn producer(&self, id: &str, timeout: Duration, batch_bytes: usize) -> ClientConfig {
        let mut config = self.config([
            ("transactional.id", id),
            // By default a broker that has frozen is waited for as long as the transaction may last.
            ("socket.timeout.ms", &(timeout.min(LONGEST_SILENCE).as_millis() * 9 / 10).to_string()),
            ("transaction.timeout.ms", &timeout.as_millis().to_string()),
            ("partitioner", "murmur2_random"),
            ("compression.type", "lz4"),
            ("linger.ms", "20"),
            ("batch.size", &batch_bytes.to_string()),
            ("message.max.bytes", "100000000"),
            ("queue.buffering.max.kbytes", "73728"),
            ("queue.buffering.max.messages", "20000"),
            ("delivery.report.only.error", "true"),
            ("allow.auto.create.topics", "false"),
            ("retry.backoff.ms", "10"),
        ]);
        // The producer reads these lines.
        let debug = self.properties.get("debug").map_or("eos".into(), |asked| format!("{asked},eos"));
        config.set("debug", debug).set_log_level(RDKafkaLogLevel::Debug);
        config
    }

    pub(super) fn is_verbose(&self) -> bool {
        self.properties.contains_key("debug")
    }

    pub(super) fn config<const N: usize>(&self, tuning: [(&str, &str); N]) -> ClientConfig {
        let common = [
            ("bootstrap.servers", &*self.brokers),
            ("client.id", "weir"),
            ("reconnect.backoff.ms", "20"),
            ("reconnect.backoff.max.ms", "1000"),
            // Nothing else tells a client that a silent broker's partitions have moved.
            ("topic.metadata.refresh.interval.ms", "10000"),
            ("metadata.max.age.ms", "900000"),
        ];
        // OpenSSL is built in, and does not know where this system keeps its certificates unless its variables say.
        let is_told = ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().any(|name| std::env::var_os(name).is_some());
        let common = common.into_iter().chain((!is_told).then_some(("ssl.ca.location", "probe")));
        let chosen = self.properties.iter().map(|(name, value)| (&**name, &**value));
        let mut config = ClientConfig::new();
        common.chain(tuning).chain(chosen).for_each(|(name, value)| _ = config.set(name, value));
        config.set_log_level(if self.is_verbose() { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Emerg });
        config
    }
}
