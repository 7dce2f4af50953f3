//! Each way to get Weir, followed to a running pipeline away from the checkout.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::TempDir;
use weir_rig::{
    kafka::{Kafka, Record},
    redis::Redis,
    root,
    secured::{Login, Secured},
    tools, wait_for,
    weir::{Weir, assert_mentions},
};

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

/// Someone with an empty folder, and servers of their own.
struct User {
    home: TempDir,
    weir: PathBuf,
    kafka: Kafka,
    redis: Redis,
}

impl User {
    fn new(home: TempDir, weir: &str, secured: Option<&Secured>) -> Result<Self> {
        Ok(Self { weir: home.path().join(weir), home, kafka: Kafka::start_with(secured)?, redis: Redis::start()? })
    }

    /// The words of the line are the arguments.
    fn weir(&self, line: &str) -> Command {
        let mut weir = Command::new(&self.weir);
        tools::outside_cargo(&mut weir).current_dir(&self.home).args(line.split(' '));
        weir.env("WEIR_KAFKA", &self.kafka.address).env("WEIR_REDIS", self.redis.url());
        weir.env("CARGO_TARGET_DIR", root().join("target/templates"));
        weir
    }

    /// Runs dedup, lookup and window on orders that are written in every codec. `flags` are for `weir run`.
    fn runs_the_main_job(&self, pipeline: &Path, flags: &[String]) -> Result<()> {
        self.kafka.create_topic("orders", 1, &[])?;
        self.redis.query::<()>(&["HSET", "product:7", "category", "books"])?;
        for (number, codec) in CODECS.into_iter().enumerate() {
            let order = json!({"order_id": number, "product_id": 7, "amount": 2, "ts": 1_767_225_600_000_i64});
            self.kafka.write_compressed("orders", codec, vec![Record::new(0, order); 100])?;
        }
        let said = tools::run(self.weir("run --drain").arg(pipeline).args(flags))?;
        let results: Vec<_> = self.kafka.read("revenue")?.iter().map(Record::text).collect();
        assert!(results.len() == 1 && results[0].ends_with(r#""orders":5,"revenue":10}"#), "{results:?}\n{said}");
        Ok(())
    }
}

/// Cargo unpacks and builds a registry's crate once for each version, even one of the registry that `cargo package` makes
/// up, whose folders start with a dash.
fn forget_earlier_packages() -> Result<()> {
    let script = r#"rm -rf "$0"/registry/*/-*/weir-* target/packaged/debug/build/weir-*"#;
    tools::run(Command::new("sh").current_dir(root()).args(["-c", script]).arg(tools::cargo_home())).map(drop)
}

/// With a target folder of its own that lasts, so that a rerun builds only Weir's crates.
fn cargo(target: &str) -> Command {
    let mut cargo = Command::new("cargo");
    tools::outside_cargo(&mut cargo).env("CARGO_TARGET_DIR", root().join("target").join(target));
    cargo
}

#[test]
#[ignore = "slow: ./x test --all"]
fn from_a_git_url_an_author_gets_to_a_hot_swap() -> Result<()> {
    let home = tempfile::tempdir()?;
    // The checkout as it is now, committed or not.
    let repository = home.path().join("weir.git");
    tools::run(Command::new("git").args(["init", "-q", "--bare"]).arg(&repository))?;
    for line in ["add -A", "-c user.name=test -c user.email=test@localhost commit -q -m now"] {
        let mut git = Command::new("git");
        tools::run(
            git.current_dir(root()).env("GIT_DIR", &repository).env("GIT_WORK_TREE", root()).args(line.split(' ')),
        )?;
    }
    let url = format!("file://{}", repository.display());
    let mut install = cargo("installed");
    // A dependency that the archive's build has compiled just so is not compiled again.
    install.env("CARGO_BUILD_BUILD_DIR", root().join("target"));
    tools::run(install.current_dir(&home).args(["install", "--root", ".", "--git", &url, "weir-host"]))?;
    assert_eq!(home.path().join("bin").read_dir()?.count(), 1);
    assert!(!root().join("target/installed").join(tools::WASM_TARGET).exists());

    let user = User::new(home, "bin/weir", None)?;
    let path = |name: &str| user.home.path().join(name);
    fs::copy(root().join("examples/revenue.yaml"), path("revenue.yaml"))?;
    user.runs_the_main_job(&path("revenue.yaml"), &[])?;

    // As docs/plugins.md has it.
    let mut host = Weir::start(&mut user.weir("serve --listen 127.0.0.1:0"))?;
    let url = host.url()?;
    let author = |line: &str| tools::run(user.weir(line).current_dir(path("totals")).env("WEIR_URL", &url));
    let order = |count| {
        user.kafka.write("sales", [Record::new(0, json!({"customer": "a", "amount": 2}))])?;
        wait_for("a result", || Ok(user.kafka.read("totals.out")?.get(count).map(Record::text)))
    };
    tools::run(&mut user.weir("plugin new totals"))?;
    user.kafka.create_topic("sales", 1, &[])?;
    fs::write(
        path("totals/pipeline.yaml"),
        fs::read_to_string(path("totals/pipeline.yaml"))?.replace("orders", "sales"),
    )?;
    ["plugin build", "plugin test", "plugin install totals.wasm", "apply pipeline.yaml"]
        .into_iter()
        .try_for_each(|line| author(line).map(drop))?;
    assert_mentions(&order(0)?, &[r#""total":2}"#]);

    fs::copy(path("totals/totals.wasm"), path("totals/old.wasm"))?;
    let guide = fs::read_to_string(root().join("docs/plugins.md"))?;
    let block =
        |language: &str| guide.split(&format!("```{language}\n")).last().and_then(|rest| rest.split("```").next());
    fs::write(path("totals/src/lib.rs"), block("rust").context("the guide has no Rust")?)?;
    fs::create_dir_all(path("totals/cases/upgrade"))?;
    fs::write(path("totals/cases/upgrade/input.jsonl"), block("json").context("the guide has no case")?)?;
    assert_mentions(&author("plugin test --from old.wasm --update")?, &["updated  ./cases/upgrade"]);
    ["plugin install totals.wasm", "upgrade totals"].into_iter().try_for_each(|line| author(line).map(drop))?;
    assert_mentions(&order(1)?, &[r#""total":4,"orders":1}"#]);
    Ok(())
}

#[test]
#[ignore = "slow: ./x test --all"]
fn the_archive_works_where_it_is_unpacked_with_tls_scram_and_every_codec() -> Result<()> {
    let (home, secured) = (tempfile::tempdir()?, Secured::new()?);
    let said = tools::run(tools::outside_cargo(&mut Command::new(root().join("x"))).arg("package"))?;
    let archive = said.lines().find(|line| line.ends_with(".tar.gz")).context("./x package named no archive")?;
    tools::run(Command::new("tar").current_dir(&home).args(["--strip-components=1", "-xf", archive]))?;
    let user = User::new(home, "bin/weir", Some(&secured))?;
    for (file, words) in [
        ("share/man/man1/weir-plugin-test.1", "OLD.wasm"),
        ("share/bash-completion/completions/weir", "--from-savepoint"),
        ("share/zsh/site-functions/_weir", "#compdef weir"),
        ("deploy/weir.service", "weir serve"),
    ] {
        assert!(fs::read_to_string(user.home.path().join(file))?.contains(words), "{file}");
    }
    let libraries = tools::run(Command::new("ldd").arg(&user.weir))?;
    let is_basic =
        |line: &str| ["vdso", "ld-linux", "libc.", "libm.", "libgcc_s."].iter().any(|name| line.contains(name));
    assert!(libraries.lines().all(is_basic), "{libraries}");

    let (flags, resources) = (secured.flags(Login::Scram)?, ["Topic *", "Group *", "TransactionalId *"]);
    user.kafka.allow(Login::Scram, resources.map(|resource| format!("All on {resource}")))?;
    user.runs_the_main_job(Path::new("examples/revenue.yaml"), &flags)?;
    let sample = || user.weir("try examples/revenue.yaml --sample 1");
    assert_mentions(&Weir::start(sample().args(&flags[..flags.len() - 1]))?.fails()?, &["certificate verify failed"]);
    assert_mentions(
        &Weir::start(sample().args(&flags).arg("-Xsasl.password=guess"))?.fails()?,
        &["invalid credentials"],
    );
    for codec in CODECS {
        let copy = json!({"name": codec, "source": {"topics": "orders"}, "sinks": {"kafka": {"topic": codec}}});
        fs::write(user.home.path().join("copy.yaml"), copy.to_string())?;
        tools::run(&mut user.weir(&format!("run copy.yaml --until-end -Xcompression.type={codec}")))?;
        assert_eq!(user.kafka.read(codec)?.len(), 500, "{codec}");
    }

    // One example as it was shipped, and one built there.
    tools::run(&mut user.weir("plugin test examples/plugins/mask --plugin examples/plugins/mask/mask.wasm"))?;
    tools::run(&mut user.weir("plugin test examples/plugins/top-n")).map(drop)
}

#[test]
#[ignore = "slow: ./x test --all"]
fn the_crates_are_packaged_and_build_from_their_packages() -> Result<()> {
    let crates = ["wit", "sdk", "plugins", "core", "wasm", "formats", "io", "lake", "engine", "author", "host"];
    forget_earlier_packages()?;
    let mut cargo = cargo("packaged");
    cargo
        .current_dir(root())
        .envs([("CARGO_PROFILE_DEV_DEBUG", "false"), ("CARGO_INCREMENTAL", "0")])
        .args(["package", "--allow-dirty"])
        .args(crates.map(|name| format!("--package=weir-{name}")));
    tools::run(&mut cargo)?;

    // The templates link to the SDK's sources, which the package must hold.
    let home = tempfile::tempdir()?;
    let weir = root().join("target/packaged/debug/weir");
    tools::run(Command::new(weir).current_dir(&home).args(["plugin", "new", "mine"]))?;
    assert!(
        ["weir/sdk/src/state/map.rs", "weir/wit/plugin.wit", ".gitignore"].iter().all(|file| home
            .path()
            .join("mine")
            .join(file)
            .exists())
    );
    Ok(())
}
