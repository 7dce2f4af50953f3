pub mod check;
pub mod run;
pub mod savepoint;
pub mod try_file;
