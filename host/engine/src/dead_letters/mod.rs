//! A dead letter is the record as it was read, with Kafka Connect's error headers and Weir's after its own. Those
//! also say all that it takes to send it through the pipeline again.

mod read;
mod replay;
mod write;

pub use read::{Letter, Letters};
pub(crate) use replay::push_return;
pub(crate) use write::write;

/// Weir's headers start with these three, if the record has an origin, and then [`PIPELINE`].
const ORIGIN: [&str; 3] = ["__connect.errors.topic", "__connect.errors.partition", "__connect.errors.offset"];
const PIPELINE: &str = "__connect.errors.connector.name";
const STAGE: &str = "__connect.errors.stage";
const MESSAGE: &str = "__connect.errors.exception.message";
const REASON: &str = "weir.reason";
const TIMESTAMP: &str = "weir.timestamp";
const OPERATOR: &str = "weir.operator";
const MADE_BY: &str = "weir.made-by";
const PASSED: &str = "weir.passed";
const VALUE: &str = "weir.value";
const KEY: &str = "weir.key";
const HEADERS: &str = "weir.headers";
const OP: &str = "weir.op";
const OUTPUT: &str = "weir.output";
const EVENT_TIME: &str = "weir.event-time";

/// Connect's name for the sink's stage.
const AT_SINK: &str = "TASK_PUT";
