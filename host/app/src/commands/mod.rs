pub mod check;
pub mod run;
pub mod try_file;
