//! NVIDIA's GPUs: finding them with `nvidia-smi`, as Hadoop does, and naming them to CUDA.

use std::env;
use std::ops::Range;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;
use tokio::time::timeout;
use triply_proto::limits::cut;

use crate::ledger::Device;
use crate::process::{DeviceFiles, ProcessGroup};
use crate::script::Variables;

pub const PROGRAM: &str = "nvidia-smi";
/// That of `/dev/nvidia0` and its siblings, in Linux's list of devices.
const MAJOR: u32 = 195;
/// The last two are `/dev/nvidia-modeset` and `/dev/nvidiactl`, which all programs share.
const MINORS: Range<u32> = 0..254;
/// Without the persistence daemon, `nvidia-smi` takes seconds to wake each GPU.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(60);
const COMPLAINT_BYTES: usize = 200;

/// This blocks.
pub fn is_installed() -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(PROGRAM).is_file())
}

pub async fn discover(path: &Path) -> Result<Vec<Device>> {
    let mut command = Command::new(path);
    command.args(["-q", "-x"]).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.spawn().with_context(|| format!("{path:?} cannot be run"))?;
    let _group = ProcessGroup::of(&child);
    let output = timeout(DISCOVERY_TIMEOUT, child.wait_with_output()).await.ok();
    let output = output.with_context(|| format!("{path:?} took over {DISCOVERY_TIMEOUT:?}"))??;
    let report = String::from_utf8_lossy(&output.stdout);
    let both = format!("{report}{}", String::from_utf8_lossy(&output.stderr));
    let mut complaint = both.trim().lines().next().unwrap_or_default().to_owned();
    cut(&mut complaint, COMPLAINT_BYTES);
    ensure!(output.status.success(), "{path:?} failed with {}: {complaint}", output.status);
    parse(&report).with_context(|| format!("the report of {path:?} cannot be used"))
}

/// The report is XML, but the driver's warnings may come before it. So it is only searched.
fn parse(report: &str) -> Result<Vec<Device>> {
    ensure!(report.contains("</nvidia_smi_log>"), "it is not what `nvidia-smi -q -x` prints");
    let mut sections: Vec<_> = report.split("</gpu>").collect();
    sections.pop();
    let mut devices: Vec<Device> = Vec::new();
    for section in sections {
        let id = text_of("uuid", section).filter(|id| id.starts_with("GPU-"));
        let id = id.context("a GPU has no UUID")?.to_owned();
        let minor = text_of("minor_number", section).and_then(|minor| minor.parse().ok());
        let minor = minor.with_context(|| format!("{id} has no minor number"))?;
        let device = Device { id, minor };
        let is_new = !devices.iter().any(|known| known.may_be(&device));
        ensure!(is_new, "{} shares its UUID or its minor number with another GPU", device.id);
        devices.push(device);
    }
    Ok(devices)
}

fn text_of<'a>(element: &str, section: &'a str) -> Option<&'a str> {
    let (_, rest) = section.split_once(&format!("<{element}>"))?;
    Some(rest.split_once('<')?.0.trim())
}

/// The files of all other GPUs, whether or not there are any.
pub fn others_than(held: &[Device]) -> DeviceFiles {
    let minors = MINORS.filter(|minor| held.iter().all(|device| device.minor != *minor));
    DeviceFiles { major: MAJOR, minors: minors.collect() }
}

/// CUDA numbers from 0 the GPUs that it can open. So the machine's numbers are wrong once the others
/// are denied, and a container's own are simply the first few. Until then, only UUIDs are sure to
/// mean the right ones. They are not used throughout, as some programs expect integers.
pub fn variables(held: &[Device], others_are_denied: bool) -> Variables {
    let visible: Vec<_> = match others_are_denied {
        true => (0..held.len()).map(|index| index.to_string()).collect(),
        false => held.iter().map(|device| device.id.clone()).collect(),
    };
    Variables::from([("CUDA_VISIBLE_DEVICES".to_owned(), visible.join(","))])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(gpus: &[(&str, &str)]) -> String {
        let gpu = |(uuid, minor): &(&str, &str)| {
            format!(
                "<gpu id=\"0:1\">\r\n\t<uuid>{uuid}</uuid>\r\n\t<minor_number> {minor} </minor_number>
                <utilization><gpu_util>0 %</gpu_util></utilization></gpu>"
            )
        };
        format!(
            "WARNING: a driver's remark\n<?xml version=\"1.0\" ?>
            <!DOCTYPE nvidia_smi_log SYSTEM \"nvsmi_device_v12.dtd\">
            <nvidia_smi_log><attached_gpus>2</attached_gpus>{}</nvidia_smi_log>",
            gpus.iter().map(gpu).collect::<String>()
        )
    }

    #[test]
    fn minor_numbers_need_not_follow_the_order() {
        let found = parse(&report(&[("GPU-a", "3"), ("GPU-b", "0")])).unwrap();
        let found: Vec<_> = found.iter().map(|it| (it.id.as_str(), it.minor)).collect();
        assert_eq!(found, [("GPU-a", 3), ("GPU-b", 0)]);
        assert_eq!(parse(&report(&[])).unwrap(), []);
    }

    #[test]
    fn a_report_in_doubt_is_refused_whole() {
        let whole = report(&[("GPU-a", "0"), ("GPU-b", "1")]);
        for (report, cause) in [
            (report(&[("GPU-a", "0"), ("GPU-b", "N/A")]), "GPU-b has no minor number"),
            (report(&[("GPU-a", "0"), ("GPU-b", "0")]), "GPU-b shares"),
            (report(&[("Unknown Error", "0")]), "no UUID"),
            (whole[..whole.len() - 40].to_owned(), "is not what"),
        ] {
            let error = parse(&report).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
