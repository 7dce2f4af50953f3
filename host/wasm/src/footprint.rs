//! What wasmtime allocates for an instance without asking the limiter: a slot for each import, export, global and segment
//! item of each core instance.

use wasmparser::{ElementItems, Instance, Parser, Payload, Result};

use crate::limits::MAX_INSTANCES;

const SLOT_BYTES: u64 = 48;

/// An upper estimate in bytes, as if each core instance were of the largest module.
pub fn of(component: &[u8]) -> Result<u64> {
    // The slots of each module or component that is being read, outermost first.
    let mut open = Vec::new();
    let (mut largest, mut instances) = (0, 0);
    for payload in Parser::new(0).parse_all(component) {
        match payload? {
            Payload::Version { .. } => open.push(0),
            Payload::End(_) => largest = largest.max(open.pop().unwrap_or(0)),
            // An inner component may itself be instantiated many times.
            Payload::InstanceSection(_) if open.len() > 1 => instances = MAX_INSTANCES,
            Payload::InstanceSection(section) => {
                for instance in section {
                    instances += usize::from(matches!(instance?, Instance::Instantiate { .. }));
                }
            }
            payload => *open.last_mut().expect("a version comes first") += slots_in(payload)?,
        }
    }
    Ok(largest * instances.min(MAX_INSTANCES) as u64 * SLOT_BYTES)
}

fn slots_in(payload: Payload) -> Result<u64> {
    let items = |items| match items {
        ElementItems::Functions(items) => items.count(),
        ElementItems::Expressions(_, items) => items.count(),
    };
    Ok(match payload {
        Payload::ImportSection(section) => section.into_imports().count() as u64,
        Payload::ExportSection(section) => section.count().into(),
        Payload::GlobalSection(section) => section.count().into(),
        Payload::DataSection(section) => section.count().into(),
        Payload::ComponentCanonicalSection(section) => section.count().into(),
        Payload::ElementSection(section) => {
            section.into_iter().map(|segment| Ok(1 + u64::from(items(segment?.items)))).sum::<Result<_>>()?
        }
        _ => 0,
    })
}
