//! Tags, filters, and changes of many items at once.

use quayside_test_cluster::{Cluster, stdout_of};

use crate::supervision::spec_with;
use crate::{assert_says, cluster, column, run, run_all, typed};

#[track_caller]
fn assert_finds(cluster: &Cluster, line: &str, names: &[&str]) {
    assert_eq!(column(&run(cluster, 0, line), "name"), names, "{line}");
}

fn three_streams(cluster: &Cluster) -> String {
    let spec = [
        spec_with("bonds", "sqlite:b.db", "host = 'LPAR1'\ntags = ['nightly']", "format = 'csv'"),
        spec_with("cards", "sqlite:c.db", "host = 'LPAR2'", "")
            .replace("name = 'cards'", "name = 'cards'\ntags = ['retail']"),
        spec_with("loans", "sqlite:l.db", "host = 'LPAR1'\nlabels = { disk = 'fast' }", ""),
    ];
    cluster.apply(&spec.concat());
    spec.concat()
}

#[test]
fn filters_narrow_lists_and_mass_actions_alike() {
    let (_folder, cluster) = cluster(1);
    three_streams(&cluster);
    cluster.wait_for(0, "connector", |bonds| bonds["status"] == "ready");
    for (filter, names) in [
        ("--host lpar1", &["bonds", "loans"][..]),
        ("--search AR", &["bonds", "cards", "loans"]),
        ("--search tail", &["cards"]),
        ("--search oan", &["loans"]),
        ("--format csv", &["bonds"]),
        ("--tag nightly", &["bonds"]),
        ("--node n1", &["bonds", "cards"]),
        ("--status error", &["loans"]),
        ("cards loans --host LPAR1", &["loans"]),
    ] {
        assert_finds(&cluster, &format!("connector list {filter}"), names);
    }
    assert_says(typed(&cluster, 0, "connector show loans"), 0, "has the labels that it needs");
    assert_finds(&cluster, "parser list --tag retail", &["cards"]);
    assert_finds(&cluster, "parser list --tag nightly", &[]);

    assert_says(typed(&cluster, 0, "connector stop"), 2, "--all");
    assert_says(typed(&cluster, 0, "connector stop bonds typo"), 1, "there is no connector \"typo\"");
    assert_says(typed(&cluster, 0, "connector stop --status asleep"), 1, "must be one of");
    run(&cluster, 0, "connector stop bonds");
    let printed = stdout_of(&mut typed(&cluster, 0, "connector stop --host LPAR1"));
    assert_eq!(printed, "connector bonds: unchanged\nconnector loans: stopped\n1 connector stopped\n");
    let audit = run(&cluster, 0, "audit");
    assert_eq!(column(&audit, "action").iter().filter(|action| **action == "connector stop").count(), 2);

    run_all(&cluster, &["env create other"]);
    assert_finds(&cluster, "connector start --all --env other", &[]);
    let token = |line| run(&cluster, 0, line)["secret"].as_str().unwrap().to_owned();
    let (reader, stranger) =
        (token("token create r --role read-only"), token("token create s --role admin --env other"));
    assert_says(
        typed(&cluster, 0, &format!("connector start --all --token {reader}")),
        1,
        "cannot make this call",
    );
    for line in ["connector log bonds --env default", "node plan", "node token", "backup b", "settings"] {
        assert_says(typed(&cluster, 0, &format!("{line} --token {stranger}")), 1, "is bound to");
    }
}

#[test]
fn only_active_tags_are_assigned_or_filtered_by_and_a_new_name_follows_the_items() {
    let (_folder, cluster) = cluster(1);
    let spec = three_streams(&cluster);
    assert_says(typed(&cluster, 0, "parser tag urgent --all"), 1, "there is no tag \"urgent\"");
    run_all(
        &cluster,
        &["tag create urgent", "parser tag urgent,retail --host LPAR1", "tag rename urgent late"],
    );
    assert_says(typed(&cluster, 0, "tag rename late retail"), 1, "exists already");
    assert_finds(&cluster, "parser list --tag late --tag retail", &["bonds", "loans"]);
    assert!(!cluster.apply(&spec).contains("updated"));
    assert_finds(&cluster, "parser list --tag late", &["bonds", "loans"]);

    assert_eq!(run(&cluster, 0, "tag deactivate late")["items"], 2);
    assert_finds(&cluster, "tag list", &["nightly", "retail"]);
    assert_finds(&cluster, "tag list --all", &["late", "nightly", "retail"]);
    assert_finds(&cluster, "parser list --search late", &[]);
    for line in ["parser tag late cards", "parser list --tag late"] {
        assert_says(typed(&cluster, 0, line), 1, "is inactive");
    }
    run_all(&cluster, &["parser untag late bonds", "tag activate late"]);
    assert_finds(&cluster, "parser list --tag late", &["loans"]);
    cluster.apply(&spec.replace("tags = ['nightly']", ""));
    assert_finds(&cluster, "connector list --tag nightly", &[]);
}
