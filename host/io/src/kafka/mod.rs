//! Kafka, through librdkafka. `unsafe` is for the calls that its safe wrapper lacks or makes slow.

#![allow(unsafe_code)]

mod acl;
mod admin;
mod cluster;
mod commits;
mod group;
mod interface;
mod message;
mod oauth;
mod partitioner;
mod probes;
mod reader;
mod registers;
mod scan;
mod settings;
mod topics;
mod writer;

use std::{fmt::Display, sync::Mutex, time::Duration};

pub use acl::{Acl, Operation, Resource};
pub use cluster::Cluster;
pub use commits::{LastCommit, last_commits};
pub use group::Membership;
pub use interface::{EVENTS_AT_ONCE, Event, Kafka, Outgoing, Place, Reader, TopicShape, Writer};
pub use message::{Fetched, Message};
pub use partitioner::partition_of;
use rdkafka::{
    ClientContext,
    consumer::ConsumerContext,
    error::{KafkaError, RDKafkaErrorCode as Code},
};
pub use registers::{Register, Registers};
pub use scan::scan;
pub use settings::Settings;
pub use topics::{Destination, Destinations};

use crate::Fault;

/// For a question to the cluster.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Keeps the client's last complaint, which says more than the time-out that follows it.
#[derive(Default)]
struct Complaints(Mutex<Option<String>>);

impl Complaints {
    fn take(&self) -> Option<String> {
        self.0.lock().expect("no holder panics").take()
    }
}

impl ClientContext for Complaints {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            *self.0.lock().expect("no holder panics") = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Complaints {}

/// Any error passes, except those that only a change of settings, rights or data mends. A record that is refused
/// for its size or its time passes too: the next attempt reads the topic's limits again, and makes it a dead letter.
fn fault(doing: impl Display, code: Option<Code>, detail: impl Display) -> Fault {
    let lasting = matches!(
        code,
        Some(
            Code::TopicAuthorizationFailed
                | Code::GroupAuthorizationFailed
                | Code::ClusterAuthorizationFailed
                | Code::TransactionalIdAuthorizationFailed
                | Code::InvalidTransactionTimeout
                | Code::InvalidTopic
                | Code::InvalidConfig
                | Code::InvalidReplicationFactor
                | Code::PolicyViolation
                | Code::UnsupportedVersion
                | Code::UnsupportedFeature
                | Code::MessageBatchTooLarge
                | Code::InvalidRecord
                | Code::BadCompression
                | Code::NotImplemented
        )
    );
    let message = format!("{doing}: {detail}");
    if lasting { Fault::Fatal(message) } else { Fault::Passing(message) }
}

trait OrKafkaFault<T>: Sized {
    /// `acls` are those that the call needs, so that a refusal can name the one that is missing.
    fn or_fault_needing(self, doing: impl Display, acls: &[Acl]) -> crate::Result<T>;

    fn or_fault(self, doing: impl Display) -> crate::Result<T> {
        self.or_fault_needing(doing, &[])
    }
}

impl<T> OrKafkaFault<T> for Result<T, KafkaError> {
    fn or_fault_needing(self, doing: impl Display, acls: &[Acl]) -> crate::Result<T> {
        self.map_err(|error| fault_needing(doing, error.rdkafka_error_code(), &error, acls))
    }
}

fn fault_needing(doing: impl Display, code: Option<Code>, detail: impl Display, acls: &[Acl]) -> Fault {
    match acls.iter().find(|acl| Some(acl.refusal()) == code) {
        Some(missing) => Fault::fatal(format_args!("{doing}: Weir's Kafka user lacks the ACL {missing}")),
        None => fault(doing, code, detail),
    }
}
