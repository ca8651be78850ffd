//! The `quayside` binary: the shells that carry out the cores' decisions, the API, and the command line.

mod api;
mod backup_file;
mod cli;
mod config;
mod data_folder;
mod dev;
mod http_headers;
mod load;
mod peer;
mod poster;
mod runtime;
mod serve;
mod transport;
mod workshop;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
