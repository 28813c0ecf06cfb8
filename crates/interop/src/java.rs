//! Compiling and running Java programs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use triply_testkit::Process;

use crate::{JVM_TIMEOUT, framework, project};

/// These JVMs are short-lived, so starting cheaply matters more than running fast.
pub const CHEAP_FLAGS: [&str; 3] =
    ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"];

/// `JAVA_HOME`, or else the JDK whose `javac` is on the path.
pub fn home() -> PathBuf {
    env::var_os("JAVA_HOME").map(PathBuf::from).unwrap_or_else(|| {
        let path = env::var_os("PATH").unwrap_or_default();
        let javac =
            env::split_paths(&path).find_map(|folder| folder.join("javac").canonicalize().ok());
        javac.expect("these tests need a JDK, 17 or later").ancestors().nth(2).unwrap().to_owned()
    })
}

/// Hadoop's client, as Spark ships it.
pub fn hadoop_classpath() -> String {
    let wanted = ["hadoop-client-", "slf4j-api-", "jcl-over-slf4j-"];
    let jars = fs::read_dir(framework("spark").join("jars")).unwrap().map(Result::unwrap);
    let jars = jars.filter(|jar| {
        wanted.iter().any(|start| jar.file_name().to_string_lossy().starts_with(start))
    });
    env::join_paths(jars.map(|jar| jar.path())).unwrap().into_string().unwrap()
}

/// Runs a class of Hadoop's client or of `jobs/hadoop`, with the configuration folder `conf`.
pub fn hadoop_program(conf: &Path, class: &str) -> Command {
    let hadoop = hadoop_classpath();
    let classpath = format!("{}:{}:{hadoop}", conf.display(), jar("hadoop", &hadoop).display());
    let mut command = Command::new(home().join("bin/java"));
    command.args(CHEAP_FLAGS).arg("-cp").arg(classpath).arg(class).current_dir(conf);
    command
}

/// A jar of the sources in `jobs/NAME`, compiled again only if one of them is newer.
pub fn jar(name: &str, classpath: &str) -> PathBuf {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();

    let folder = fs::read_dir(project("crates/interop/jobs").join(name)).unwrap();
    let sources: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    let jar = project("target/frameworks").join(format!("{name}-jobs.jar"));
    let modified = |path: &PathBuf| fs::metadata(path).and_then(|file| file.modified()).ok();
    if modified(&jar) < sources.iter().filter_map(modified).max() {
        let work = tempfile::tempdir_in(project("target/frameworks")).unwrap();
        let source_names = sources.iter().map(|source| source.to_str().unwrap());
        let options = ["-proc:none", "-cp", classpath, "-d", "classes"];
        tool(work.path(), "javac", options.into_iter().chain(source_names));
        tool(work.path(), "jar", ["cf", "jobs.jar", "-C", "classes", "."]);
        fs::rename(work.path().join("jobs.jar"), &jar).unwrap();
    }
    jar
}

fn tool<'a>(folder: &Path, name: &str, args: impl IntoIterator<Item = &'a str>) {
    let mut command = Command::new(home().join("bin").join(name));
    command.current_dir(folder).args(CHEAP_FLAGS.map(|flag| format!("-J{flag}"))).args(args);
    Process::spawn(command).wait_within(JVM_TIMEOUT).ok();
}
