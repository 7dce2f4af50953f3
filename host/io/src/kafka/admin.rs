//! Admin requests that the safe wrapper lacks, or has only on a client of their own.

use std::{
    collections::HashMap,
    ffi::{CStr, CString, c_char},
    ptr, slice,
};

use rdkafka::{TopicPartitionList, bindings as sys, error::RDKafkaErrorCode as Code};

use super::{Acl, Operation, REQUEST_TIMEOUT, TopicShape, fault, fault_needing};
use crate::Result;

/// Frees a librdkafka object when dropped.
pub(super) struct Owned<T>(pub *mut T, pub unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the pointer came from librdkafka with this as its destructor, and is freed only here.
            unsafe { self.1(self.0) }
        }
    }
}

/// # Safety
/// `text` is a C string.
pub(super) unsafe fn owned_text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// Sends a request, and waits for the event that answers it.
///
/// # Safety
/// `client` is a live client.
unsafe fn request(
    client: *mut sys::rd_kafka_t,
    doing: &str,
    operation: sys::rd_kafka_admin_op_t,
    send: impl FnOnce(*mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
) -> Result<Owned<sys::rd_kafka_event_t>> {
    let mut unused = [0; 256];
    // SAFETY: the objects live until the end of the block. The request's time-out guarantees an event.
    unsafe {
        let queue = Owned(sys::rd_kafka_queue_new(client), sys::rd_kafka_queue_destroy);
        let options = Owned(sys::rd_kafka_AdminOptions_new(client, operation), sys::rd_kafka_AdminOptions_destroy);
        let timeout = REQUEST_TIMEOUT.as_millis() as i32;
        sys::rd_kafka_AdminOptions_set_request_timeout(options.0, timeout, unused.as_mut_ptr(), unused.len());
        send(options.0, queue.0);
        let event = Owned(sys::rd_kafka_queue_poll(queue.0, 2 * timeout), sys::rd_kafka_event_destroy);
        if event.0.is_null() {
            return Err(fault(doing, None, "no answer"));
        }
        match Code::from(sys::rd_kafka_event_error(event.0)) {
            Code::NoError => Ok(event),
            code => Err(fault(doing, Some(code), owned_text(sys::rd_kafka_event_error_string(event.0)))),
        }
    }
}

/// # Safety
/// `items` is an array of `count` pointers that outlives `'a`.
unsafe fn array<'a, T>(items: *mut *const T, count: usize) -> &'a [*const T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(items, count) } }
}

/// The topics that exist, by name. Their rights cost the broker more, and are left out unless asked for.
///
/// # Safety
/// `client` is a live client.
pub(super) unsafe fn describe_topics(
    client: *mut sys::rd_kafka_t,
    names: &[&str],
    with_rights: bool,
) -> Result<HashMap<String, TopicShape>> {
    let names: Vec<CString> = names.iter().flat_map(|&name| CString::new(name)).collect();
    let (mut pointers, mut shapes): (Vec<_>, _) = (names.iter().map(|name| name.as_ptr()).collect(), HashMap::new());
    // SAFETY: the names are copied by the first call. What the event lends is copied before it is freed.
    unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let topics = Owned(topics, sys::rd_kafka_TopicCollection_destroy);
        let operation = sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let send = |options: *mut _, queue| {
            let error = sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, with_rights.into());
            drop(Owned(error, sys::rd_kafka_error_destroy));
            sys::rd_kafka_DescribeTopics(client, topics.0, options, queue);
        };
        let event = request(client, "describing topics", operation, send)?;
        let mut count = 0;
        let described =
            sys::rd_kafka_DescribeTopics_result_topics(sys::rd_kafka_event_DescribeTopics_result(event.0), &mut count);
        for &topic in array(described, count) {
            let (name, mut partitions) = (owned_text(sys::rd_kafka_TopicDescription_name(topic)), 0);
            match Code::from(sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(topic))) {
                Code::NoError => {}
                Code::UnknownTopicOrPartition => continue,
                code => {
                    let acl = Acl::topic(Operation::Describe, &name);
                    return Err(fault_needing(format_args!("describing the topic {name}"), Some(code), code, &[acl]));
                }
            }
            let first = array(sys::rd_kafka_TopicDescription_partitions(topic, &mut partitions), partitions).first();
            let (mut replicas, mut allowed) = (0, 0);
            first.inspect(|&&first| _ = sys::rd_kafka_TopicPartitionInfo_replicas(first, &mut replicas));
            let rights = sys::rd_kafka_TopicDescription_authorized_operations(topic, &mut allowed);
            let rights = (!rights.is_null()).then(|| slice::from_raw_parts(rights, allowed));
            let rights = rights.map(|rights| rights.iter().filter_map(|&right| Operation::of(right)).collect());
            // Kafka's own tools print ids in the URL-safe alphabet.
            let id = owned_text(sys::rd_kafka_Uuid_base64str(sys::rd_kafka_TopicDescription_topic_id(topic)));
            let id = id.replace('+', "-").replace('/', "_");
            shapes.insert(name, TopicShape { id, partitions: partitions as i32, replicas, rights });
        }
    }
    Ok(shapes)
}

/// For each partition, the answer to the timestamp or special value that the list has as its offset.
///
/// # Safety
/// `client` is a live client.
pub(super) unsafe fn list_offsets(
    client: *mut sys::rd_kafka_t,
    partitions: &TopicPartitionList,
    isolation: sys::rd_kafka_IsolationLevel_t,
) -> Result<HashMap<(String, i32), i64>> {
    let mut offsets = HashMap::new();
    // SAFETY: the list is copied by the call. What the event lends is copied before it is freed.
    unsafe {
        let send = |options, queue| {
            drop(Owned(
                sys::rd_kafka_AdminOptions_set_isolation_level(options, isolation),
                sys::rd_kafka_error_destroy,
            ));
            sys::rd_kafka_ListOffsets(client, partitions.ptr(), options, queue);
        };
        let event = request(client, "listing offsets", sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_LISTOFFSETS, send)?;
        let mut count = 0;
        let infos = sys::rd_kafka_ListOffsets_result_infos(sys::rd_kafka_event_ListOffsets_result(event.0), &mut count);
        for &info in array(infos, count) {
            let found = &*sys::rd_kafka_ListOffsetsResultInfo_topic_partition(info);
            let (topic, partition) = (owned_text(found.topic), found.partition);
            // If the request to a partition's leader fails, librdkafka leaves it with no error and this offset.
            let is_unanswered = found.offset == i64::from(sys::RD_KAFKA_OFFSET_INVALID);
            match Code::from(found.err) {
                Code::NoError if is_unanswered => {
                    return Err(fault(format_args!("listing the offsets of {topic}:{partition}"), None, "no answer"));
                }
                Code::NoError => offsets.insert((topic, partition), found.offset),
                code => {
                    return Err(fault(format_args!("listing the offsets of {topic}:{partition}"), Some(code), code));
                }
            };
        }
    }
    Ok(offsets)
}

/// # Safety
/// `client` is a live client.
pub(super) unsafe fn delete_records(
    client: *mut sys::rd_kafka_t,
    topic: &str,
    partition: i32,
    before: i64,
) -> Result<()> {
    let (doing, list) = (format!("trimming {topic}:{partition}"), partition_list([(topic, partition, before)]));
    // SAFETY: the list and the request are copied by their calls. The event's list is read before the event is freed.
    let code = unsafe {
        let mut deletion = Owned(sys::rd_kafka_DeleteRecords_new(list.ptr()), sys::rd_kafka_DeleteRecords_destroy);
        let send = |options: *mut _, queue| sys::rd_kafka_DeleteRecords(client, &mut deletion.0, 1, options, queue);
        let event = request(client, &doing, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DELETERECORDS, send)?;
        let done = &*sys::rd_kafka_DeleteRecords_result_offsets(sys::rd_kafka_event_DeleteRecords_result(event.0));
        if done.cnt > 0 { Code::from((*done.elems).err) } else { Code::UnknownPartition }
    };
    match code {
        Code::NoError => Ok(()),
        code => Err(fault_needing(doing, Some(code), code, &[Acl::topic(Operation::Delete, topic)])),
    }
}

/// The client id of each member of a group. It fails unless `broker` is the group's coordinator.
///
/// librdkafka must not be left to find that: it aborts the process if the request times out just before it has.
///
/// # Safety
/// `client` is a live client.
pub(super) unsafe fn group_members(client: *mut sys::rd_kafka_t, group: &str, broker: i32) -> Result<Vec<String>> {
    let (doing, name) = (format!("describing the group {group}"), CString::new(group).expect("names are checked"));
    // SAFETY: the name is copied by the call. What the event lends is copied before it is freed.
    unsafe {
        let send = |options: *mut _, queue| {
            sys::rd_kafka_AdminOptions_set_broker(options, broker, [0].as_mut_ptr(), 1);
            sys::rd_kafka_DescribeConsumerGroups(client, &mut name.as_ptr(), 1, options, queue)
        };
        let event = request(client, &doing, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS, send)?;
        let (result, mut count) = (sys::rd_kafka_event_DescribeConsumerGroups_result(event.0), 0);
        let groups = array(sys::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count), count);
        let &described = groups.first().ok_or_else(|| fault(&doing, None, "no answer"))?;
        match Code::from(sys::rd_kafka_error_code(sys::rd_kafka_ConsumerGroupDescription_error(described))) {
            Code::NoError => {}
            Code::GroupIdNotFound => return Ok(Vec::new()),
            code => return Err(fault_needing(doing, Some(code), code, &[Acl::group(Operation::Read, group)])),
        }
        let member = |index| sys::rd_kafka_ConsumerGroupDescription_member(described, index);
        let members = (0..sys::rd_kafka_ConsumerGroupDescription_member_count(described)).map(member);
        Ok(members.map(|member| owned_text(sys::rd_kafka_MemberDescription_client_id(member))).collect())
    }
}

/// A list of partitions with raw offsets.
pub(super) fn partition_list<'a>(partitions: impl IntoIterator<Item = (&'a str, i32, i64)>) -> TopicPartitionList {
    let list = TopicPartitionList::new();
    for (topic, partition, offset) in partitions {
        let topic = CString::new(topic).expect("topic names are checked");
        // SAFETY: the list copies the name, and returns its new element, which is written before the next call.
        unsafe {
            ptr::write(
                &raw mut (*sys::rd_kafka_topic_partition_list_add(list.ptr(), topic.as_ptr(), partition)).offset,
                offset,
            )
        }
    }
    list
}
