use std::process::Command;

/// Returns the exit status, and all that was printed.
fn sim(arguments: &[&str]) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_quayside-sim")).args(arguments).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stderr, output.stdout].concat()).unwrap())
}

fn trace(arguments: &[&str]) -> String {
    let (status, printed) = sim(arguments);
    assert_eq!(status, 0, "{printed}");
    printed.lines().last().unwrap().strip_prefix("trace ").unwrap().to_owned()
}

fn with_file<T>(text: &str, act: impl FnOnce(&str) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("scenario.toml");
    std::fs::write(&path, text).unwrap();
    act(path.to_str().unwrap())
}

#[test]
fn two_processes_give_the_same_traces() {
    assert_eq!(
        trace(&["--seeds", "500..560", "--threads", "1"]),
        trace(&["--seeds", "500..560", "--threads", "2"])
    );
    assert_ne!(trace(&["--seed", "1"]), trace(&["--seed", "2"]));
}

#[test]
fn a_printed_scenario_runs_as_its_seed_does() {
    let (_, text) = sim(&["--seed", "7", "--print"]);
    assert_eq!(with_file(&text, |path| trace(&[path])), trace(&["--seed", "7"]));
}

#[test]
fn a_failure_is_shrunk_and_its_command_replays_it() {
    // A consumer this slow cannot finish, with or without the crash.
    let text = r#"
        duration = "5s"
        queue = [{ prefetch = 1, work_time = "60s" }]
        fault = [{ kind = "crash", at = "1s" }]"#;
    with_file(text, |path| {
        let (status, printed) = sim(&[path]);
        assert_eq!(status, 1);
        assert!(printed.contains(&format!("replay: quayside-sim {path} --seed 0 --faults 0\n")), "{printed}");
        let (status, printed) = sim(&[path, "--seed", "0", "--faults", "0"]);
        assert!(status == 1 && printed.contains("all work finishes"), "{printed}");
    });
}

#[test]
fn the_report_keeps_names_as_text_and_loads_nothing() {
    let text = r#"
        title = "<script>1</script>"
        duration = "5s"
        queue = [{ name = "\"><img src=x>" }]
        fault = [{ kind = "crash", nodes = ["n2"], at = "1s", for = "1s" }]"#;
    let page = with_file(text, |path| {
        let report = format!("{path}.html");
        trace(&[path, "--report", &report]);
        std::fs::read_to_string(report).unwrap()
    });
    assert!(page.contains("&lt;script&gt;1") && page.contains("crash n2, from 1 s to 2 s"));
    assert!(!page.contains("<script") && !page.contains("<img") && !page.contains("http"));
}

#[test]
fn a_wrong_scenario_is_refused_with_the_place_and_the_cure() {
    let cases = [
        ("", "there is no workload"),
        ("nodse = 3", "unknown field `nodse`"),
        ("nodes = 0", "`nodes` is 0"),
        ("queue = [{ rate = nan }]", "queue \"queue\": `rate` is NaN"),
        ("queue = [{}, {}]", "two queues or streams are named"),
        (
            r#"queue = [{}]
            fault = [{ kind = "crash", at = "1s", nodes = ["n4"] }]"#,
            "fault 1 (crash): there is no node \"n4\"",
        ),
        (
            r#"queue = [{}]
            fault = [{ kind = "pause", at = "1s" }]"#,
            "it needs `for`",
        ),
        (
            r#"queue = [{}]
            fault = [{ kind = "loss", at = "1s", for = "1s" }]"#,
            "it needs `percent`",
        ),
        (
            r#"queue = [{}]
            fault = [{ kind = "crash", at = "1h" }]"#,
            "before the end of `duration`",
        ),
    ];
    for (text, expected) in cases {
        let (status, printed) = with_file(text, |path| sim(&[path]));
        assert!(status == 2 && printed.contains(expected), "{text}: {printed}");
    }
    assert_eq!(sim(&["--seeds", "5..5"]).0, 2);
}
