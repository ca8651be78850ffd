//! Formats other than CSV, through `parse`, `load` and streams.

use std::fs;
use std::path::Path;

use quayside_test_cluster::{query, stdout_of, stream_spec};
use quayside_test_postgres::Postgres;

use crate::{assert_says, cluster, inserted, quayside};

const COPYBOOK: &str = "01 CLIENT.\n 05 NAME PIC X(3).\n 05 BALANCE PIC S9(3)V99 COMP-3.\n";
/// ANN with -123.45, and a record whose balance is no number.
const CLIENTS: &[u8] = b"\xc1\xd5\xd5\x12\x34\x5d\xc2\xd6\xc2\xff\xff\xff";

#[test]
fn a_copybook_is_found_beside_the_command_or_the_stream_s_file() {
    let (_folder, cluster) = cluster(3);
    let url = format!("sqlite:{}/w.db", cluster.dir.display());
    fs::write(cluster.dir.join("client.cpy"), COPYBOOK).unwrap();
    cluster.apply(
        &(stream_spec("clients", &url).replace("*.csv", "*") + "[stream.parser]\ncopybook = 'client.cpy'\n"),
    );
    fs::write(cluster.dir.join("clients.dat"), CLIENTS).unwrap();
    let parse = || quayside(&cluster.dir, &["parse", "clients.dat", "--set", "copybook=client.cpy"]);
    assert_says(parse(), 3, r#"{"NAME":"ANN","BALANCE":-123.45}"#);
    assert_says(parse(), 3, "clients.dat record 2: BALANCE at byte 4");

    // The nodes have the text, and need no file.
    fs::remove_file(cluster.dir.join("client.cpy")).unwrap();
    assert_says(parse(), 2, "cannot read the copybook");
    fs::rename(cluster.dir.join("clients.dat"), cluster.dir.join("inbox/clients.dat")).unwrap();
    let stream = cluster.wait_for(0, "stream", |stream| inserted(stream) == 1);
    assert_eq!(stream["records"]["failed"], 1);
    assert_eq!(query(&url, "SELECT * FROM clients"), "ANN|-123.45");
}

#[test]
fn a_file_with_a_renamed_column_is_held_until_it_is_corrected() {
    let (_folder, cluster) = cluster(1);
    let url = format!("sqlite:{}/w.db", cluster.dir.display());
    cluster.apply(&stream_spec("pay", &url));
    let deliver = |name: &str, file: &str| fs::write(cluster.dir.join("inbox").join(name), file).unwrap();
    deliver("1.csv", "id,amount\n1,10\n");
    cluster.wait_for(0, "stream", |stream| inserted(stream) == 1);
    deliver("2.csv", "id,sum\n2,20\n");
    deliver("3.csv", "amount,id\n30,3\n");
    let names_it = |stream: &serde_json::Value| {
        stream.to_string().contains(r#"2.csv: the file lacks the column \"amount\""#)
    };
    cluster.wait_for(0, "stream", |stream| inserted(stream) == 2 && names_it(stream));
    deliver("2.csv", "id,amount\n2,20\n");
    cluster.wait_for(0, "stream", |stream| inserted(stream) == 3 && stream["status"] == "ready");
    assert_eq!(query(&url, "SELECT * FROM pay ORDER BY id"), "1|10\n2|20\n3|30");
}

#[test]
fn a_load_names_a_file_that_lacks_a_column_and_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    for (name, file) in [("1.csv", "id,amount\n1,10\n"), ("2.csv", "id\n2\n"), ("3.csv", "amount,id\n30,3\n")]
    {
        fs::write(folder.path().join(name), file).unwrap();
    }
    let url = format!("sqlite:{}/w.db", folder.path().display());
    let load =
        quayside(folder.path(), &["load", "1.csv", "2.csv", "3.csv", "--into", &url, "--table", "pay"]);
    assert_says(load, 1, "2.csv: the file lacks the column \"amount\"");
    assert_eq!(query(&url, "SELECT * FROM pay ORDER BY id"), "1|10\n3|30");
}

#[test]
#[ignore = "needs QUAYSIDE_PUBLIC_DATA"]
fn a_dump_and_its_blocked_copy_land_each_record_once() {
    let dumps = Path::new(&std::env::var_os("QUAYSIDE_PUBLIC_DATA").unwrap()).join("smf");
    let (folder, postgres) = (tempfile::tempdir().unwrap(), Postgres::start());
    for url in [format!("sqlite:{}/w.db", folder.path().display()), postgres.url()] {
        let load = |file: &str, types: &str| {
            stdout_of(&mut quayside(&dumps, &["load", file, "--into", &url, "--table", "mq", "--set", types]))
        };
        assert!(load("SMF_MQ1000.dat", "types=116").contains("421 rows into mq"));
        assert!(load("SMF_MQ1000.dat", "types=2,3,115").contains("288 rows into mq"));
        assert!(load("derived/SMF_MQ1000.bdw27998.dat", "batch_bytes=200000").contains("709 filtered"));
        let count =
            |table: &str| query(&url, &format!("SELECT count(*) FROM mq JOIN {table} USING (record_key)"));
        assert_eq!(["mq_raw", "mq_qpst", "mq_qsph", "mq_wtas"].map(count), ["7", "340", "2346", "367"]);
    }
}
