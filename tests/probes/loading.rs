//! Probe files as people write them.

use std::os::unix::fs::symlink;

use agent::probes::{LoadError, Probe, load};
use harness::{Run, repo};

use crate::support::Folder;

fn parse(text: impl AsRef<[u8]>) -> Result<Vec<Probe>, LoadError> {
    load(&Folder::new().write("probes.yaml", text))
}

#[track_caller]
fn refused(text: impl AsRef<[u8]>, line: u64, cause: &str) {
    let error = parse(text).err().unwrap_or_else(|| panic!("accepted, instead of: {cause}"));
    assert!(
        error.line == Some(line) && error.cause.contains(cause),
        "expected line {line}, {cause}; got {error}"
    );
}

const PLAIN: &str = "probes:
  - condition: a
    tcp: {port: 80}
    interval: 90s
    failureThreshold: 2
  - condition: b
    disk: {path: /, minFree: 1Ki}
    interval: 90s
    failureThreshold: 2
";

#[test]
fn other_spellings_mean_the_same() {
    let spellings = [
        PLAIN.replace('\n', "\r\n"),
        format!("\u{feff}{PLAIN}"),
        format!("# Gates\n---\n{PLAIN}...\n---\n# nothing yet\n---\nprobes:\n"),
        PLAIN.replace("  - condition: b", "---\nprobes:\n  - condition: b"),
        PLAIN.replace("90s", "90").replace("80", "'80'").replace("1Ki", "1024").replace(": 2", ": \"2\""),
        PLAIN.replace("90s", "1m30s").replace("1Ki", "1 KiB") + "    timeout: ~\n    invert: no\n",
        "x-slow: &slow {interval: 1.5m, failureThreshold: 9}\nprobes:\n\
         - &a {<<: *slow, condition: a, tcp: {port: 80}, failureThreshold: 2}\n\
         - {<<: [*a], condition: b, tcp: null, disk: {path: /, minFree: 1Ki}}"
            .into(),
        "{\n\t\"$schema\": \"probes.schema.json\",\n\t\"probes\": [\n\
         \t\t{\"condition\":\"a\",\"tcp\":{\"port\":80},\"interval\":90.0,\"failureThreshold\":2},\n\
         \t\t{\"condition\":\"b\",\"disk\":{\"path\":\"\\/\",\"minFree\":1.024e3},\"interval\":90,\"failureThreshold\":2.0}\n\t]\n}"
            .into(),
    ];
    let read = |text: &str| {
        let probes = parse(text).unwrap_or_else(|error| panic!("{error} in {text}"));
        probes.into_iter().map(|probe| (probe.revision, Probe { revision: 0, ..probe })).unzip()
    };
    let (plain_revisions, plain): (Vec<_>, Vec<_>) = read(PLAIN);
    assert_eq!(plain.len(), 2);
    for (index, text) in spellings.iter().enumerate() {
        let (revisions, probes) = read(text);
        assert!(probes == plain, "{text}");
        assert_eq!(
            revisions == plain_revisions,
            index < 4,
            "only the layout is no part of a revision: {text}"
        );
    }
    for empty in ["", "\n", "\u{feff}", "# later\n", "---\n", "{}", "probes: []", "probes:"] {
        assert_eq!(parse(empty).unwrap_or_else(|error| panic!("{error} in {empty:?}")).len(), 0);
    }
}

#[tokio::test]
async fn a_folder_is_read_in_order_of_name_without_leftovers() {
    let folder = Folder::new();
    for name in ["b.yml", "a.yaml", "c.json", "D.YAML"] {
        folder.write(name, format!(r#"{{"probes": [{{"condition": "{name}", "file": {{"path": "/"}}}}]}}"#));
    }
    let leftovers = [
        ".a.yaml.swp",
        "a.yaml~",
        "#a.yaml#",
        "a.yaml.bak",
        "a.yaml.dpkg-old",
        "4913",
        "README",
        "old.yaml/a.yaml",
    ];
    leftovers.iter().for_each(|name| drop(folder.write(name, "]")));
    symlink("someone@host.1234", folder.at(".#a.yaml")).unwrap();
    let conditions: Vec<_> = load(folder.path()).unwrap().into_iter().map(|probe| probe.name).collect();
    assert_eq!(conditions, ["D.YAML", "a.yaml", "b.yml", "c.json"]);

    let again = folder.write("e.yaml", "probes:\n- {condition: b.yml, tcp: {port: 1}}");
    let first = folder.at("b.yml");
    let message = format!(
        "{}:2: b.yml already has a probe at {}:1; rename or remove one",
        again.display(),
        first.display()
    );
    assert_eq!(load(folder.path()).err().unwrap().to_string(), message);

    Run::new("mkfifo").arg(folder.at("0.yaml")).await.ok();
    assert_eq!(load(folder.path()).err().unwrap().cause, "cannot read it: not a regular file");
}

#[test]
fn a_fault_in_a_field_is_reported_on_its_line_with_what_to_write() {
    let faults = [
        ("intervall: 5s", "unknown field `intervall`; did you mean `interval`?"),
        ("failure_threshold: 5", "did you mean `failureThreshold`?"),
        ("periodSeconds: 5", "did you mean `interval`?"),
        ("httpGet: {port: 80}", "did you mean `http`?"),
        ("colour: red", "the fields here are condition, "),
        ("http: {ulr: http://a}", "did you mean `url`?"),
        ("interval: 0", "cannot be zero; write one such as 1s"),
        ("interval: 50ms", "write 100ms or more"),
        ("timeout: 5 seconds", "write one such as 500ms"),
        ("successThreshold: 0", "a whole number from 1"),
        ("invert: maybe", "boolean"),
        ("condition: again", "duplicate"),
        ("file: /run/ready", "`file: {path: /run/ready}`"),
        ("file: {}", "`path` is missing"),
        ("file: {path: run/ready}", "begin it with /"),
        ("file: {path: /run/**/ready}", "not `**`"),
        ("file: {path: /a, content: {matches: '('}}", "not a usable regular expression"),
        ("exec: {command: /bin/true}", "expected a list"),
        ("http: {url: 'localhost:80'}", "begin it with http://"),
        ("http: {url: 'http://a', status: 700}", "200-399 or 2xx"),
        ("tcp: {port: 70000}", "1 to 65535"),
        ("disk: {path: /, minFree: 500m}", "did you mean 500Mi?"),
        ("interface: {name: a, address: yes}", "is not any, ipv4"),
        ("nodeSelector: {pool: gpu}", "matchLabels"),
    ];
    for (field, cause) in faults {
        refused(format!("probes:\n  - condition: a\n    {field}\n    retryInterval: 1s\n"), 3, cause);
    }
}

#[test]
fn a_fault_in_a_whole_probe_is_reported_on_its_first_line() {
    let faults = [
        ("condition: b, tcp: {port: 1}, file: {path: /}", "two kinds, `tcp` and `file`; make two probes"),
        ("condition: b", "checks nothing"),
        ("tcp: {port: 1}", "`condition` is missing"),
        ("condition: a, tcp: {port: 1}", "already has a probe at"),
        ("condition: Ready, tcp: {port: 1}", "Kubernetes' own"),
        ("condition: readiness.k8s.io/AgentReady, tcp: {port: 1}", "the agent's own"),
        ("condition: CNI ready, tcp: {port: 1}", "such as example.com/CNIReady"),
        ("condition: b, tcp: {address: 'a:1', port: 1}", "either `address`, or `port`"),
        ("condition: b, exec: {command: []}", "names no program"),
        ("condition: b, process: {}", "`name`, `commandLine`"),
        ("condition: b, disk: {path: /}", "`minFree`"),
        ("condition: b, memory: {}", "`minTotal`"),
        ("condition: b, pod: {namespace: a}", "`daemonSet` or `selector`"),
        ("condition: b, file: {path: /a, minMatches: 2}", "needs a wildcard"),
        ("condition: b, file: {path: /a, content: {}}", "`equals`, `contains` or `matches`"),
        ("condition: b, file: {path: /a, content: }", "`equals`, `contains` or `matches`"),
        ("condition: b, http: {url: 'http://a', body: null}", "`equals`, `contains` or `matches`"),
        ("condition: b, http: {url: 'http://a', caFile: /a}", "need an https:// URL"),
        ("condition: b, tcp: {port: 1}, nodeSelector: {matchLabels: {a b: c}}", "not a label key"),
    ];
    for (fields, cause) in faults {
        refused(
            format!("probes:\n- {{condition: a, tcp: {{port: 1}}}}\n---\nprobes:\n- {{{fields}}}\n"),
            5,
            cause,
        );
    }
    refused("\nprobe:\n- condition: a\n", 2, "did you mean `probes`?");
    refused("defaults: &a {}\nprobes: []", 1, "`x-` keys to hold anchors");
    refused("- condition: a\n", 1, "`probes: [...]`");
    refused("probes:\n\t- condition: a\n", 2, "tab");
    refused("probes:\n- condition:\u{a0}a\n", 2, "non-breaking space");
    refused("// Gates\n{}", 1, "use `#`");
    refused(b"probes:\n# caf\xe9\n", 2, "save the file as UTF-8");
}

#[test]
fn no_error_repeats_a_secret() {
    let slips = [
        "{url: 'http://u:s3cret@a:port'}",
        "{url: 'ftp://u:s3cret@a'}",
        "{url: 'http://u:s3 cret s3cret@a'}",
        "{url: 'http://u:1/s3cret@a'}",
        "{url:http://u:s3cret@a}",
        "'http://u:s3cret@a'",
        "{url: 'http://a', headers: 'Authorization: s3cret'}",
        "{url: 'http://a', headers: ['Authorization: s3cret']}",
        "{url: 'http://a', headers: {Authorization Bearer s3cret: ''}}",
        "{url: 'http://a', headers: {Authorization: \"s3cret\\0\"}}",
        "{url: 'http://a', headers: {Authorization: [s3cret]}}",
        "{url: 'http://a', headers: {Authorization: *s3cret}}",
        "{url: 'http://a', headers: {Authorization: 's3cret}}",
    ];
    for http in slips {
        let error = parse(format!("probes:\n- condition: a\n  http: {http}\n")).expect_err(http);
        assert!(!error.to_string().contains("s3cret"), "{error}");
    }
}

#[test]
fn input_is_taken_up_to_the_limits_and_refused_past_them() {
    let probes = |count| {
        let entries = (0..count).map(|index| format!("- {{<<: *all, condition: c{index}}}\n"));
        format!("x-all: &all {{tcp: {{port: 1}}, interval: 1m}}\nprobes:\n{}", entries.collect::<String>())
    };
    assert_eq!(parse(probes(1000)).unwrap().len(), 1000);
    refused(probes(1001), 1003, "the limit of 1000 probes");

    assert!(parse("#".repeat(1 << 20)).is_ok());
    assert!(parse("#".repeat((1 << 20) + 1)).err().unwrap().cause.contains("the limit of 1Mi"));
    refused(format!("x-deep: {}{}", "[".repeat(40), "]".repeat(40)), 1, "the limit of 32 levels");
    assert!(parse(format!("x-deep: {}", "[".repeat(500_000))).is_err());

    let doubled = (1..30).map(|level| format!("x-{level}: &a{level} [*a{0}, *a{0}]\n", level - 1));
    let error = parse(format!("x-0: &a0 x\n{}", doubled.collect::<String>())).err().unwrap();
    assert!(error.cause.contains("the limit of 100000 values"), "{error}");
    let merged = (1..30).map(|level| format!("x-{level}: &a{level} {{<<: [*a{0}, *a{0}]}}\n", level - 1));
    let error = parse(format!("x-0: &a0 {{a: 1}}\n{}", merged.collect::<String>())).err().unwrap();
    assert!(error.cause.contains("the limit of 5000 merge keys"), "{error}");
    refused("---\n{}\n".repeat(5001), 10_001, "the limit of 5000 documents");
    refused(format!("probes:\n- {}: 1", "k".repeat(900)), 2, "not a field");
    let copies = "*big, ".repeat(100);
    let text = format!(
        "x-big: &big {}\nprobes: [{{condition: a, exec: {{command: [{copies}]}}}}]",
        "x".repeat(100_000)
    );
    assert!(parse(text).err().unwrap().cause.contains("the limit of 4Mi"));
}

#[test]
fn the_probe_schema_is_up_to_date() {
    let (path, generated) = (repo("deploy/probes.schema.json"), format!("{:#}\n", probe_config::schema()));
    if std::env::var_os("NODE_READINESS_REGENERATE").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == generated, "{path:?} is stale: run `make generate`");
}
