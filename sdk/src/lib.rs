//! Write a Weir plugin: implement [`Operator`], one record at a time, and [`export!`] it.
//!
//! ```
//! use serde::Deserialize;
//! use weir_sdk::prelude::*;
//!
//! /// Adds each customer's running total to their orders.
//! struct RunningTotal {
//!     totals: KeyedState<Decimal>,
//! }
//!
//! #[derive(Deserialize, JsonSchema)]
//! struct Config {
//!     /// How long a customer's total outlives their last order.
//!     ttl: Ttl,
//! }
//!
//! #[derive(Deserialize)]
//! struct Order {
//!     amount: Decimal,
//! }
//!
//! impl Operator for RunningTotal {
//!     type Config = Config;
//!     type Input<'a> = Order;
//!
//!     fn open(config: Config, setup: &mut Setup) -> Result<Self> {
//!         Ok(Self { totals: setup.keyed("totals", config.ttl) })
//!     }
//!
//!     fn process(&mut self, order: Order, cx: &mut Context) -> Result<()> {
//!         let total = self.totals.update(cx, |total| *total += &order.amount);
//!         cx.keep().set("total", total)?;
//!         Ok(())
//!     }
//! }
//!
//! weir_sdk::export!(RunningTotal);
//!
//! # fn main() -> Result<()> {
//! use weir_sdk::testing::{Harness, json};
//!
//! let mut harness = Harness::<RunningTotal>::open(json!({"ttl": "30d"}), &["customer"])?;
//! harness.push(0, json!({"customer": 7, "amount": 0.1}))?;
//! harness.restart()?;
//! harness.push(1, json!({"customer": 7, "amount": 0.2}))?;
//! assert_eq!(harness.take_output()[1]["total"], json!(0.3));
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod condition;
mod config;
mod context;
mod decimal;
#[cfg(target_arch = "wasm32")]
#[doc(hidden)]
pub mod guest;
mod key;
mod operator;
mod runtime;
mod setup;
mod state;
#[cfg(not(target_arch = "wasm32"))]
pub mod testing;
#[cfg(feature = "times")]
pub mod time;
mod value;
#[cfg(feature = "windows")]
pub mod window;

pub use anyhow::{Error, Result, anyhow, bail, ensure};
pub use condition::Condition;
pub use config::{Duration, Ttl, invalid};
pub use context::{Context, Kept, check_settable};
pub use decimal::Decimal;
pub use key::Key;
pub use log;
pub use operator::{Operator, stop};
pub use schemars::{self, JsonSchema};
pub use setup::{Counter, Field, Setup, SideOutput};
pub use state::{KeyedState, ListState, MapState, OperatorState, Snapshot, Timers};
pub use value::Value;
pub use weir_wit::{END_OF_TIME, Kind, Millis, change::Op, path::split as split_path};

/// All that most plugins use.
pub mod prelude {
    pub use crate::{
        Context, Counter, Decimal, Duration, Field, JsonSchema, Key, KeyedState, Kind, ListState, MapState, Millis, Op,
        Operator, OperatorState, Result, Setup, SideOutput, Snapshot, Timers, Ttl, Value, anyhow, bail, ensure,
        invalid, log, schemars,
    };
}

/// Makes an [`Operator`] the crate's plugin, under the crate's name and version.
#[macro_export]
macro_rules! export {
    ($operator:ty) => {
        #[cfg(target_arch = "wasm32")]
        #[allow(unsafe_code)]
        const _: () = {
            struct Plugin;

            impl $crate::guest::Package for Plugin {
                type Operator = $operator;
                const NAME: &str = env!("CARGO_PKG_NAME");
                const VERSION: &str = env!("CARGO_PKG_VERSION");
            }

            type Exported = $crate::guest::Exported<Plugin>;
    $crate::guest::bindings::export_plugin!(Exported with_types_in $crate::guest::bindings);
        };

        // Native builds export nothing, but the operator is not dead code.
        #[cfg(not(target_arch = "wasm32"))]
        const _: () = {
            let _ = $crate::testing::Harness::<$operator>::open;
        };
    };
}
