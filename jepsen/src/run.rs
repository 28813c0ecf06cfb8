//! One run, from an empty folder to its report.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::ValueEnum;

use crate::bed::{Bed, REAL_NODES};
use crate::faults::{Fault, Nemesis, Schedule};
use crate::history::{Fact, History};
use crate::report::Report;
use crate::workload::Workload;
use crate::{Options, check};

/// Returns whether every checker passed.
pub fn run(options: &Options, cluster_dir: &Path) -> anyhow::Result<bool> {
    let out = std::path::absolute(options.dir.join(options.seed.to_string()))?;
    let logs = out.join("logs");
    // An earlier run with this seed may have left some.
    _ = fs::remove_dir_all(&logs);
    fs::create_dir_all(&logs).with_context(|| format!("cannot create {}", logs.display()))?;
    let mut bed = Bed::build(options, cluster_dir, &logs)?;

    let faults = chosen_faults(options, &bed)?;
    eprintln!("{}", options.repeat_command());
    let history = History::default();
    if let Err(error) = exercise(options, &mut bed, Schedule::new(options.seed, faults), &history) {
        history.record(Fact::Surprise(format!("{error:#}")));
    }
    drop(bed);

    let records = history.records();
    let skipped = options.except.iter().map(Fault::to_string).collect();
    let report = Report::new(options, &records, check::all(&records), skipped);
    report.write(&out)?;
    println!("{report}\nReport, history and logs: {}", out.join("report.html").display());
    Ok(report.passed)
}

/// Fails if the bed cannot cause one of them, so that no run proves less than was asked of it.
fn chosen_faults(options: &Options, bed: &Bed) -> anyhow::Result<Vec<Fault>> {
    let wanted = if options.faults.is_empty() { Fault::value_variants() } else { &options.faults };
    let mut chosen = wanted.to_vec();
    chosen.retain(|fault| !options.except.contains(fault));
    ensure!(!chosen.is_empty(), "`--except` leaves no fault to inject");

    let mut impossible = BTreeMap::<_, Vec<_>>::new();
    for fault in &chosen {
        if let Some(need) = fault.unmet_need(bed) {
            impossible.entry(need).or_default().push(fault.to_string());
        }
    }
    let causes =
        impossible.iter().map(|(need, faults)| format!("{} (needs {need})", faults.join(",")));
    ensure!(
        impossible.is_empty(),
        "cannot cause {}. Provide that, or leave them out with `--except`",
        Vec::from_iter(causes).join("; ")
    );
    Ok(chosen)
}

fn exercise(
    options: &Options,
    bed: &mut Bed,
    mut schedule: Schedule,
    history: &History,
) -> anyhow::Result<()> {
    bed.start()?;
    let workload = &Workload::connect(&bed.site, options.seed, history)?;
    workload.start_nodes();
    bed.wait_until("the nodes to join", |_| Ok(workload.has_nodes(REAL_NODES)))?;
    workload.start_clients(&bed.site);

    let mut nemesis = Nemesis { bed, workload, history };
    nemesis.await_service(0..options.replicas)?;
    let (began, length) = (Instant::now(), Duration::from_secs(options.seconds.unsigned_abs()));
    let mut play_until = |nemesis: &mut Nemesis, end: Duration| {
        schedule.by_ref().take_while(|_| began.elapsed() < end).try_for_each(|round| {
            let names = Vec::from_iter(round.faults.iter().map(Fault::to_string));
            eprintln!("{:>5.0} s  {}", began.elapsed().as_secs_f64(), names.join(" + "));
            nemesis.play(&round)
        })
    };
    if options.upgrade {
        play_until(&mut nemesis, length / 2)?;
        eprintln!("{:>5.0} s  upgrade", began.elapsed().as_secs_f64());
        nemesis.upgrade()?;
    }
    workload.use_new_features();
    play_until(&mut nemesis, length)?;
    workload.close(bed)?;
    bed.check_for_crashes()
}
