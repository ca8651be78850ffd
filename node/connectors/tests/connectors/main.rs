//! Real folders and real databases.

/// Runs each of these functions of the calling module against both databases.
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(&crate::harness::Database::sqlite()) })*
        }
        mod postgres {
            $(#[test] fn $test() { super::$test(&crate::harness::Database::postgres()) })*
        }
    };
}

mod files;
mod harness;
mod headers;
mod ledger;
mod loads;
mod parts;
mod postgres;
mod rules;
mod sqlite;
mod tables;
