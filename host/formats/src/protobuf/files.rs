//! Compiles a schema's files, which are `.proto` text or, as a registry gives them, descriptors in base64.

use std::collections::HashMap;

use prost_reflect::{FileDescriptor, prost::Message, prost_types::FileDescriptorProto};
use protox::{
    Compiler,
    file::{File, FileResolver, GoogleFileResolver},
};
use weir_core::format::SchemaText;

use crate::scalar::from_base64;

/// A registry knows these without a reference, as it does `google/protobuf`. Each has its package and its types.
const KNOWN: [(&str, &str, &str); 13] = [
    (
        "confluent/meta.proto",
        "confluent",
        r#"import "google/protobuf/descriptor.proto";
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    ("confluent/type/decimal.proto", "confluent.type", "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"),
    ("confluent/types/decimal.proto", "confluent.types", r#"import public "confluent/type/decimal.proto";"#),
    ("google/type/date.proto", "google.type", "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }"),
    (
        "google/type/timeofday.proto",
        "google.type",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    ("google/type/money.proto", "google.type", "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }"),
    ("google/type/latlng.proto", "google.type", "message LatLng { double latitude = 1; double longitude = 2; }"),
    ("google/type/decimal.proto", "google.type", "message Decimal { string value = 1; }"),
    ("google/type/fraction.proto", "google.type", "message Fraction { int64 numerator = 1; int64 denominator = 2; }"),
    (
        "google/type/interval.proto",
        "google.type",
        r#"import "google/protobuf/timestamp.proto";
        message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }"#,
    ),
    (
        "google/type/datetime.proto",
        "google.type",
        r#"import "google/protobuf/duration.proto";
        message DateTime {
          int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5; int32 seconds = 6;
          int32 nanos = 7;
          oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; }
        }
        message TimeZone { string id = 1; string version = 2; }"#,
    ),
    (
        "google/type/dayofweek.proto",
        "google.type",
        "enum DayOfWeek { DAY_OF_WEEK_UNSPECIFIED = 0; MONDAY = 1; TUESDAY = 2; WEDNESDAY = 3; THURSDAY = 4; FRIDAY = 5;
         SATURDAY = 6; SUNDAY = 7; }",
    ),
    (
        "google/type/month.proto",
        "google.type",
        "enum Month { MONTH_UNSPECIFIED = 0; JANUARY = 1; FEBRUARY = 2; MARCH = 3; APRIL = 4; MAY = 5; JUNE = 6; JULY = 7;
         AUGUST = 8; SEPTEMBER = 9; OCTOBER = 10; NOVEMBER = 11; DECEMBER = 12; }",
    ),
];
const MAIN: &str = "schema.proto";

struct Texts(HashMap<String, String>);

impl Texts {
    fn add(&mut self, imports: &[SchemaText]) {
        for import in imports {
            self.0.insert(import.name.clone(), import.text.clone());
            self.add(&import.imports);
        }
    }
}

impl FileResolver for Texts {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match (self.0.get(name), KNOWN.iter().find(|(own, ..)| *own == name)) {
            (Some(text), _) => open(name, text),
            (None, Some((_, package, types))) => {
                File::from_source(name, &format!(r#"syntax = "proto3"; package {package}; {types}"#))
            }
            (None, None) => GoogleFileResolver::new().open_file(name),
        }
    }
}

fn open(name: &str, text: &str) -> Result<File, protox::Error> {
    let Some(bytes) = from_base64(text.trim()).filter(|bytes| !bytes.is_empty()) else {
        // The parser recurses without a limit of its own.
        let depths = text.bytes().scan(0, |depth: &mut usize, byte| {
            *depth = (*depth + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
            Some(*depth)
        });
        let is_deep = depths.max() > Some(crate::MAX_DEPTH);
        return if is_deep {
            Err(protox::Error::new("it is nested more than 100 deep"))
        } else {
            File::from_source(name, text)
        };
    };
    let descriptor = FileDescriptorProto::decode(&*bytes).map_err(protox::Error::new)?;
    Ok(FileDescriptorProto { name: Some(name.to_owned()), ..descriptor }.into())
}

pub fn compile(file: &SchemaText) -> Result<FileDescriptor, String> {
    let mut texts = Texts([(MAIN.to_owned(), file.text.clone())].into());
    texts.add(&file.imports);
    let mut compiler = Compiler::with_file_resolver(texts);
    // Only its `Debug` has the line.
    compiler.open_file(MAIN).map_err(|error| format!("{error:?}").replace(&format!("{MAIN}:"), "line "))?;
    Ok(compiler.descriptor_pool().get_file_by_name(MAIN).expect("it was just compiled"))
}

/// The files that a schema imports and that are not built in. None if it is no Protobuf.
pub fn imports(text: &str) -> Vec<String> {
    let all = open(MAIN, text).map(|file| file.file_descriptor_proto().dependency.clone()).unwrap_or_default();
    all.into_iter().filter(|name| Texts(HashMap::new()).open_file(name).is_err()).collect()
}
