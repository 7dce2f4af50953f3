//! Finds the programs that tests and builds need, and fetches those that are lacking into a cache folder.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use weir_author::toolchain;
pub use weir_author::toolchain::WASM_TARGET;

use crate::root;

const OLDEST_JAVA: u32 = 25;
/// The variable that chooses another release of Apache Kafka for the rig.
pub const KAFKA_VERSION: &str = "RIG_KAFKA_VERSION";

/// Runs a command to its end, and gives its output.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("starting {program}"))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.success(), "{program} failed:\n{text}");
    Ok(text)
}

/// For all of the user's programs.
pub fn user_cache() -> PathBuf {
    let home = || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from)
}

fn cache() -> PathBuf {
    user_cache().join("weir-dev")
}

/// A lock that holds across processes.
fn exclusively(name: &str) -> Result<File> {
    fs::create_dir_all(cache())?;
    let lock = File::create(cache().join(format!("{name}.lock")))?;
    lock.lock()?;
    Ok(lock)
}

/// A folder in the cache, which `fill` makes once, however many processes ask.
fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let (folder, complete) = (cache().join(name), cache().join(format!("{name}.complete")));
    let _only = exclusively(name)?;
    if !complete.exists() || !folder.exists() {
        eprintln!("Fetching {name} into {}", folder.display());
        _ = fs::remove_dir_all(&folder);
        fill(&folder).with_context(|| format!("fetching {name}"))?;
        File::create(complete)?;
    }
    Ok(folder)
}

fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// The `bin` folder of an environment with these conda-forge packages.
fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let install = |folder: &Path| {
        let installer = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path);
        let installer = installer
            .with_context(|| format!("install {}, or micromamba to have it fetched", packages.join(" and ")))?;
        run(Command::new(installer)
            .args(["create", "-y", "-q", "--override-channels", "-c", "conda-forge", "-p"])
            .arg(folder)
            .args(packages))
        .map(drop)
    };
    Ok(cached(name, install)?.join("bin"))
}

/// One that conda-forge has under its own name.
pub fn program(name: &str) -> Result<PathBuf> {
    program_of(name, name)
}

/// One that conda-forge has in this package.
pub fn program_of(package: &str, name: &str) -> Result<PathBuf> {
    on_path(name).map_or_else(|| Ok(conda(package, &[package])?.join(name)), Ok)
}

/// `apt-get`, for what conda-forge lacks. Unless this is root, it takes a `sudo` that asks for no password.
fn apt(arguments: &[&str], folder: &Path) -> Result<()> {
    let is_root = run(Command::new("id").arg("-u"))?.trim() == "0";
    let command = || {
        let mut apt = Command::new(if is_root { "env" } else { "sudo" });
        apt.args((!is_root).then_some("-n"))
            .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qy"])
            .current_dir(folder);
        apt
    };
    run(command().arg("update")).and_then(|_| run(command().args(arguments))).map(drop)
}

/// The browser and its driver.
pub fn chromium() -> Result<(PathBuf, PathBuf)> {
    let _only = exclusively("apt")?;
    let find =
        || ["chromium", "chromium-browser", "google-chrome"].into_iter().find_map(on_path).zip(on_path("chromedriver"));
    if find().is_none() {
        let packages = ["install", "--no-install-recommends", "chromium", "chromium-driver", "fonts-dejavu-core"];
        apt(&packages, root()).context("install Chromium and chromedriver")?;
    }
    find().context("chromium and chromedriver are not on the PATH")
}

/// Out of Debian's package, whose installation would start a server.
pub fn promtool() -> Result<PathBuf> {
    let unpack = |folder: &Path| {
        let _only = exclusively("apt")?;
        fs::create_dir(folder)?;
        apt(&["download", "prometheus"], folder).context("install promtool")?;
        let package = folder.read_dir()?.next().context("no package came")??.path();
        run(Command::new("dpkg-deb").arg("-x").arg(package).arg(folder)).map(drop)
    };
    on_path("promtool").map_or_else(|| Ok(cached("prometheus", unpack)?.join("usr/bin/promtool")), Ok)
}

/// A program of a package from npm, as `NAME@VERSION`.
pub fn npm_tool(package: &str, program: &str) -> Result<Command> {
    let node = program_of("nodejs", "npm")?.with_file_name("");
    let path = env::join_paths([node].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())))?;
    let install = |folder: &Path| {
        run(Command::new("npm").env("PATH", &path).args(["install", package, "--prefix"]).arg(folder)).map(drop)
    };
    let mut tool = Command::new(cached(&package.replace('/', "-"), install)?.join("node_modules/.bin").join(program));
    tool.env("PATH", &path);
    Ok(tool)
}

/// `java`, `javac` or `mvn`, from a JDK that is new enough.
pub fn jvm_tool(name: &str) -> Result<Command> {
    let version = || {
        run(Command::new("javac").arg("-version"))
            .ok()?
            .split([' ', '.', '\n'])
            .find_map(|word| word.parse::<u32>().ok())
    };
    if let Some(tool) = on_path(name).filter(|_| version() >= Some(OLDEST_JAVA)) {
        return Ok(Command::new(tool));
    }
    let bin = conda(&format!("java-{OLDEST_JAVA}"), &[&format!("openjdk={OLDEST_JAVA}"), "maven"])?;
    let mut tool = Command::new(bin.join(name));
    tool.env("JAVA_HOME", bin.join("../lib/jvm"));
    Ok(tool)
}

/// The class path of the dependencies in a `pom.xml`.
pub fn jars(name: &str, pom: &Path) -> Result<String> {
    jars_with(name, pom, None)
}

/// Of the broker, and of Connect.
pub fn kafka_jars() -> Result<String> {
    let (pom, version) = (root().join("tests/rig/broker/pom.xml"), env::var(KAFKA_VERSION).ok());
    let name = version.as_ref().map_or("kafka".into(), |version| format!("kafka-{version}"));
    jars_with(&name, &pom, version.map(|version| format!("-Dkafka.version={version}")))
}

fn jars_with(name: &str, pom: &Path, flag: Option<String>) -> Result<String> {
    let name = format!("{name}-{}", hex::encode(&Sha256::digest(fs::read(pom)?)[..4]));
    let copy = |folder: &Path| {
        let into = format!("-DoutputDirectory={}", folder.display());
        run(jvm_tool("mvn")?.args(["-q", "-B", "dependency:copy-dependencies", &into, "-f"]).arg(pom).args(flag))
            .map(drop)
    };
    Ok(format!("{}/*", cached(&name, copy)?.display()))
}

/// Compiles a folder of Java files, with every lint as an error.
pub fn javac(libraries: &str, folder: &Path, into: &Path) -> Result<()> {
    let sources = folder.read_dir()?.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    // `path` and `classfile` are about the libraries' jars. `serial` is for classes that get stored.
    let lints = ["-Xlint:all,-path,-classfile,-serial", "-Werror", "-proc:none", "--release", &OLDEST_JAVA.to_string()];
    run(jvm_tool("javac")?.args(lints).args(["-cp", libraries, "-d"]).arg(into).args(sources)).map(drop)
}

/// Compiles the Java peers in this folder of `tests/bench`, and gives their class path.
pub fn jvm_peers(name: &str) -> Result<String> {
    let (folder, classes) = (root().join("tests/bench").join(name), root().join("target/peers").join(name));
    let libraries = jars(name, &folder.join("pom.xml"))?;
    javac(&libraries, &folder.join("peers"), &classes)?;
    Ok(format!("{}:{libraries}", classes.display()))
}

/// A `python` of the version in `.python-version` that has these packages from PyPI, which spaces separate.
pub fn python_with(packages: &str) -> Result<PathBuf> {
    let version = fs::read_to_string(root().join(".python-version"))?.trim().to_owned();
    let install = |folder: &Path| {
        // pyenv takes the version from the folder.
        let python =
            |program: &Path, arguments: &[&str]| run(Command::new(program).current_dir(root()).args(arguments));
        let name = format!("python{version}");
        let own = on_path(&name).filter(|program| python(program, &["-c", "import ensurepip"]).is_ok());
        let program =
            own.map_or_else(|| conda(&name, &[&format!("python={version}")]).map(|bin| bin.join(&name)), Ok)?;
        python(&program, &["-m", "venv", &folder.to_string_lossy()])?;
        run(Command::new(folder.join("bin/pip")).args(["install", "-q"]).args(packages.split(' '))).map(drop)
    };
    let name = packages.split(['[', '=']).next().unwrap_or_default();
    Ok(cached(&format!("{name}-{version}-{}", hex::encode(&Sha256::digest(packages)[..4])), install)?
        .join("bin/python"))
}

/// One with Confluent's client, and a Protobuf compiler.
pub fn confluent_python() -> Result<PathBuf> {
    python_with("confluent-kafka[avro,protobuf,schemaregistry]==2.16.2 grpcio-tools")
}

/// One with pyiceberg, for catalogs in SQLite and PostgreSQL. It has no build for Python 3.15, so the version is 3.14.
pub fn pyiceberg_python() -> Result<PathBuf> {
    python_with("pyiceberg[pyarrow,pyiceberg-core,sql-postgres,sql-sqlite]==0.12.0")
}

/// One with Hudi's reader.
pub fn hudi_python() -> Result<PathBuf> {
    python_with("hudi==0.5.0")
}

/// `componentize-py`, for the contract's world.
pub fn componentize_py() -> Result<Command> {
    let mut tool = Command::new(python_with("componentize-py==0.26.0")?.with_file_name("componentize-py"));
    tool.arg("--wit-path").arg(root().join("wit/plugin.wit")).args(["--world", "plugin"]);
    Ok(tool)
}

/// A `cargo` that can build for Wasm. If need be, rustup adds the target.
pub fn wasm_cargo() -> Result<Command> {
    let _only = exclusively("rustup")?;
    toolchain::cargo(root()).or_else(|_| {
        run(Command::new("rustup").current_dir(root()).args(["target", "add", WASM_TARGET]))?;
        toolchain::cargo(root())
    })
}

pub fn cargo_home() -> PathBuf {
    env::var_os("CARGO_HOME").map_or_else(|| env::home_dir().unwrap_or_default().join(".cargo"), PathBuf::from)
}

/// Removes what Cargo tells the programs that it runs. A build that saw it would think that it had changed.
pub fn outside_cargo(command: &mut Command) -> &mut Command {
    let is_cargos = |name: &str| {
        ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_BIN_", "OUT_DIR"].iter().any(|prefix| name.starts_with(prefix))
    };
    env::vars_os()
        .filter(|(name, _)| name.to_str().is_some_and(is_cargos))
        .for_each(|(name, _)| _ = command.env_remove(name));
    command
}
