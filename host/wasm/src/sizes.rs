//! Bounds what a plugin says about itself, since the host keeps that, and copies it into messages and checkpoints.

use bytesize::ByteSize;

use crate::bindings::exports::weir::plugin::operator::{Description, Needs};

const MOST_BYTES: ByteSize = ByteSize::mib(1);
const LONGEST_VERSION: usize = 128;

pub fn check_description(description: &Description) -> Result<(), String> {
    let Description { version, migrates_from, config_schema, .. } = description;
    if version.len() > LONGEST_VERSION {
        return Err(format!("its version is longer than {LONGEST_VERSION} bytes"));
    }
    check("describe", size_of_val(&**migrates_from) + config_schema.len())
}

pub fn check_needs(needs: &Needs) -> Result<(), String> {
    let of_lookups = needs.lookups.iter().flat_map(|lookup| lookup.by.iter().chain([&lookup.table]));
    let texts = needs.fields.iter().chain(of_lookups).chain(&needs.state_settings);
    check("open", texts.map(|text| size_of::<String>() + text.len()).sum())
}

fn check(call: &str, bytes: usize) -> Result<(), String> {
    if bytes as u64 <= MOST_BYTES.0 { Ok(()) } else { Err(format!("it answered `{call}` with over {MOST_BYTES}")) }
}
