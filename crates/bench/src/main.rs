//! Measures Triply against its targets. `scripts/bench` builds and runs this.

mod benchmarks;
mod figure;
mod load;
mod meter;
mod peer;
mod plot;
mod samples;
mod snapshot_cost;
mod writes;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs, thread};

use anyhow::Context;
use clap::Parser;
use clap::builder::PossibleValuesParser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::{Value, json};
use triply_client::rpc::RpcClient;
use triply_net::tls::Tls;
use triply_testkit::{Builder, Cluster};

use crate::benchmarks::{ALL, Benchmark, SLOW};
use crate::figure::Figure;

/// The generator takes its CPU from what it measures, so it should take little.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Measures Triply against its targets. A miss is reported; only a broken benchmark exits with 1.
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Args {
    /// Fewer rounds and smaller clusters, and not the slowest benchmarks: a rough figure in little time
    #[arg(long)]
    quick: bool,
    /// Also write the figures to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also draw them, as NAME.svg in this folder
    #[arg(long, value_name = "DIR")]
    plots: Option<PathBuf>,
    /// Name the benchmarks, and run none
    #[arg(long)]
    list: bool,
    /// Measure the latest release, and not this build
    #[arg(long)]
    released: bool,
    /// Run only these
    #[arg(value_parser = PossibleValuesParser::new(ALL.iter().map(|benchmark| benchmark.name)))]
    names: Vec<String>,
}

/// What a benchmark is given.
pub struct Bench {
    quick: bool,
    /// The `triply` that is measured.
    pub binary: PathBuf,
    /// Whether that is the latest release.
    pub released: bool,
}

impl Bench {
    /// Chooses a size or a number of rounds.
    pub fn scale<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    pub fn cluster(&self) -> Builder {
        Cluster::builder(&self.binary)
    }
}

/// An administrator's connection, for any call of the native API.
pub fn connect(cluster: &Cluster) -> anyhow::Result<RpcClient> {
    let config = triply_client::Config::load(cluster.client_config())?;
    Ok(RpcClient::new(&config.replicas, Tls::load(&config.tls)?)?)
}

/// Runs the asynchronous part of a benchmark, on a runtime that ends with it.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Runtime::new()?.block_on(work)
}

fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    triply_net::tls::install_provider();
    // Each simulated node holds a connection.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let binary = match args.released {
        true => triply_testkit::released("triply"),
        false => env::current_exe()?.with_file_name("triply"),
    };
    let bench = Bench { quick: args.quick, binary, released: args.released };
    let machine = machine()?;
    println!("{machine}");

    let chosen = |name: &str| match &args.names[..] {
        [] => !args.quick || SLOW.iter().all(|slow| slow.name != name),
        names => names.iter().any(|each| each == name),
    };
    let mut results = Vec::new();
    for benchmark in ALL.iter().filter(|benchmark| chosen(benchmark.name)) {
        println!("\n{}: {}", benchmark.name, benchmark.about);
        if !args.list {
            results.push(measure(benchmark, &bench, args.plots.as_deref())?);
        }
        // After each benchmark, so that an interrupted run keeps what it has.
        if let Some(path) = &args.json {
            let report = json!({ "machine": machine, "quick": args.quick, "benchmarks": results, "ratios": ratios(&results) });
            write(path, format!("{report:#}\n"))?;
        }
    }
    let broken = results.iter().any(|result| result.get("error").is_some());
    Ok(if broken { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn measure(benchmark: &Benchmark, bench: &Bench, plots: Option<&Path>) -> anyhow::Result<Value> {
    Ok(match (benchmark.run)(bench) {
        Ok(figures) => {
            figures.iter().for_each(|figure| println!("  {figure}"));
            if let (Some(folder), Some(svg)) = (plots, plot::draw(&figures)) {
                write(&folder.join(format!("{}.svg", benchmark.name)), svg)?;
            }
            json!({ "name": benchmark.name, "figures": figures })
        }
        Err(error) => {
            println!("  FAILED: {error:#}");
            json!({ "name": benchmark.name, "error": format!("{error:#}") })
        }
    })
}

fn write(path: &Path, text: String) -> anyhow::Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// The comparisons with Hadoop and the release, by name. Each is above 1 when Triply is better.
fn ratios(results: &[Value]) -> Value {
    let figures = results.iter().filter_map(|result| result["figures"].as_array()).flatten();
    let ratios = figures.filter(|figure| figure["unit"] == figure::RATIO);
    ratios.filter_map(|figure| Some((figure["name"].as_str()?, figure["value"].clone()))).collect()
}

fn machine() -> anyhow::Result<String> {
    use procfs::Current;
    let cpu = procfs::CpuInfo::current()?;
    Ok(format!(
        "{} cores ({}), {} GiB, {} build",
        thread::available_parallelism()?,
        cpu.model_name(0).unwrap_or(env::consts::ARCH),
        procfs::Meminfo::current()?.mem_total.div_ceil(1 << 30),
        if cfg!(debug_assertions) { "debug" } else { "release" },
    ))
}
