//! Each call that the `.proto` files define, against each role, in its own environment and in another.

use std::collections::BTreeSet;

use prost_reflect::DescriptorPool;
use quayside_test_cluster::{Cluster, stream_spec};
use serde_json::{Value, json};

use crate::http::curl;
use crate::{cluster, run};

const ADMIN: &[&str] = &["admin"];
const READERS: &[&str] = &["admin", "read-only"];
const MESSENGERS: &[&str] = &["admin", "messaging"];
/// No token that is bound to an environment.
const NOBODY: &[&str] = &[];

/// Each call, the roles that may make it, and a request that is valid in `env`, where the queue `q` and the stream `s` exist.
fn calls(env: &str, token_id: &str) -> Vec<(&'static str, &'static [&'static str], Value)> {
    let (place, queue) = (json!({"env": env}), json!({"env": env, "queue": "q"}));
    let all_failed = json!({"env": env, "queue": "q", "all": true});
    let publish = json!({"env": env, "queue": "q", "messages": [{"body": "eA=="}]});
    let exchange = json!({"env": env, "exchange": "amq.direct"});
    let binding = json!({"env": env, "binding": {"exchange": "amq.direct", "queue": "q"}});
    vec![
        ("Admin/Apply", ADMIN, json!({"env": env, "queues": [{"name": "applied"}]})),
        ("Admin/CreateQueue", ADMIN, json!({"env": env, "spec": {"name": "created"}})),
        ("Admin/GetQueue", READERS, queue.clone()),
        ("Admin/UpdateQueue", ADMIN, queue.clone()),
        ("Admin/DuplicateQueue", ADMIN, json!({"env": env, "queue": "q", "new_name": "copy"})),
        ("Admin/PurgeQueue", ADMIN, queue.clone()),
        ("Admin/DeleteQueue", ADMIN, json!({"env": env, "queue": "spare"})),
        ("Admin/ListQueues", READERS, place.clone()),
        ("Admin/ListExchanges", READERS, place.clone()),
        ("Admin/GetExchange", READERS, exchange),
        ("Admin/CreateExchange", ADMIN, json!({"env": env, "spec": {"name": "e"}})),
        ("Admin/DeleteExchange", ADMIN, json!({"env": env, "exchange": "e"})),
        ("Admin/Bind", ADMIN, binding.clone()),
        ("Admin/Unbind", ADMIN, binding),
        ("Admin/ListStreams", READERS, place.clone()),
        ("Admin/ListNodes", NOBODY, json!({})),
        ("Admin/ListFailed", READERS, queue.clone()),
        ("Admin/ReplayFailed", ADMIN, all_failed.clone()),
        ("Admin/DiscardFailed", ADMIN, all_failed),
        ("Admin/ListRuns", READERS, json!({"env": env, "stream": "q"})),
        ("Admin/GetRules", READERS, json!({"env": env, "stream": "s"})),
        ("Admin/SetRules", NOBODY, json!({"env": env, "stream": "s", "text": "[[rule]]\nname = 'all'"})),
        ("Cluster/GetSettings", NOBODY, json!({})),
        ("Cluster/UpdateSettings", NOBODY, json!({})),
        ("Cluster/PlanMoves", NOBODY, json!({})),
        ("Cluster/ListMoves", NOBODY, json!({})),
        ("Cluster/CreateJoinToken", NOBODY, json!({})),
        ("Cluster/Join", NOBODY, json!({"name": "n2", "peer_address": "127.0.0.1:1"})),
        ("Cluster/DrainNode", NOBODY, json!({"node": "n1"})),
        ("Cluster/ResumeNode", NOBODY, json!({"node": "n1"})),
        ("Cluster/RemoveNode", NOBODY, json!({"node": "n1"})),
        ("Cluster/Backup", NOBODY, json!({})),
        ("Cluster/RecoverQueues", NOBODY, json!({})),
        ("Items/ListItems", READERS, place.clone()),
        ("Items/ChangeItems", ADMIN, json!({"env": env, "all": true, "action": "stop"})),
        ("Items/GetItemLog", READERS, json!({"env": env, "kind": "parser", "name": "s"})),
        ("Items/GetStatistics", READERS, json!({"env": env, "stream": "s"})),
        ("Items/ListTags", READERS, place.clone()),
        ("Items/CreateTag", ADMIN, json!({"env": env, "name": "t"})),
        ("Items/UpdateTag", ADMIN, json!({"env": env, "name": "t", "active": false})),
        ("Queues/Publish", MESSENGERS, publish.clone()),
        ("Queues/PublishLarge", MESSENGERS, json!({"start": publish, "body_bytes": 1})),
        ("Queues/Get", MESSENGERS, queue.clone()),
        ("Queues/Settle", MESSENGERS, json!({"env": env, "queue": "q", "receipts": ["stale"]})),
        ("Queues/Consume", MESSENGERS, json!({"subscribe": queue})),
        ("Queues/Browse", READERS, queue.clone()),
        ("Tenancy/CreateEnvironment", NOBODY, json!({"name": "new"})),
        ("Tenancy/DeleteEnvironment", NOBODY, json!({"name": env})),
        ("Tenancy/ListEnvironments", READERS, json!({})),
        ("Tenancy/SetMessaging", NOBODY, json!({"env": env, "on": true})),
        ("Tenancy/SetTier", NOBODY, place.clone()),
        ("Tenancy/GetUsage", READERS, place.clone()),
        ("Tenancy/CreateToken", ADMIN, json!({"env": env, "role": "admin", "description": "more"})),
        ("Tenancy/ListTokens", READERS, place.clone()),
        ("Tenancy/SetTokenActive", ADMIN, json!({"id": token_id, "active": true})),
        ("Tenancy/ListAudit", READERS, place),
        ("queues/q/send", MESSENGERS, Value::Null),
        ("queues/q/get", MESSENGERS, Value::Null),
        ("queues/q/ack", MESSENGERS, Value::Null),
        ("queues/q/nack", MESSENGERS, Value::Null),
        ("queues/q/reject", MESSENGERS, Value::Null),
    ]
}

/// The HTTP status, and all that came with it. A plain route has its environment in its query.
fn attempt(cluster: &Cluster, token: &str, env: &str, call: &str, request: &Value) -> (u16, String) {
    let call = if request.is_null() { format!("{call}?env={env}") } else { call.to_owned() };
    let mut command = curl(cluster, &call);
    let printed = quayside_test_cluster::stdout_of(command.args([
        "--oauth2-bearer",
        token,
        "-d",
        &request.to_string(),
    ]));
    (printed[printed.len() - 3..].parse().unwrap(), printed)
}

#[test]
fn each_call_is_open_to_exactly_its_roles_and_shows_nothing_of_another_environment() {
    let pool = DescriptorPool::decode(quayside_protocol::DESCRIPTORS).unwrap();
    let defined = pool.services().flat_map(|it| {
        it.methods().map(|method| format!("{}/{}", it.name(), method.name())).collect::<Vec<_>>()
    });
    let tested = calls("", "")
        .into_iter()
        .filter(|(_, _, request)| !request.is_null())
        .map(|(call, ..)| call.to_owned());
    assert_eq!(defined.collect::<BTreeSet<_>>(), tested.collect());

    let (_folder, cluster) = cluster(1);
    let [own_id, foreign_id] = ["ours", "theirs"].map(|env| {
        run(&cluster, 0, &format!("env create {env}"));
        let (send, bind) =
            (format!("queue send q {env}"), format!("exchange bind amq.direct q --routing-key {env}"));
        std::fs::write(cluster.dir.join("s.toml"), stream_spec("s", "sqlite:s.db")).unwrap();
        for command in ["apply s.toml", "queue create q", "queue create spare", &send, &bind] {
            run(&cluster, 0, &format!("{command} --env {env}"));
        }
        run(&cluster, 0, &format!("token create {env} --role admin --env {env}"))["token"]["id"]
            .as_str()
            .unwrap()
            .to_owned()
    });
    let theirs = || {
        ["audit", "queue list", "exchange list"].map(|line| run(&cluster, 0, &format!("{line} --env theirs")))
    };
    let before = theirs();
    for role in ["read-only", "messaging", "admin"] {
        let token =
            run(&cluster, 0, &format!("token create tester --role {role} --env ours"))["secret"].clone();
        let token = token.as_str().unwrap();
        for (call, roles, request) in calls("ours", &own_id) {
            let (status, text) = attempt(&cluster, token, "ours", call, &request);
            let is_served = status < 300 || text.contains("not a receipt");
            assert!(if roles.contains(&role) { is_served } else { status == 403 }, "{role}, {call}: {text}");
            assert!(!text.contains("theirs"), "{role}, {call}: {text}");
            assert_eq!(attempt(&cluster, "qs_guess", "ours", call, &request).0, 401, "{call}");
            if request.get("env").is_some() && call.contains("/List")
                || call.contains("Usage")
                || call.contains("CreateToken")
            {
                let mut wider = request;
                wider["all_envs"] = true.into();
                assert!(
                    matches!(attempt(&cluster, token, "ours", call, &wider).0, 400 | 403),
                    "{role}, {call} for all"
                );
            }
        }
        for (call, _, request) in
            calls("theirs", &foreign_id).into_iter().filter(|(call, ..)| !call.contains("ListEnv"))
        {
            let (status, text) = attempt(&cluster, token, "theirs", call, &request);
            assert!(
                status == 403 || text.contains("no token has that id"),
                "{role}, {call} elsewhere: {text}"
            );
        }
    }
    assert_eq!(theirs(), before);
}

#[test]
fn an_environments_admin_cannot_declare_a_stream_on_the_nodes_files() {
    let (_folder, cluster) = cluster(1);
    let token = run(&cluster, 0, "token create tenant --role admin")["secret"].clone();
    std::fs::write(cluster.dir.join("s.toml"), stream_spec("s", "sqlite:w.db")).unwrap();
    crate::assert_says(
        cluster.command(0, &["apply", "s.toml", "--token", token.as_str().unwrap()]),
        1,
        "cannot declare a stream",
    );
}
