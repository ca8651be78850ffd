use std::process::Command;

/// Runs SQL with the database's own client, so that what is read back owes nothing to Quayside. Columns are
/// separated by `|`.
pub fn query(url: &str, sql: &str) -> String {
    let mut command = match url.strip_prefix("sqlite:") {
        Some(path) => with("sqlite3", &["-cmd", ".timeout 30000", path]),
        None => with("psql", &["-XqAt", "-v", "ON_ERROR_STOP=1", url, "-c"]),
    };
    crate::stdout_of(command.arg(sql)).trim_end().to_owned()
}

fn with(program: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments);
    command
}
