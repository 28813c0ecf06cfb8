//! The exits of containers that outgrow their size. Spark and others pick the figures out of the
//! texts on memory, so the figures and the words after them are in Hadoop's form.

use triply_proto::exit_status::{EXCEEDED_PHYSICAL_MEMORY, EXCEEDED_VIRTUAL_MEMORY};
use triply_proto::v1::Exit;
use triply_text::Memory;

/// YARN's `KILLED_FOR_EXCESS_LOGS`. It has no status for other files, so this serves for those too.
pub const EXCESS_FILES: i32 = -109;

pub fn over_memory(used: Memory, limit: Memory) -> Exit {
    let diagnostics = format!(
        "The container was killed for running beyond the 'PHYSICAL' memory limit: {} of {} physical \
         memory used. Ask for a larger one.",
        figure(used),
        figure(limit)
    );
    Exit::new(EXCEEDED_PHYSICAL_MEMORY, diagnostics)
}

pub fn over_virtual_memory(used: Memory, limit: Memory, ratio: f64) -> Exit {
    let diagnostics = format!(
        "The container was killed for running beyond the 'VIRTUAL' memory limit: {} of {} virtual \
         memory used. That is {ratio} times its size, by `containers.virtual_memory_ratio`.",
        figure(used),
        figure(limit)
    );
    Exit::new(EXCEEDED_VIRTUAL_MEMORY, diagnostics)
}

fn figure(Memory(mb): Memory) -> String {
    match mb {
        ..1024 => format!("{mb} MB"),
        _ if mb.is_multiple_of(1024) => format!("{} GB", mb / 1024),
        _ => format!("{:.1} GB", mb as f64 / 1024.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spark_finds_the_figures() {
        let found = |kind: &str, exit: Exit| {
            let pattern = format!("[0-9.]+ [KMG]B of [0-9.]+ [KMG]B {kind} memory used");
            Some(regex::Regex::new(&pattern).unwrap().find(&exit.diagnostics)?.as_str().to_owned())
        };
        assert_eq!(
            found("physical", over_memory(Memory(1229), Memory(1024))).unwrap(),
            "1.2 GB of 1 GB physical memory used"
        );
        assert!(found("virtual", over_virtual_memory(Memory(900), Memory(537), 2.1)).is_some());
    }
}
