use std::fs;
use std::sync::{Arc, Mutex};

use harness::{Port, repo};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::rig::Rig;
use crate::support::{Folder, Row, agent, check, rows};

struct Exporter {
    url: String,
    page: Arc<Mutex<String>>,
}

impl Exporter {
    async fn with(page: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, page) = (
            format!("http://{}/metrics", listener.local_addr().unwrap()),
            Arc::new(Mutex::new(page.to_owned())),
        );
        let served = page.clone();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut head = BufReader::new(&mut stream).lines();
                while head.next_line().await.is_ok_and(|line| line.is_some_and(|line| !line.is_empty())) {}
                let reply = format!("HTTP/1.1 200 OK\r\n\r\n{}", served.lock().unwrap());
                let _client_has_left = stream.write_all(reply.as_bytes()).await;
            }
        });
        Self { url, page }
    }

    fn change(&self, from: &str, to: &str) {
        let mut page = self.page.lock().unwrap();
        assert!(page.contains(from));
        *page = page.replace(from, to);
    }

    /// Checks an example, with this exporter in place of its own.
    async fn example(&self, name: &str, url: &str) -> Vec<Row> {
        let text = fs::read_to_string(repo(&format!("deploy/examples/{name}/probes.yaml"))).unwrap();
        let folder = Folder::new();
        assert!(text.contains(url));
        let file = folder.write("probes.yaml", text.replace(url, &self.url));
        rows(&agent().args(["check", "-ojson", "--probes"]).arg(file).await.stdout)
    }
}

#[tokio::test]
async fn each_matching_series_is_judged_in_any_form_that_the_format_allows() {
    let page = "# HELP heat How hot.\r\n# TYPE heat gauge\nheat{zone=\"a\",at=\"x, {y}=\\\"é\\\"\"} 9.5e1 1700000000000\r\n\
                heat{zone=\"b\",at=\"\",} +Inf\n  heat { zone = \"c\" }\t-4\nheat{zone=\"d\"} NaN\nheat_max 999\n\
                no metric at all\njob:up{} 1\nbroken{a=b} 1";
    let exporter = Exporter::with(page).await;
    let metric = |name, labels| json!({"metric": {"url": exporter.url, "name": name, "labels": labels, "atLeast": 0, "atMost": 90}});
    let [all, quoted, unlabelled, plain, unset, missing, broken] = check([
        metric("heat", json!({})),
        metric("heat", json!({"at": "x, {y}=\"é\""})),
        metric("heat", json!({"at": "", "zone": "c"})),
        metric("job:up", json!({})),
        metric("heat", json!({"zone": "d"})),
        metric("hea", json!({})),
        metric("broken", json!({})),
    ])
    .await;
    all.fails(
        "OutOfRange",
        r#"has 95, which is above 90; heat{zone="b"} has inf, which is above 90; heat{zone="c"} has -4"#,
    );
    quoted.fails("OutOfRange", r#"heat{zone="a","#);
    assert_eq!(unlabelled.message, r#"heat{zone="c"} has -4, which is below 0"#);
    plain.passes("job:up is within its limits in 1 series");
    unset.cannot_tell("NoSeries", r#"no value for heat{zone="d"}"#);
    missing.cannot_tell("NoSeries", "no value for hea");
    broken.cannot_tell("BadResponse", "line 10 of");
}

#[tokio::test]
async fn an_exporter_that_is_down_or_says_too_much_cannot_tell() {
    let (closed, large) = (Port::free(), Exporter::with(&"up 1\n".repeat(2 << 20)).await);
    let many = Exporter::with(&String::from_iter((0..5000).map(|it| format!("up{{a=\"{it}\"}} 1\n")))).await;
    let metric = |url: &str| json!({"metric": {"url": url, "name": "up", "atLeast": 1}});
    let urls = [&format!("http://{}/", closed.loopback()), &large.url, &many.url];
    let [down, large, many] = check(urls.map(|url| metric(url))).await;
    assert_eq!(down.result, "unknown");
    large.cannot_tell("TooLarge", "8Mi");
    many.cannot_tell("TooMany", "`labels`");
}

#[tokio::test]
async fn a_series_and_a_body_can_rise() {
    let exporter = Exporter::with("errors{gpu=\"0\"} 70\nerrors{gpu=\"1\"} 5\n").await;
    let rises = json!({"by": 2, "within": "1h"});
    let metric = json!({"metric": {"url": exporter.url, "name": "errors", "rises": rises}});
    let body = json!({"http": {"url": exporter.url, "body": {"matches": r#""1"\} (\d+)"#, "rises": rises}}});
    let (mut metric, mut body) =
        (Rig::passing(Folder::new(), metric).await, Rig::passing(Folder::new(), body).await);
    exporter.change(" 5", " 7");
    assert_eq!(
        metric.says("False").await,
        r#"Rising: errors{gpu="1"} rose by 2 within 1h, and 2 is too much"#
    );
    assert!(body.says("False").await.contains("/metrics rose by 2"));
}

#[tokio::test]
async fn a_rise_is_seen_although_the_pod_that_had_the_device_has_gone() {
    let exporter = Exporter::with("errors{gpu=\"0\",pod=\"a\"} 0\n").await;
    let metric =
        json!({"metric": {"url": exporter.url, "name": "errors", "rises": {"by": 1, "within": "1h"}}});
    let mut rig = Rig::passing(Folder::new(), metric).await;
    exporter.change(",pod=\"a\"} 0", "} 1");
    assert!(rig.says("False").await.contains("rose by 1"));
}

#[tokio::test]
async fn too_few_series_cannot_tell_but_hide_no_fault() {
    let exporter = Exporter::with("fan{n=\"1\"} 5\nfan{n=\"2\"} NaN\n").await;
    let metric =
        |least| json!({"metric": {"url": exporter.url, "name": "fan", "minSeries": 2, "atLeast": least}});
    let [few, slow] = check([metric(1), metric(9)]).await;
    few.cannot_tell("NoSeries", "a value for 1 of the 2 series of fan");
    slow.fails("OutOfRange", "below 9");
}

#[tokio::test]
async fn the_dcgm_example_names_the_gpu() {
    let series = |name: &str, value: u32| {
        let line = |gpu: u32| {
            let labels = format!(
                r#"gpu="{gpu}",UUID="GPU-0000000{gpu}-1111-2222-3333-444444444444",modelName="NVIDIA H100""#
            );
            format!("DCGM_FI_DEV_{name}{{{labels}}} {}\n", value * (gpu + 1))
        };
        String::from_iter((0..2).map(line))
    };
    let page = [
        ("ROW_REMAP_FAILURE", 0),
        ("UNCORRECTABLE_REMAPPED_ROWS", 1),
        ("PCIE_REPLAY_COUNTER", 7),
        ("GPU_TEMP", 41),
    ];
    let exporter = Exporter::with(&page.map(|(name, value)| series(name, value)).concat()).await;
    let check = async || exporter.example("dcgm-exporter", "http://127.0.0.1:9400/metrics").await.remove(0);
    check().await.passes("");
    exporter.change(" 82", " 99");
    check().await.fails("GPUTooHot", r#"DCGM_FI_DEV_GPU_TEMP{gpu="1"} has 99"#);
}

#[tokio::test]
async fn the_ipmi_example_names_the_fan_and_the_power_supply() {
    let exporter = Exporter::with(
        r#"ipmi_fan_speed_state{id="4",name="FAN1"} 0
        ipmi_fan_speed_state{id="5",name="FAN2"} 1
        ipmi_fan_speed_state{id="6",name="FAN3"} NaN
        ipmi_sensor_state{id="40",name="PS1 Status",type="Power Supply"} 0
        ipmi_sensor_state{id="41",name="PS2 Status",type="Power Supply"} 1
        ipmi_sensor_state{id="50",name="Intrusion",type="Physical Security"} 2"#,
    )
    .await;
    let check = async || exporter.example("ipmi-exporter", "http://127.0.0.1:9290/metrics").await;
    check().await.iter().for_each(|row| row.passes("in 2 series"));
    exporter.change("} 1", "} 2");
    let rows = check().await;
    rows[0].fails("FanFailed", r#"ipmi_fan_speed_state{id="5",name="FAN2"} has 2"#);
    rows[1].fails("PowerSupplyFailed", r#"ipmi_sensor_state{id="41",name="PS2 Status"} has 2"#);
}
