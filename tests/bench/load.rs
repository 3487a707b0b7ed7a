//! Throughput and CPU of the gRPC door, with every check and the call log on.

use prost::Message;
use serde_json::{Value, json};
use skillway_proto::v1::CallRequest;

use crate::support::process::{Process, built};
use crate::support::router::Router;

const CALLS: usize = 200_000;

pub(crate) async fn run() {
    println!("\nload: h2load over gRPC, {CALLS} calls of 245 bytes, 64 in flight");
    let mut arguments =
        json!({"city": "Oslo", "date": "2026-12-25", "days": 3, "units": "metric", "note": ""});
    arguments["note"] = "n".repeat(245 - arguments.to_string().len()).into();
    let message =
        CallRequest { skill: "bench.echo".into(), arguments: arguments.to_string().into() }
            .encode_to_vec();
    let body = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&body, [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat())
        .unwrap();

    let mut worker = Process::spawn(&mut built("examples/echo_worker"));
    let address = worker.announced("listening on ", 1).await.remove(0);
    for round in 1..=3 {
        let mut router =
            Router::start("router", "", |command| _ = command.args(["--worker", &address])).await;
        router.until_healthy("bench.echo", 1).await;
        let before = [router.process.cpu(), worker.cpu()];
        let mut h2load = tokio::process::Command::new("h2load");
        h2load.args([
            "-n",
            &CALLS.to_string(),
            "-c",
            "4",
            "-m",
            "16",
            "-H",
            "content-type: application/grpc",
            "-H",
            "te: trailers",
        ]);
        let output = h2load
            .arg("-d")
            .arg(body.path())
            .arg(format!("{}/skillway.v1.SkillRouter/Call", router.url))
            .output()
            .await
            .unwrap();
        let output = String::from_utf8(output.stdout).unwrap();
        let rate = output
            .lines()
            .find(|line| line.starts_with("finished in"))
            .and_then(|line| line.split(", ").nth(1))
            .expect(&output);
        let [router_us, worker_us] = [router.process.cpu() - before[0], worker.cpu() - before[1]]
            .map(|cpu| cpu.as_secs_f64() * 1e6 / CALLS as f64);
        let (memory, dropped) = (
            router.process.peak_memory_mb(),
            router.metric("skillway_call_log_dropped_total").await,
        );

        // h2load counts a gRPC error as a success, so the call log is the witness.
        router.process.terminate().await;
        let answered = router
            .log_text()
            .lines()
            .filter(|line| serde_json::from_str::<Value>(line).unwrap()["ok"] == true)
            .count();
        println!(
            "  round {round}: {rate}, router {router_us:.1} µs of CPU a call ({:.2} of the worker's), {memory:.0} MB; \
             {answered} logged ok, {dropped} lines dropped",
            router_us / worker_us
        );
        assert_eq!(answered + dropped as usize, CALLS);
    }
}
