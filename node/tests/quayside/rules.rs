//! Rulesets, through `parse`, `load`, `stream test` and streams.

use std::fs;
use std::path::Path;
use std::process::Command;

use quayside_test_cluster::{query, stdout_of, stream_spec};
use quayside_test_postgres::Postgres;

use crate::{assert_says, cluster, inserted, outcome, quayside, run, typed};

const FEED: &str = "inbox/positions_20260302.csv";

fn copy_example(folder: &Path) {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../cluster-config/rules/.");
    stdout_of(Command::new("cp").arg("-r").arg(example).arg(folder));
}

fn edit(path: &Path, old: &str, new: &str) {
    fs::write(path, fs::read_to_string(path).unwrap().replace(old, new)).unwrap();
}

#[test]
fn the_example_parses_and_loads_into_both_databases() {
    let (folder, postgres) = (tempfile::tempdir().unwrap(), Postgres::start());
    copy_example(folder.path());
    let parse =
        quayside(folder.path(), &["parse", FEED, "--stream", "stream.toml", "--set", "parameter.fee_rate=1"]);
    assert_says(parse, 3, r#"{"id":2,"quantity":1200,"price":18.42,"fee":22104.00,"source_line":3,"kind""#);
    for url in [format!("sqlite:{}/w.db", folder.path().display()), postgres.url()] {
        let load = |file| quayside(folder.path(), &["load", file, "--stream", "stream.toml", "--into", &url]);
        assert_says(load(FEED), 3, "4 rows into bonds, equities");
        let bonds =
            query(&url, "SELECT id, issuer, as_of FROM bonds WHERE value IN (253437.5, 49050) ORDER BY id");
        assert_eq!(bonds, "1|Harbour Works|2026-03-02\n3|Lighthouse Power|2026-03-02");
        assert_eq!(
            query(&url, "SELECT id, fee, source_line FROM equities ORDER BY id"),
            "2|44.21|3\n5|4.23|6"
        );
        assert_eq!(query(&url, "SELECT line FROM quayside_failed ORDER BY line"), "7\n8");
        assert_says(load("issuers.csv"), 1, "lacks the column \"kind\", which the rule \"bonds\" needs");
    }
}

#[test]
fn stream_test_finds_each_kind_of_mistake_and_writes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let test = || quayside(folder.path(), &["stream", "test", "stream.toml"]);
    for (file, old, new, problem) in [
        ("rules.toml", "nominal * price", "nominal * prize", "rules line 25, column 50"),
        ("rules.toml", "from = \"quantity\"", "from = \"qty\"", "lacks the column \"qty\""),
        ("rules.toml", "value = 995", "value = 996", "row 1 of bonds has value"),
        ("rules.toml", "above the", "below the", "the failures are"),
        ("issuers.csv", "name", "title", "has no column \"name\""),
        ("stream.toml", "sqlite:", "sqlite:nowhere/", "there is no folder"),
        ("stream.toml", "\"inbox\"", "\"outbox\"", "cannot list"),
    ] {
        copy_example(folder.path());
        edit(&folder.path().join(file), old, new);
        assert_says(test(), 1, problem);
    }
    copy_example(folder.path());
    assert_says(test(), 3, r#"{"table":"bonds","row":{"id":1,"issuer_code":"HBR","issuer":"Harbour Works""#);
    let database = folder.path().join("warehouse.db");
    assert!(!database.exists());
    query(&format!("sqlite:{}", database.display()), "CREATE TABLE bonds (id integer)");
    let before = fs::read(&database).unwrap();
    assert_says(test(), 1, "has no column \"issuer_code\"");
    assert_eq!(fs::read(database).unwrap(), before);
}

#[test]
fn a_stream_s_rules_have_versions_and_an_invalid_one_changes_nothing() {
    let (_folder, mut cluster) = cluster(1);
    copy_example(&cluster.dir);
    edit(&cluster.dir.join("stream.toml"), "path =", "settle_ms = 0\npath =");
    run(&cluster, 0, "apply stream.toml");
    cluster.wait_for(0, "stream", |stream| inserted(stream) == 4 && stream["records"]["failed"] == 2);
    let samples = run(&cluster, 0, "parser stats positions");
    assert_eq!(
        samples.as_array().unwrap().iter().map(|it| it["unmatched"].as_u64().unwrap()).sum::<u64>(),
        1
    );

    let (rules, set) = (cluster.dir.join("rules.toml"), "stream set-rules positions rules.toml");
    let first = fs::read_to_string(&rules).unwrap();
    edit(&rules, "price / 100", "price / 10");
    assert_says(typed(&cluster, 0, &format!("{set} --if-version 2")), 1, "are at version 1");
    assert_eq!([(); 2].map(|()| run(&cluster, 0, set)["version"].clone()), [2, 2]);
    edit(&rules, "price / 10", "price /");
    assert_says(typed(&cluster, 0, set), 1, "rules line 25, column");
    assert_says(typed(&cluster, 0, "apply stream.toml"), 1, "rules line 25, column");
    assert_says(typed(&cluster, 0, "audit"), 0, "rules update");

    let (inbox, url) = (cluster.dir.join("inbox"), format!("sqlite:{}/warehouse.db", cluster.dir.display()));
    let deliver =
        |day, file: &str| fs::write(inbox.join(format!("positions_2026030{day}.csv")), file).unwrap();
    let file = "id,kind,issuer,quantity,price,status\n8,BOND,TDE,10,100,open\n";
    deliver(3, file);
    deliver(4, &file.replace("price", "px"));
    cluster.wait_for(0, "stream", |it| {
        inserted(it) == 5 && it.to_string().contains(r#"lacks the column \"price\""#)
    });
    assert_eq!(query(&url, "SELECT id FROM bonds WHERE value = 100"), "8");
    cluster.stop(0);
    cluster.restart(0);
    cluster.wait_for(0, "stream", |stream| inserted(stream) == 5);
    assert_eq!(run(&cluster, 0, "stream rules positions --versions"), serde_json::json!([1, 2]));
    assert_eq!(stdout_of(&mut typed(&cluster, 0, "stream rules positions --at 1")), first);
}

#[test]
fn a_lookup_s_outage_is_waited_out_and_its_password_never_shows() {
    let (postgres, (_folder, cluster)) = (Postgres::start(), cluster(1));
    query(&postgres.url(), "CREATE TABLE names AS SELECT 1 AS id, 'one' AS name");
    postgres.stop();
    let secret = postgres.url().replacen('@', ":sesame@", 1);
    assert!(secret.contains("sesame"));
    let rules = |source: &str| {
        let rule = "[[rule]]\nname = 'r'\nfields.id = {}\nfields.name = { lookup = 'l.name', by = 'id' }";
        let text = format!("parameters.db = '{secret}'\nlookup.l = {{ key = 'id', {source} }}\n{rule}");
        fs::write(cluster.dir.join("rules.toml"), text).unwrap();
    };
    rules("url = '${db}', table = 'names'");
    let url = format!("sqlite:{}/w.db", cluster.dir.display());
    let parser = format!("[stream.parser]\nrules = 'rules.toml'\nparameter.db = '{secret}'\n");
    let mut shown = cluster.apply(&(stream_spec("s", &url) + &parser));
    fs::write(cluster.dir.join("inbox/1.csv"), "id\n1\n").unwrap();
    shown += &cluster.wait_for(0, "stream", |stream| stream.to_string().contains("lookup l: ")).to_string();
    postgres.restart();
    assert_eq!(cluster.wait_for(0, "stream", |stream| inserted(stream) == 1)["records"]["failed"], 0);
    assert_eq!(query(&url, "SELECT * FROM s"), "1|one");

    let token = run(&cluster, 0, "token create viewer --role read-only --all-envs")["secret"].clone();
    for line in ["stream rules s", "audit", "parser list", "parser log s"] {
        let (status, text) =
            outcome(typed(&cluster, 0, &format!("{line} --json --token {}", token.as_str().unwrap())));
        assert_eq!(status, 0, "{text}");
        shown += &text;
    }
    assert!(shown.contains("postgres://(hidden)") && !shown.contains("sesame"), "{shown}");
    assert_says(typed(&cluster, 0, "stream rules s"), 0, "sesame");

    // A link is judged when the rules are stored, and again when it is read.
    let (link, set) = (cluster.dir.join("names.csv"), "stream set-rules s rules.toml");
    rules("file = 'names.csv'");
    run(&cluster, 0, set);
    std::os::unix::fs::symlink(cluster.data(0).join("admin.token"), link).unwrap();
    assert_says(typed(&cluster, 0, set), 1, "Quayside's own files");
    fs::write(cluster.dir.join("inbox/2.csv"), "id\n2\n").unwrap();
    cluster.wait_for(0, "stream", |stream| stream.to_string().contains("Quayside's own files"));
}
