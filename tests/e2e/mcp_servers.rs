//! Wrapped MCP servers: the public npm ones, and two on the official SDKs.

use std::process::Command;

use futures_util::future::join_all;
use serde_json::{Value, json};
use skillway_proto::v1::CallRequest;
use skillway_proto::v1::skill_router_client::SkillRouterClient;

use crate::support::etcd::Etcd;
use crate::support::folder::{Folder, is_running, python, source};
use crate::support::process::Process;
use crate::support::router::Router;
use crate::support::{free_address, until};
use crate::{assert_has, assert_mentions};

fn public(name: &str) -> String {
    source(&format!("tests/mcp_servers/node_modules/.bin/mcp-server-{name}"))
}

fn modern() -> Value {
    json!({"command": python(), "args": [source("tests/mcp_servers/modern.py")]})
}

#[tokio::test]
async fn the_public_servers_work_beside_a_python_skill_and_in_a_flow() {
    let folder = Folder::new();
    let (note, absent) = (folder.path("note.txt"), folder.path("absent.txt"));
    folder.write("note.txt", "hello").write("mcp.json", json!({"mcpServers": {
        "files": {"command": public("filesystem"), "args": ["."]},
        "memory": {"command": public("memory"), "env": {"MEMORY_FILE_PATH": folder.path("memory.jsonl")}},
        "everything": {"command": public("everything"), "effects": {"echo": "write"}},
    }}));
    folder.write("text.py", "from skillway import skill\n@skill(domain='text', effect='read')\ndef shout(text: str) -> str:\n  return text.upper()");
    folder.write("remember.contract.json", json!({"name": "remember", "version": "1", "flow": {"steps": [
        {"id": "read", "skill": "files.read_text_file", "arguments": {"path": "$.input.path"}},
        {"id": "shout", "skill": "text.shout", "arguments": {"text": "$.steps.read.content"}},
        {"id": "keep", "skill": "memory.create_entities",
         "arguments": {"entities": [{"name": "note", "entityType": "file", "observations": ["$.steps.shout"]}]}},
    ]}}));
    let router = folder.dev().await;
    for skill in ["files.edit_file", "memory.read_graph", "everything.echo", "text.shout"] {
        router.until_healthy(skill, 1).await;
    }
    assert_has(&router.call("remember", json!({"path": note})).await, json!({"ok": true}));
    assert_eq!(
        router.call("memory.read_graph", json!({})).await["result"]["entities"][0]["observations"],
        json!(["HELLO"])
    );

    let mut edit =
        json!({"path": note, "edits": [{"oldText": "hello", "newText": "bye"}], "dry_run": true});
    let refused = router.call("files.edit_file", edit.clone()).await;
    assert_has(
        &refused,
        json!({"error": "invalid_parameters", "detail": "dry_run is not a known field; did you mean dryRun?"}),
    );
    assert_eq!(folder.read("note.txt"), "hello");
    edit.as_object_mut().unwrap().remove("dry_run");
    assert_has(&router.call("files.edit_file", edit).await, json!({"ok": true}));
    assert_eq!(folder.read("note.txt"), "bye");

    // The tool has an output schema, which its error does not fit.
    let missing = router.call("files.read_text_file", json!({"path": absent})).await;
    assert_has(&missing, json!({"error": "tool_error", "meta": {"attempts": 1}}));
    assert_mentions(&missing["detail"], "ENOENT");

    let image = router.call("everything_get-tiny-image", json!({})).await;
    assert!(
        image["result"]["content"]
            .as_array()
            .unwrap()
            .iter()
            .any(|block| block["type"] == "image" && block["mimeType"] == "image/png")
    );
    let request = CallRequest {
        skill: "files.read_text_file".into(),
        arguments: json!({"path": note}).to_string().into(),
    };
    let structured = SkillRouterClient::connect(router.url.clone())
        .await
        .unwrap()
        .call(request)
        .await
        .unwrap()
        .into_inner();
    assert_eq!(
        (&structured.result[..], &structured.content[..]),
        (&br#"{"content":"bye"}"#[..], &br#"[{"type":"text","text":"bye"}]"#[..])
    );

    for (skill, effect) in [
        ("files.read_text_file", "read"),
        ("files.write_file", "idempotent"),
        ("files.edit_file", "write"),
        ("everything.echo", "write"),
    ] {
        assert_has(
            &router.client.skill(skill).await.unwrap()["versions"][0],
            json!({"version": "1.0.0", "contract": {"effect": effect}}),
        );
    }
    assert_mentions(folder.read("skills.lock"), "files.edit_file");
}

#[tokio::test]
async fn a_good_server_works_at_once_beside_a_missing_and_a_mute_one_and_shakes_hands_once() {
    let folder = Folder::new();
    folder.write("mcp.json", json!({"mcpServers": {
        "good": {"command": "sh", "args": ["-c", "tee heard | \"$0\"", public("everything")]},
        "missing": {"command": "./not-yet"},
        "mute": {"command": "sleep", "args": ["600"]},
        "locked": {"command": "sh", "args": ["-c", "echo \"error: bad key $KEY\" >&2; exit 3"], "env": {"KEY": "hunter2-secret"}},
        "mistyped": {"command": "sh", "args": "hunter2-secret"},
    }}));
    let router = folder.dev().await;
    router.until_healthy("good.get-sum", 1).await;
    let sums =
        join_all((0..20).map(|a| router.call("good.get-sum", json!({"a": a, "b": 1000})))).await;
    sums.iter()
        .zip(1000..)
        .for_each(|(reply, sum)| assert_mentions(&reply["result"], &format!("is {sum}")));
    assert_eq!(folder.read("heard").matches(r#""method":"initialize""#).count(), 1);
    assert_has(
        &router
            .client
            .call("good.get-sum", r#"{"a": 123456789012345678901234567890, "b": 1}"#)
            .send()
            .await
            .unwrap()
            .json()
            .clone(),
        json!({"executed": "no"}),
    );

    for reason in [
        "cannot run ./not-yet",
        "has not answered the MCP handshake",
        "bad key [hidden] (exit status: 3)",
        "args must be a list of strings",
    ] {
        router.until_status_has(reason).await;
    }
    assert!(
        !format!("{}{}", router.run("status").await.stdout, router.process.output())
            .contains("hunter2")
    );
    std::os::unix::fs::symlink(public("memory"), folder.path("not-yet")).unwrap();
    router.until_healthy("missing.read_graph", 1).await;
}

#[tokio::test]
async fn a_modern_server_is_followed_cancelled_and_restarted_over_both_transports() {
    let (folder, address) = (Folder::new(), free_address());
    let port = address.rsplit(':').next().unwrap();
    let _server =
        Process::spawn(Command::new(python()).args([&source("tests/mcp_servers/modern.py"), port]));
    until("the server listens", async || std::net::TcpStream::connect(&address).is_ok()).await;
    folder.write(
        "mcp.json",
        json!({"mcpServers": {"piped": modern(), "web": {"url": format!("http://{address}/mcp")}}}),
    );
    let router = folder.dev().await;
    for domain in ["piped", "web"] {
        assert_has(
            &router.call_until_ok(&format!("{domain}.about"), json!({})).await,
            json!({"result": {"revision": "2026-07-28"}}),
        );
        router.call(&format!("{domain}.grow"), json!({})).await;
        router.call_until_ok(&format!("{domain}.grown"), json!({})).await;

        let (wait, begun) = (format!("{domain}.wait"), folder.path(&format!("{domain}.begun")));
        tokio::select! {
            reply = router.call(&wait, json!({"mark": folder.path(domain)})) => panic!("{reply}"),
            () = until("the tool runs", async || begun.exists()) => {}
        }
        until("the tool is cancelled", async || folder.path(domain).exists()).await;
    }
    let before = router.call("piped.about", json!({})).await["result"]["pid"].clone();
    assert_has(&router.call("piped.die", json!({})).await, json!({"error": "outcome_unknown"}));
    assert_ne!(router.call_until_ok("piped.about", json!({})).await["result"]["pid"], before);
}

#[tokio::test]
async fn an_http_server_that_forgets_our_session_is_initialised_again_once() {
    let (folder, address) = (Folder::new(), free_address());
    let start = async || {
        let mut server = Process::spawn(Command::new("node").args([
            &source("tests/mcp_servers/sessions.mjs"),
            address.rsplit(':').next().unwrap(),
        ]));
        server.announced("listening on", 1).await;
        server
    };
    let server = start().await;
    folder.write("mcp.json", json!({"mcpServers": {"web": {"url": format!("http://{address}/mcp"), "headers": {"X-Key": "${NEVER_SET:-k}"}}}}));
    let router = folder.dev().await;
    assert_eq!(
        router.call_until_ok("web.key", json!({})).await["result"],
        json!({"content": [{"type": "text", "text": "k"}]})
    );

    drop(server);
    let server = start().await;
    join_all((0..10).map(|_| router.call_until_ok("web.key", json!({})))).await;
    assert_eq!(
        (server.output().matches("initialized").count(), server.output().matches("called").count()),
        (1, 10)
    );
}

#[tokio::test]
async fn copies_of_a_server_share_calls_only_if_the_user_says_so() {
    let (etcd, folder) = (Etcd::start(1).await, Folder::new());
    folder.write("mcp.json", json!({"mcpServers": {"own": modern(), "shared": crate::support::merged(modern(), json!({"replicas": true}))}}));
    let router = Router::on(&etcd).await;
    let mut first = folder.worker(&etcd);
    let pid = router.call_until_ok("own.about", json!({})).await["result"]["pid"].clone();
    let _second = folder.worker(&etcd);
    router.until_healthy("shared.about", 2).await;
    until("both offer the other too", async || etcd.records("/own/offers/about/").await.len() == 2)
        .await;
    for _ in 0..30 {
        assert_eq!(router.call("own.about", json!({})).await["result"]["pid"], pid);
    }
    first.terminate().await;
    assert!(!is_running(&pid));
    assert_ne!(router.call_until_ok("own.about", json!({})).await["result"]["pid"], pid);
}
