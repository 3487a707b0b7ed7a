//! `skillway create --lang rust` gives a project that builds and runs. It is apart from the other
//! end-to-end tests because compiling it takes every core.
#![allow(clippy::unwrap_used)]

mod support;

use serde_json::json;
use support::folder::{Folder, source};
use support::process::skillway;
use support::router::Router;

/// It also shows that the SDK builds outside this workspace, where no patch stands in for protoc.
#[tokio::test]
async fn a_created_rust_skill_runs() {
    let folder = Folder::new();
    let out = folder.path("").display().to_string();
    assert_eq!(
        skillway(&[
            "create",
            "--name",
            "profile",
            "--input",
            "type: str, limit: int | None",
            "--lang",
            "rust",
            "--out",
            &out
        ])
        .await
        .code,
        0
    );
    std::fs::copy(source("Cargo.lock"), folder.path("profile/Cargo.lock")).unwrap();
    // The workspace's own, where many of the dependencies are built already.
    let target = env!("CARGO_TARGET_TMPDIR").trim_end_matches("tmp");
    let settings = [
        ("CARGO_TARGET_DIR", target),
        ("CARGO_NET_OFFLINE", "true"),
        ("CARGO_PROFILE_DEV_DEBUG", "false"),
        ("PROTOC", "/nonexistent"),
    ];
    let built = std::process::Command::new("cargo")
        .arg("build")
        .current_dir(folder.path("profile"))
        .envs(settings)
        .output()
        .unwrap();
    let output = String::from_utf8_lossy(&built.stderr);
    // This is also the only build of the SDK with no features.
    assert!(built.status.success() && !output.contains("warning"), "{output}");

    let router = Router::start("dev", "", |command| _ = command.arg(&out).envs(settings)).await;
    assert_eq!(
        router.call_until_ok("profile", json!({"type": "a"})).await["result"],
        json!({"type": "a", "limit": null})
    );
}
