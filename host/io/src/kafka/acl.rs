//! Kafka's rights, under the names that its own tools give them.

use std::fmt;

use rdkafka::{bindings::rd_kafka_AclOperation_t as Native, error::RDKafkaErrorCode as Code};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    DescribeConfigs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Topic,
    Group,
    TransactionalId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acl {
    pub operation: Operation,
    pub resource: Resource,
    pub name: String,
}

impl Operation {
    pub(super) fn of(native: Native) -> Option<Self> {
        match native {
            Native::RD_KAFKA_ACL_OPERATION_READ => Some(Self::Read),
            Native::RD_KAFKA_ACL_OPERATION_WRITE => Some(Self::Write),
            Native::RD_KAFKA_ACL_OPERATION_CREATE => Some(Self::Create),
            Native::RD_KAFKA_ACL_OPERATION_DELETE => Some(Self::Delete),
            Native::RD_KAFKA_ACL_OPERATION_ALTER => Some(Self::Alter),
            Native::RD_KAFKA_ACL_OPERATION_DESCRIBE => Some(Self::Describe),
            Native::RD_KAFKA_ACL_OPERATION_DESCRIBE_CONFIGS => Some(Self::DescribeConfigs),
            _ => None,
        }
    }
}

impl Acl {
    pub fn topic(operation: Operation, name: &str) -> Self {
        Self { operation, resource: Resource::Topic, name: name.to_owned() }
    }

    pub fn group(operation: Operation, name: &str) -> Self {
        Self { operation, resource: Resource::Group, name: name.to_owned() }
    }

    /// What Kafka answers if it is missing.
    pub(super) fn refusal(&self) -> Code {
        match self.resource {
            Resource::Topic => Code::TopicAuthorizationFailed,
            Resource::Group => Code::GroupAuthorizationFailed,
            Resource::TransactionalId => Code::TransactionalIdAuthorizationFailed,
        }
    }
}

/// Such as `Read on Topic orders`.
impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} on {:?} {}", self.operation, self.resource, self.name)?;
        f.write_str(if self.operation == Operation::Describe { ", which Read and Write each include" } else { "" })
    }
}
