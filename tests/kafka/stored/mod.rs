//! What earlier builds stored still runs, and what a later one stores is refused. `tests/stored/README.md` describes the
//! fixtures.

mod files;
mod fixture;
mod newer;
mod resume;
mod servers;
mod tasks;
mod versions;
mod write;
