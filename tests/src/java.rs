//! Finds Java, ZooKeeper and Curator, and compiles and launches Java programs on them.
//!
//! `JAVA_HOME`, `ZOOKEEPER_HOME` (a binary release) and `CURATOR_HOME` (a directory of jars) override Debian's packages.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const DEBIAN_JARS: &str = "/usr/share/java";

/// How a JVM is tuned.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Jvm {
    /// Starts fast and stays small.
    #[default]
    Quick,
    /// The JVM's own compilers, collector and heap, for measurements.
    Production,
}

/// A compiled Java program.
#[derive(Debug)]
pub struct Program {
    main_class: String,
    classpath: Vec<PathBuf>,
}

impl Program {
    /// Compiles one source file against ZooKeeper and Curator. The classes are cached beside the running executable.
    pub fn compile(main_class: &str, source: &str) -> Self {
        Self::compile_against([zookeeper_jars(), curator_jars()].concat(), main_class, source)
    }

    pub(crate) fn compile_against(mut classpath: Vec<PathBuf>, main_class: &str, source: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        (source, &classpath, tool("javac")).hash(&mut hasher);
        let cache = env::current_exe().expect("cannot locate this executable").with_file_name("java-classes");
        let classes = cache.join(format!("{main_class}-{:016x}", hasher.finish()));
        fs::create_dir_all(&cache).expect("cannot create the cache of Java classes");
        let turn = fs::File::create(classes.with_extension("lock")).expect("cannot create a lock file");
        turn.lock().expect("cannot lock the cache of Java classes");
        if !classes.exists() {
            // Staged, so that a compiler that is killed leaves nothing that looks complete.
            let staging = tempfile::tempdir_in(&cache).expect("cannot create a staging directory");
            let file = staging.path().join(format!("{main_class}.java"));
            fs::write(&file, source).expect("cannot write the Java source");
            let mut javac = Command::new(tool("javac"));
            javac.args(["-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none", "-encoding", "UTF-8", "-cp"]);
            let output = javac.arg(join(&classpath)).arg(&file).output().expect("cannot run javac");
            assert!(output.status.success(), "javac failed:\n{}", String::from_utf8_lossy(&output.stderr));
            fs::rename(staging.keep(), &classes).expect("cannot fill the cache of Java classes");
        }
        classpath.push(classes);
        Self { main_class: main_class.to_owned(), classpath }
    }

    /// The command that runs it. Add its arguments and pass it to [`Worker::spawn`](crate::Worker::spawn).
    pub fn command(&self, jvm: Jvm) -> Command {
        let mut command = launcher(jvm, &self.classpath);
        command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn").arg(&self.main_class);
        command
    }
}

/// The path of one of the JDK's programs, such as `keytool`.
pub fn tool(name: &str) -> PathBuf {
    let directories = match home("JAVA_HOME") {
        Some(home) => vec![home.join("bin")],
        None => env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect(),
    };
    directories.iter().map(|directory| directory.join(name)).find(|path| path.is_file()).unwrap_or_else(|| {
        panic!("no `{name}` in JAVA_HOME/bin or, without that, on PATH: install a JDK (Debian: default-jdk-headless)")
    })
}

/// `java` with its options, up to but without the main class.
pub(crate) fn launcher(jvm: Jvm, classpath: &[PathBuf]) -> Command {
    let mut command = Command::new(tool("java"));
    if jvm == Jvm::Quick {
        command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms16m", "-Xmx384m"]);
    }
    command.args(["-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true", "-Dfile.encoding=UTF-8"]);
    // Debian's jars log through slf4j-simple, Apache's releases through Logback.
    command.arg("-Dorg.slf4j.simpleLogger.showDateTime=true");
    command.arg(concat!("-Dlogback.configurationFile=", env!("CARGO_MANIFEST_DIR"), "/peers/logback.xml"));
    command.arg("-cp").arg(join(classpath));
    command
}

pub(crate) fn zookeeper_jars() -> Vec<PathBuf> {
    let remedy = "install Debian's package zookeeper, or set ZOOKEEPER_HOME to an unpacked binary release";
    match home("ZOOKEEPER_HOME") {
        Some(home) => jars_in(&home.join("lib"), "zookeeper", remedy),
        // The manifest leaves out a logger, and the part of Netty without which TLS fails.
        None => debian_jars(&["zookeeper", "slf4j-simple", "netty-codec"], remedy),
    }
}

fn curator_jars() -> Vec<PathBuf> {
    let remedy = "install Debian's package libcurator-recipes-java, or set CURATOR_HOME to a directory with the jars \
                  of curator-client, curator-framework, curator-recipes and Guava";
    match home("CURATOR_HOME") {
        Some(home) => jars_in(&home, "curator-recipes", remedy),
        None => debian_jars(&["curator-recipes"], remedy),
    }
}

/// Debian's jars name their dependencies in their manifests.
fn debian_jars(names: &[&str], remedy: &str) -> Vec<PathBuf> {
    let jars = names.iter().map(|name| Path::new(DEBIAN_JARS).join(format!("{name}.jar")));
    jars.inspect(|jar| assert!(jar.is_file(), "{} is missing: {remedy}", jar.display())).collect()
}

fn jars_in(directory: &Path, required: &str, remedy: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut jars: Vec<_> = entries.filter(|path| path.extension().is_some_and(|end| end == "jar")).collect();
    jars.sort();
    let found = jars.iter().filter_map(|jar| jar.file_name()?.to_str()).any(|name| name.starts_with(required));
    assert!(found, "{} has no {required} jar: {remedy}", directory.display());
    jars
}

fn home(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn join(classpath: &[PathBuf]) -> OsString {
    env::join_paths(classpath).expect("a class path cannot contain a colon")
}
