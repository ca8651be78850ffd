//! Connectors and parsers: their statuses, retries, logs, statistics and number.

use std::fs;
use std::time::Duration;

use quayside_test_cluster::{Cluster, query, stream_spec, wait_for};
use quayside_test_postgres::Postgres;
use serde_json::Value;

use crate::streams::{sqlite, wait_for_rows};
use crate::{
    assert_each_trade_once, assert_says, cluster, column, inserted, run, run_all, typed, write_trades,
};

/// With more keys for the connector and for the parser.
pub fn spec_with(name: &str, url: &str, connector: &str, parser: &str) -> String {
    stream_spec(name, url)
        .replace("[stream.sink]", &format!("{connector}\n[stream.parser]\n{parser}\n[stream.sink]"))
}

pub fn wait_for_status(cluster: &Cluster, kind: &str, status: &str) -> Value {
    cluster.wait_for(0, kind, |item| item["status"] == status)
}

fn sum(samples: &Value, key: &str) -> f64 {
    samples.as_array().unwrap().iter().map(|sample| sample[key].as_f64().unwrap()).sum()
}

#[test]
fn a_users_stop_outlasts_restarts_and_so_do_logs_and_statistics() {
    let (_folder, mut cluster) = cluster(3);
    let url = sqlite(&cluster, "w");
    cluster.apply(&stream_spec("trades", &url));
    write_trades(&cluster.dir.join("inbox/a.csv"), 0..50_000);
    wait_for_rows(&cluster, 50_000);
    assert_says(typed(&cluster, 1, "parser stop trades"), 0, "parser trades: stopped");
    assert_says(typed(&cluster, 1, "parser stop trades"), 0, "parser trades: unchanged");
    wait_for_status(&cluster, "parser", "stopped");
    write_trades(&cluster.dir.join("inbox/b.csv"), 50_000..50_010);
    cluster.wait_for(0, "stream", |stream| stream["records"]["read"] == 50_010);
    wait_for("usage", || {
        (sum(&run(&cluster, 0, "parser stats trades"), "parser_usage_percent") > 0.0).then_some(())
    });

    (0..3).for_each(|node| cluster.kill(node));
    (0..3).for_each(|node| cluster.restart(node));
    wait_for_status(&cluster, "connector", "ready");
    cluster.apply(&stream_spec("trades", &url));
    assert_eq!(run(&cluster, 0, "parser show trades")["status"], "stopped");
    for (last, steps) in [("10m", 41), ("1d", 5761), ("30d", 4321)] {
        let samples =
            wait_for("statistics", || cluster.json(2, &["parser", "stats", "trades", "--last", last]));
        let totals =
            ["enqueued", "dequeued", "parsed", "inserted", "errors"].map(|key| sum(&samples, key) as u64);
        assert_eq!(totals, [50_010, 50_000, 50_000, 50_000, 0]);
        let samples = samples.as_array().unwrap();
        assert!(samples.len().abs_diff(steps) <= 1, "{last} has {} steps", samples.len());
        assert_eq!((&samples[0]["stored"], &samples.last().unwrap()["stored"]), (&0.into(), &10.into()));
    }
    let log = run(&cluster, 2, "parser log trades");
    let lines = column(&log, "text");
    assert!(
        lines[0].starts_with("started on n")
            && lines.contains(&"a.csv: inserted 50000, ignored 0, failed 0 (run 0)")
    );
    assert_eq!(column(&run(&cluster, 1, "parser log trades --count 1"), "text"), ["stopped"]);
    assert_says(typed(&cluster, 1, "connector log trades"), 0, "b.csv: read 10 (run 1)");

    run(&cluster, 0, "parser start trades");
    wait_for_rows(&cluster, 50_010);
    assert_each_trade_once(&url, 50_010);
}

#[test]
fn a_parser_is_stopping_until_its_batch_has_landed_and_deleting_keeps_all_data() {
    let (postgres, (_folder, cluster)) = (Postgres::start(), cluster(1));
    let url = postgres.url();
    // Each insert waits for as long as the gate has a row.
    query(
        &url,
        "CREATE TABLE trades (id bigint, account text, amount numeric, note text); CREATE TABLE gate AS SELECT 1;
         CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN WHILE EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.02); END LOOP; RETURN NULL; END $$;
         CREATE TRIGGER wait BEFORE INSERT ON trades EXECUTE FUNCTION wait()",
    );
    cluster.apply(&stream_spec("trades", &url));
    write_trades(&cluster.dir.join("inbox/a.csv"), 0..5);
    wait_for_status(&cluster, "parser", "running");
    wait_for("the insert", || {
        (query(&url, "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "1")
            .then_some(())
    });
    run(&cluster, 0, "parser stop --all");
    assert_eq!(run(&cluster, 0, "parser show trades")["status"], "stopping");
    query(&url, "DELETE FROM gate");
    wait_for_status(&cluster, "parser", "stopped");
    assert_each_trade_once(&url, 5);

    write_trades(&cluster.dir.join("inbox/b.csv"), 5..8);
    cluster.wait_for(0, "stream", |stream| stream["records"]["read"] == 8);
    run_all(&cluster, &["parser delete trades", "connector delete --all"]);
    assert_eq!(run(&cluster, 0, "connector list"), Value::Array(Vec::new()));
    assert_says(typed(&cluster, 0, "parser start trades"), 1, "there is no parser");
    assert_eq!(run(&cluster, 0, "queue show trades")["ready"], 1);
    assert!(cluster.apply(&stream_spec("trades", &url)).contains("parser: deleted -> "));
    wait_for_rows(&cluster, 8);
    assert_each_trade_once(&url, 8);
}

#[test]
fn without_autostart_an_item_waits_for_a_user_at_first_and_after_an_outage() {
    let (_folder, mut cluster) = cluster(1);
    cluster.apply(&spec_with("trades", &sqlite(&cluster, "w"), "autostart = false", ""));
    write_trades(&cluster.dir.join("inbox/a.csv"), 0..5);
    wait_for_status(&cluster, "parser", "ready");
    assert_says(typed(&cluster, 0, "connector list --status stopped"), 0, "it has not been started");
    run(&cluster, 0, "connector start trades");
    wait_for_rows(&cluster, 5);
    cluster.kill(0);
    write_trades(&cluster.dir.join("inbox/b.csv"), 5..9);
    cluster.restart(0);
    let stopped = wait_for_status(&cluster, "connector", "stopped");
    assert!(stopped["problems"][0].as_str().unwrap().contains("its nodes were down"), "{stopped}");
    wait_for_status(&cluster, "parser", "ready");
    assert_eq!(inserted(&cluster.wait_for(0, "stream", |_| true)), 5);
}

#[test]
fn an_item_gives_up_after_its_retries_and_by_default_waits_an_outage_out() {
    let (_folder, cluster) = cluster(1);
    let url = |name| format!("sqlite:{}/later/{name}.db", cluster.dir.display());
    let keys = [("limited", "retries = 2\nretry_delay_s = 1"), ("never", "retries = 0"), ("patient", "")];
    cluster.apply(
        &keys.map(|(name, keys)| spec_with(name, &url(name), "", &format!("instances = 1\n{keys}"))).concat(),
    );
    write_trades(&cluster.dir.join("inbox/a.csv"), 0..5);
    cluster.wait_for(0, "parser", |limited| {
        limited["problems"][0].as_str().is_some_and(|it| it.contains("gave up after retry 2"))
    });
    let log = run(&cluster, 0, "parser log limited");
    let times: Vec<_> =
        log.as_array().unwrap().iter().map(|line| line["time_ms"].as_u64().unwrap()).collect();
    assert!(times.last().unwrap() - times[0] > 1000, "{log}");
    assert_says(typed(&cluster, 0, "parser show never"), 0, "retries are off");

    fs::create_dir(cluster.dir.join("later")).unwrap();
    wait_for("the patient one", || (inserted(&run(&cluster, 0, "stream list")[2]) == 5).then_some(()));
    assert_eq!(column(&run(&cluster, 0, "parser list --status error"), "name"), ["limited", "never"]);
    let started = run(&cluster, 0, "parser start --all");
    assert_eq!([0, 1, 2].map(|item| started[item]["changed"] == true), [true, true, false]);
    wait_for("the others", || {
        run(&cluster, 0, "stream list").as_array().unwrap().iter().all(|it| inserted(it) == 5).then_some(())
    });
}

#[test]
fn connector_instances_share_out_the_files_and_one_in_error_degrades_the_item() {
    let (postgres, (_folder, cluster)) = (Postgres::start(), cluster(3));
    for (round, instances) in [(0, 3), (1, 2)] {
        cluster.apply(&spec_with("trades", &postgres.url(), &format!("instances = {instances}"), ""));
        for file in round * 30..(round + 1) * 30 {
            write_trades(&cluster.dir.join(format!("inbox/{file}.csv")), file * 10..(file + 1) * 10);
        }
        wait_for_rows(&cluster, (round + 1) * 300);
    }
    assert_each_trade_once(&postgres.url(), 600);
    let runs = run(&cluster, 0, "stream runs trades");
    let remainders: Vec<_> =
        runs.as_array().unwrap().iter().map(|run| run["id"].as_u64().unwrap() % 3).collect();
    assert!(remainders.len() == 60 && (0..3).all(|instance| remainders[..30].contains(&instance)), "{runs}");
    std::os::unix::fs::symlink(cluster.dir.join("cluster.json"), cluster.dir.join("inbox/own.csv")).unwrap();
    let degraded = wait_for_status(&cluster, "connector", "degraded");
    assert_eq!(column(&degraded["instances"], "status").iter().filter(|it| **it == "error").count(), 1);
}

#[test]
fn an_autoscaled_parser_grows_with_its_load_and_shrinks_without_it() {
    let (postgres, (_folder, cluster)) = (Postgres::start(), cluster(1));
    assert_says(typed(&cluster, 0, "settings add_percent=2"), 1, "remove_percent would be 50");
    assert_says(typed(&cluster, 0, "settings window=2"), 2, "expected one of `check_s`, `window_s`");
    // Other tests share the processor, so no parser gets 90% of a core.
    run(&cluster, 0, "settings check_s=1 window_s=1 add_percent=2 remove_percent=1");
    cluster.apply(&spec_with("trades", &postgres.url(), "", "autoscale = true\ninstances_max = 2"));
    let count = |item: &Value| item["instances"].as_array().unwrap().len();
    assert_eq!(count(&wait_for_status(&cluster, "parser", "ready")), 1);
    let mut files = 0;
    wait_for("a second instance", || {
        write_trades(&cluster.dir.join(format!("inbox/{files}.csv")), files * 20_000..(files + 1) * 20_000);
        files += 1;
        std::thread::sleep(Duration::from_millis(100));
        (count(&run(&cluster, 0, "parser show trades")) == 2).then_some(())
    });
    wait_for_rows(&cluster, files * 20_000);
    cluster.wait_for(0, "parser", |parser| count(parser) == 1);
    assert_each_trade_once(&postgres.url(), files * 20_000);
    let moves = run(&cluster, 0, "node moves");
    assert!(column(&moves, "reason").iter().all(|reason| reason.starts_with("usage was")), "{moves}");
    assert_eq!(column(&moves, "to")[..2], ["n1", ""]);
}

#[test]
fn what_was_guessed_about_a_file_is_in_its_connectors_log() {
    let (_folder, cluster) = cluster(1);
    cluster.apply(&stream_spec("days", &sqlite(&cluster, "w")));
    fs::write(cluster.dir.join("inbox/a.csv"), "id,day\n1,03/04/2026\n").unwrap();
    wait_for_rows(&cluster, 1);
    assert_says(typed(&cluster, 0, "connector log days"), 0, "date_order");
}

#[test]
fn wrong_keys_of_an_item_are_refused_by_name() {
    let (_folder, cluster) = cluster(1);
    for (connector, parser, message) in [
        ("autostrat = false", "", "unknown field `autostrat`"),
        ("retries = -1", "", "retries"),
        ("", "autoscale = 'yes'", "autoscale"),
        ("", "instances_max = 3", "need autoscale = true"),
        ("", "autoscale = true\ninstances_min = 3\ninstances_max = 2", "instances_min is above"),
        ("instances = 65", "", "at most 64"),
    ] {
        fs::write(cluster.dir.join("spec.toml"), spec_with("s", "sqlite:w.db", connector, parser)).unwrap();
        assert_says(typed(&cluster, 0, "apply spec.toml"), 1, message);
    }
}
