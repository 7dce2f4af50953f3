//! Who may call a host, and what its pipelines may reach.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use anyhow::Result;
use serde_json::{Value, json};
use weir_rig::{certificates::Certificates, http, lake::S3, tools, wait_for, weir::Weir};

use super::{Host, dedup};
use crate::job::{Job, assert_mentions};

pub const USERS: &str = "
- {name: ada, password: 'pässword: of ada', role: admin}
- {name: deploy, token: token-of-deploy, role: Admin}
- {name: scraper, token: token-of-scraper}
";
const ADA: (&str, &str) = ("authorization", "Basic YWRhOnDDpHNzd29yZDogb2YgYWRh");
const SCRAPER: (&str, &str) = ("authorization", "bearer token-of-scraper");

#[test]
fn off_loopback_a_host_needs_users_and_tls_and_a_users_file_shows_no_secret() -> Result<()> {
    let job = Job::new(1, json!([]))?;
    let refusal = |users: &str| {
        fs::write(job.path("users.yaml"), users)?;
        let users = (!users.is_empty()).then_some("--users=users.yaml");
        Weir::start(job.weir().args(["serve", "--listen=0.0.0.0:0"]).args(users))?.fails()
    };
    for (users, words) in [
        ("", "only on loopback"),
        (USERS, "--tls-cert"),
        ("[]", "at least one"),
        ("- {name: a, password: hunter2}", "users.yaml:1:13: [0].password: expected text of at least 12"),
        ("- {name: a, pasword: hunter2-hunter2}", "did you mean `password`"),
        ("- a:hunter2-hunter2", "expected a map"),
        ("- {name: a, token: hunter2-hunter2}\n- {name: b, token: hunter2-hunter2}", "the token of a"),
    ] {
        let said = refusal(users)?;
        assert!(said.contains(words) && !said.contains("hunter2"), "{said}");
    }
    Ok(())
}

#[test]
fn every_call_needs_credentials_and_a_change_needs_an_admin_and_is_logged() -> Result<()> {
    let job = Job::new(1, json!([]))?;
    fs::write(job.path("users.yaml"), USERS)?;
    let host = Host::of(&job, job.weir().env("WEIR_USERS", "users.yaml").arg("--log-format=json"))?;
    let send = |route: &str, headers: &[_], body: &str| http::send(&host.url, route, headers, body.into());
    let document = send("GET /openapi.json", &[SCRAPER], "")?.body;
    for (path, methods) in document["paths"].as_object().into_iter().flatten() {
        for method in methods.as_object().into_iter().flatten().map(|(method, _)| method.to_uppercase()) {
            let route = format!("{method} {}", path.replace(['{', '}'], ""));
            assert_eq!(send(&route, &[], "")?.status, 401, "{route}");
            assert_eq!(send(&route, &[SCRAPER], "")?.status == 403, method != "GET", "{route}");
        }
    }
    for (route, status) in [
        ("/metrics", 401),
        ("/openapi.json", 401),
        ("/ui/../pipelines", 404),
        ("/healthy", 401),
        ("/health/ready", 200),
        ("/health/live", 200),
        ("/ui/", 200),
    ] {
        assert_eq!(send(&format!("GET {route}"), &[], "")?.status, status, "{route}");
    }
    for wrong in ["Bearer token-of-deplo", "Bearer ", "Basic ZGVwbG95Og==", "token-of-deploy", "Bearer ada:password"] {
        let reply = send("GET /pipelines", &[("authorization", wrong)], "")?;
        assert_eq!((reply.status, reply.headers["www-authenticate"].to_str()?), (401, "Basic realm=\"Weir\""));
    }

    assert_eq!(send("PUT /admin/loggers/root", &[ADA], r#"{"level":"off"}"#)?.status, 200);
    host.save(&job)?.refuses(&["apply", "pipeline.yaml"], &["asks for credentials", "--token"])?;
    host.ask(&["apply", "pipeline.yaml", "--token=token-of-deploy"])?;
    host.ask(&["pause", &job.name, "--login=ada:pässword: of ada"])?;
    let log = host.weir.stop()?;
    let lines = log.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let by = |user: &str| {
        lines.iter().rfind(|line| line["user"] == user && line["pipeline"] == job.name).map(Value::to_string)
    };
    assert_mentions(&by("deploy").unwrap_or_default(), &["PUT /pipelines/", "127.0.0.1", "200 OK", &job.input]);
    assert_mentions(&by("ada").unwrap_or_default(), &["paused"]);
    assert!(!log.contains("token-of") && !log.contains("pässword"), "{log}");
    Ok(())
}

#[test]
fn a_host_speaks_tls_to_a_client_that_trusts_it() -> Result<()> {
    let (job, certificates) = (Job::new(1, json!([]))?, Certificates::new()?);
    let settings = json!({"tls_cert": certificates.file("server.pem"), "tls_key": certificates.file("server.key")});
    fs::write(job.path("host.yaml"), settings.to_string())?;
    let host = Host::start(&job, &["--host-file=host.yaml"])?;
    assert!(
        host.url.starts_with("https://")
            && http::call(&host.url.replace("https", "http"), "GET /", &Value::Null).is_err()
    );
    // One that never finishes its handshake holds up no other.
    let _silent = TcpStream::connect(host.url.trim_start_matches("https://"))?;
    host.refuses(&["status"], &["cannot be trusted", "SSL_CERT_FILE"])?;
    let found_by_state = tools::run(job.weir().arg("status").env("SSL_CERT_FILE", certificates.file("ca.pem")))?;
    assert_mentions(&found_by_state, &["NAME"]);
    Ok(())
}

#[test]
fn another_sites_page_can_neither_drive_nor_read_a_host() -> Result<()> {
    let job = Job::new(1, json!([]))?;
    let host = Host::start(&job, &[])?;
    for (route, header, status) in [
        ("GET /connectors", ("host", "site.example"), 403),
        ("GET /ui/", ("host", "localhost.site.example"), 403),
        ("GET /metrics", ("origin", "http://site.example"), 403),
        ("POST /connectors", ("origin", "null"), 403),
        ("OPTIONS /pipelines", ("origin", "http://127.0.0.1:1"), 403),
        ("GET /pipelines", ("sec-fetch-site", "same-site"), 403),
        ("GET /connectors", ("origin", &host.url), 200),
        ("GET /", ("accept", "text/html, image/gif, */*"), 200),
    ] {
        let reply = http::send(&host.url, route, &[header], Vec::new())?;
        assert_eq!((reply.status, reply.body.is_string()), (status, false), "{route} {header:?}");
        assert!(reply.headers.keys().all(|name| !name.as_str().starts_with("access-control")));
        assert!(reply.headers["content-security-policy"].to_str()?.contains("frame-ancestors 'none'"));
    }
    Ok(())
}

#[test]
fn a_pipeline_reaches_only_the_files_and_locations_that_the_host_allows() -> Result<()> {
    let mut job = Job::new(1, json!([dedup("id")]))?;
    ["secrets", "lake"].iter().try_for_each(|folder| fs::create_dir(job.path(folder)))?;
    ["secrets/ttl", "private"].iter().try_for_each(|file| fs::write(job.path(file), "31337 hours"))?;
    std::os::unix::fs::symlink(job.path("private"), job.path("secrets/link"))?;
    let host = Host::of(&job, job.weir().envs([("WEIR_ALLOW_FILE", "secrets"), ("WEIR_ALLOW_LOCATION", "lake")]))?;
    let (usual, name) = (job.pipeline.clone(), job.name.clone());
    let table = |catalog| json!([{"iceberg": {"table": "a.b", "catalog": catalog}}]);
    for (pointer, value, flag) in [
        ("/operators/0/config/ttl", json!("${file:private}"), "--allow-file"),
        ("/operators/0/config/ttl", json!("${file:secrets/../private}"), "--allow-file"),
        ("/operators/0/config/ttl", json!("${file:secrets/link}"), "--allow-file"),
        ("/source", json!({"topics": "a", "format": "avro", "schema": "private"}), "--allow-file"),
        ("/sinks", table(json!({"warehouse": "outside"})), "--allow-location"),
        ("/sinks", table(json!({"warehouse": "weir-state"})), "--allow-location"),
        ("/sinks", table(json!({"warehouse": "lake", "uri": "sqlite:///outside/catalog.db"})), "--allow-location"),
    ] {
        job.pipeline = usual.clone();
        *job.pipeline.pointer_mut(pointer).expect("the pipeline has it") = value;
        host.save(&job)?.refuses(&["apply", "pipeline.yaml"], &["does not allow", flag])?;
    }

    job.pipeline = usual;
    job.pipeline["operators"][0]["config"]["ttl"] = json!("${file:secrets/ttl}");
    job.pipeline["sinks"] = table(json!({"warehouse": "lake"}));
    job.write(0, [json!({"id": 1})])?;
    host.apply(&job, &[])?;
    host.catch_up(&job)?;
    host.refuses(&["savepoint", &name, "--to", "outside"], &["--allow-location"])?;
    host.refuses(&["apply", "pipeline.yaml", "--from-savepoint", "outside"], &["--allow-location"])?;
    host.ask(&["savepoint", &name, "--to", "lake/saved"])?;

    // A table's own properties cannot lead its files elsewhere.
    job.pipeline["sinks"][0]["iceberg"]["table"] = json!("a.c");
    job.pipeline["sinks"][0]["iceberg"]["properties"] = json!({"write.data.path": job.path("outside")});
    host.apply(&job, &[])?;
    job.write(0, [json!({"id": 2})])?;
    let status = host.until(&name, |status| status.to_string().contains("--allow-location"))?;
    assert!(!job.path("outside").exists() && !status.to_string().contains("31337"));
    Ok(())
}

#[test]
fn the_hosts_own_keys_sign_no_request_to_an_endpoint_that_it_does_not_allow() -> Result<()> {
    let (mut job, endpoint) = (Job::new(1, json!([]))?, TcpListener::bind("127.0.0.1:0")?);
    let url = format!("http://{}", endpoint.local_addr()?);
    job.variables = [S3::variables("127.0.0.1:1"), vec![("WEIR_ALLOW_LOCATION", "s3://lake".into())]].concat();
    let catalog = json!({"warehouse": "s3://lake", "uri": "sqlite:///weir-lake/catalog.db", "s3.endpoint": url});
    job.pipeline["sinks"] = json!({"iceberg": {"table": "a.b", "catalog": catalog}});
    let host = Host::running(&job, &[])?;
    job.write(0, [json!({"id": 1})])?;
    assert_mentions(&host.until_state(&job.name, "FAILED")?["error"].to_string(), &["does not allow", &url]);
    endpoint.set_nonblocking(true)?;
    assert!(endpoint.accept().is_err());
    Ok(())
}

#[test]
fn input_past_a_limit_is_refused_by_name() -> Result<()> {
    let job = Job::new(1, json!([]))?;
    let host = Host::start(&job, &[])?;
    let laughs: String =
        (1..12).map(|level| format!("l{level}: &l{level} [{}]\n", format!("*l{},", level - 1).repeat(9))).collect();
    for (file, words) in [
        (format!("l0: &l0 x\n{laughs}"), "limit"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(500_000), "*a,".repeat(50)), "limit"),
        (format!("a: {}", "[".repeat(100_000)), "limit"),
        (format!("a: [{}]", "1,".repeat(100_000)), "limit"),
        (format!("? {}\n: [{}]", "k".repeat(500_000), "1,".repeat(40_000)), "limit of 1024 bytes"),
        (" ".repeat(2 << 20), "limit of 1 MiB"),
    ] {
        let reply = host.call("POST /pipelines", json!({"file": file}))?;
        let message = reply.body["message"].as_str().unwrap_or_default();
        assert!(reply.status == 400 && message.contains(words) && message.len() < 1000, "{words}: {message:.1000}");
    }
    assert_eq!(http::send(&host.url, "POST /connectors", &[], "[".repeat(100_000).into())?.body["error_code"], 400);
    for route in ["PUT /plugins/large", "POST /pipelines"] {
        let (mut connection, mut status) = (TcpStream::connect(host.url.trim_start_matches("http://"))?, [0; 12]);
        write!(connection, "{route} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n", 65 << 20)?;
        connection.read_exact(&mut status)?;
        assert_eq!(&status, b"HTTP/1.1 413");
    }
    Ok(())
}

/// A component with no exports and much code, unlike any that has been compiled before.
fn slow_to_compile() -> Vec<u8> {
    const FUNCTIONS: usize = 400;
    let counted = |count: usize, bytes: Vec<u8>| {
        let mut all = Vec::new();
        weir_wit::key::write_varint(&mut all, count);
        [all, bytes].concat()
    };
    let section = |id: u8, bytes: Vec<u8>| [vec![id], counted(bytes.len(), bytes)].concat();
    // Divides its argument by what it has so far, again and again.
    let steps = (0..2000).flat_map(|_| [0x20, 0, 0x6e, 0x41, fastrand::u8(1..64), 0x73]);
    let body: Vec<u8> = [0, 0x20, 0].into_iter().chain(steps).chain([0x0b]).collect();
    let module = [
        b"\0asm\x01\0\0\0".to_vec(),
        section(1, vec![1, 0x60, 1, 0x7f, 1, 0x7f]),
        section(3, counted(FUNCTIONS, vec![0; FUNCTIONS])),
        section(10, counted(FUNCTIONS, counted(body.len(), body).repeat(FUNCTIONS))),
    ];
    [b"\0asm\x0d\0\x01\0".to_vec(), section(1, module.concat())].concat()
}

#[test]
fn a_component_that_is_slow_to_compile_stalls_nothing() -> Result<()> {
    let job = Job::new(1, json!([dedup("id")]))?;
    let (host, slow) = (Host::running(&job, &[])?, slow_to_compile());
    let (url, is_compiling) =
        (host.url.clone(), || anyhow::Ok(http::send(&host.url, "PUT /plugins/other", &[], Vec::new())?.status == 429));
    thread::spawn(move || {
        while http::send(&url, "PUT /plugins/slow", &[], slow.clone()).is_ok_and(|reply| reply.status == 429) {}
    });
    wait_for("the upload", || Ok(is_compiling()?.then_some(())))?;
    job.write(0, [json!({"id": 1})])?;
    host.catch_up(&job)?;
    assert_eq!(host.status(&job.name)?["written"], 1);
    assert!(is_compiling()?, "the component should take longer than that");
    Ok(())
}
