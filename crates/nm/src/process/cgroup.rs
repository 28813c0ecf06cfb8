//! Memory and CPU limits through cgroups, v1 or v2, as in Hadoop's `CGroupsHandler`.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Pid, Uid};
use procfs::process::Process;
use serde::{Deserialize, Serialize};
use triply_proto::v1::ContainerId;

const CPU_PERIOD_US: u64 = 100_000;
/// The kernel refuses a smaller quota.
const MIN_CPU_QUOTA_US: u64 = 1000;
/// Names a v2 group that was prepared for the containers, as `triply-containers.service` does.
const CONTAINERS_VARIABLE: &str = "TRIPLY_CONTAINERS_CGROUP";
/// Under v2, a group whose children have limits can hold no process itself. So the node moves to
/// this child if the containers are beneath its own group.
const NODE_LEAF: &str = "node";
/// The child of a prepared group to which supervisors move, for the same reason.
const SUPERVISORS_LEAF: &str = "supervisors";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Cgroup {
    V1 { memory: PathBuf, cpu: PathBuf, extra: ExtraGroups },
    V2(PathBuf),
}

/// A group's folders in those other hierarchies that are mounted. Each is made only if it is needed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExtraGroups {
    pub devices: Option<PathBuf>,
    pub blkio: Option<PathBuf>,
    /// In v2's hierarchy, which has no controllers here, but takes BPF programs.
    pub unified: Option<PathBuf>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    pub memory_mb: u64,
    pub vcores: u64,
    /// A ceiling on CPU time, where vcores alone only give a share of it.
    pub millicores: Option<u64>,
}

impl Cgroup {
    /// The group beneath which the node may make its containers' groups.
    pub fn claim() -> Result<Self> {
        if let (Some(memory), Some(cpu)) = (own_group(Some("memory")), own_group(Some("cpu"))) {
            let [devices, blkio, unified] = [Some("devices"), Some("blkio"), None].map(own_group);
            let extra = ExtraGroups { devices, blkio, unified };
            return Self::V1 { memory, cpu, extra }.tested();
        }
        let Some(prepared) = prepared_group() else {
            let own = own_group(None).context("no cgroups are mounted")?;
            return Self::V2(enable_controllers(own)?).tested();
        };
        ensure!(
            prepared.join(SUPERVISORS_LEAF).is_dir(),
            "{CONTAINERS_VARIABLE} names {prepared:?}, which has no child `{SUPERVISORS_LEAF}`; \
             start triply-containers.service"
        );
        Self::V2(prepared).tested()
    }

    /// Finds out now whether containers' groups can be made.
    fn tested(self) -> Result<Self> {
        self.with_trial_child(|_| Ok(())).map(|()| self)
    }

    pub(super) fn with_trial_child(&self, test: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let trial = self.child(&format!("triply-trial-{}", std::process::id()));
        let made = trial.create(Limits { memory_mb: 64, vcores: 1, millicores: None });
        let tested = made.and_then(|()| test(&trial));
        trial.remove();
        tested
    }

    pub fn of(&self, container: ContainerId) -> Self {
        self.child(&format!("triply-{container}"))
    }

    fn child(&self, name: &str) -> Self {
        match self {
            Self::V1 { memory, cpu, extra } => {
                let [devices, blkio, unified] = [&extra.devices, &extra.blkio, &extra.unified]
                    .map(|folder| folder.as_ref().map(|folder| folder.join(name)));
                let extra = ExtraGroups { devices, blkio, unified };
                Self::V1 { memory: memory.join(name), cpu: cpu.join(name), extra }
            }
            Self::V2(folder) => Self::V2(folder.join(name)),
        }
    }

    fn folders(&self) -> Vec<&Path> {
        match self {
            Self::V1 { memory, cpu, .. } => vec![memory, cpu],
            Self::V2(folder) => vec![folder],
        }
    }

    /// The same, with those of the extra groups that have been made.
    fn all_folders(&self) -> Vec<&Path> {
        let mut folders = self.folders();
        if let Self::V1 { extra: ExtraGroups { devices, blkio, unified }, .. } = self {
            let extra = [devices, blkio, unified].into_iter().filter_map(Option::as_deref);
            folders.extend(extra.filter(|folder| folder.is_dir()));
        }
        folders
    }

    fn memory_folder(&self) -> &Path {
        match self {
            Self::V1 { memory: folder, .. } | Self::V2(folder) => folder,
        }
    }

    /// Whether the group is there, with a memory limit that the kernel enforces.
    pub fn exists(&self) -> bool {
        match self {
            Self::V1 { memory, .. } => memory.exists(),
            Self::V2(folder) => folder.join("memory.max").exists(),
        }
    }

    pub fn create(&self, limits: Limits) -> Result<()> {
        for folder in self.folders() {
            make_group(folder)?;
        }
        self.limit(limits)
    }

    /// If the group uses more memory than that, v1 fails with `EBUSY`, and v2 kills a process.
    pub fn limit(&self, limits: Limits) -> Result<()> {
        let bytes = limits.memory_mb.saturating_mul(1 << 20);
        let quota = limits
            .millicores
            .map(|millicores| (millicores * CPU_PERIOD_US / 1000).max(MIN_CPU_QUOTA_US));
        // The files that limit swap are absent where the kernel does not count it.
        match self {
            Self::V1 { memory, cpu, .. } => {
                // The limit with swap may never be the lower one, so it rises first and falls last.
                set(memory, "memory.memsw.limit_in_bytes", bytes).ok();
                set(memory, "memory.limit_in_bytes", bytes)?;
                set(memory, "memory.memsw.limit_in_bytes", bytes).ok();
                set(cpu, "cpu.shares", limits.vcores.clamp(1, 256) * 1024)?;
                quota.map_or(Ok(()), |quota| set(cpu, "cpu.cfs_quota_us", quota))
            }
            Self::V2(folder) => {
                set(folder, "memory.max", bytes)?;
                set(folder, "memory.swap.max", 0).ok();
                set(folder, "cpu.weight", limits.vcores.clamp(1, 100) * 100)?;
                quota.map_or(Ok(()), |quota| set(folder, "cpu.max", quota))
            }
        }
    }

    /// Takes this container's supervisor out of the node's service, if there is a prepared group
    /// for it, so that nothing which systemd does to that service reaches it.
    pub fn move_supervisor(&self) -> Result<()> {
        let Self::V2(folder) = self else { return Ok(()) };
        let leaf = folder.with_file_name(SUPERVISORS_LEAF);
        if leaf.is_dir() { set(&leaf, "cgroup.procs", 0) } else { Ok(()) }
    }

    /// A process with one thread joins the group by writing `0` to each of these files.
    pub fn open_procs_files(&self) -> io::Result<Vec<File>> {
        let open = |folder: &Path| {
            // Moving a thread, which only v1 allows, takes no machine-wide lock.
            let threads = folder.join("tasks");
            File::create(if threads.exists() { threads } else { folder.join("cgroup.procs") })
        };
        self.all_folders().into_iter().map(open).collect()
    }

    pub fn members(&self) -> Vec<Pid> {
        members_of(self.memory_folder())
    }

    pub fn memory_mb(&self) -> Option<u64> {
        match self {
            Self::V1 { memory, .. } => read_mb(&memory.join("memory.usage_in_bytes")),
            Self::V2(folder) => read_mb(&folder.join("memory.current")),
        }
    }

    pub fn peak_memory_mb(&self) -> Option<u64> {
        match self {
            Self::V1 { memory, .. } => read_mb(&memory.join("memory.max_usage_in_bytes")),
            Self::V2(folder) => read_mb(&folder.join("memory.peak")),
        }
    }

    pub fn remove(&self) {
        for folder in self.all_folders() {
            fs::remove_dir(folder).ok();
        }
    }
}

/// The lowest memory limit that the node, or the group prepared for its containers, is under.
pub fn memory_limit_mb() -> Option<u64> {
    let own = own_group(Some("memory")).or_else(|| own_group(None));
    let groups = [own, prepared_group()];
    let limiting = groups.iter().flatten().flat_map(|group| group.ancestors());
    let files =
        limiting.flat_map(|group| ["memory.limit_in_bytes", "memory.max"].map(|f| group.join(f)));
    files.filter_map(|file| read_mb(&file)).min()
}

fn prepared_group() -> Option<PathBuf> {
    std::env::var_os(CONTAINERS_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// This process's folder in a v1 controller's hierarchy or, for `None`, in v2's.
pub(super) fn own_group(controller: Option<&str>) -> Option<PathBuf> {
    let process = Process::myself().ok()?;
    let group = process.cgroups().ok()?.into_iter().find(|group| match controller {
        Some(wanted) => group.controllers.iter().any(|name| name == wanted),
        None => group.hierarchy == 0,
    })?;
    let mount = process.mountinfo().ok()?.into_iter().find(|mount| match controller {
        Some(wanted) => mount.fs_type == "cgroup" && mount.super_options.contains_key(wanted),
        None => mount.fs_type == "cgroup2",
    })?;
    Some(mount.mount_point.join(Path::new(&group.pathname).strip_prefix(mount.root).ok()?))
}

/// Turns on v2's controllers for the children of the node's group, and returns that group.
fn enable_controllers(mut group: PathBuf) -> Result<PathBuf> {
    let is_in_leaf = group.ends_with(NODE_LEAF);
    if is_in_leaf {
        group.pop();
    }
    ensure!(
        is_delegated(&group),
        "systemd manages the cgroup {group:?}, and could take its limits away; \
         use the package's units, or set `Delegate=yes`"
    );
    // Only the machine's root group lacks that file, and it may hold processes beside its children.
    if !is_in_leaf && group.join("cgroup.type").exists() {
        ensure!(members_of(&group) == [Pid::this()], "other processes share the cgroup {group:?}");
        let leaf = group.join(NODE_LEAF);
        make_group(&leaf)?;
        set(&leaf, "cgroup.procs", 0)?;
    }
    set(&group, "cgroup.subtree_control", "+memory +cpu")?;
    if group.extension().is_some_and(|kind| kind == "service") {
        tracing::warn!(
            "containers run inside the node's own service, so systemd may be unable to restart it \
             until they end; use the package's triply-nm.service and triply-containers.service"
        );
    }
    Ok(group)
}

/// Whether systemd leaves the children of `group` to us. It marks such a unit's group. Only root
/// has to ask, as other accounts cannot write to a system unit's group unless it is delegated.
fn is_delegated(group: &Path) -> bool {
    let is_unit = group.extension().is_some_and(|kind| kind == "service" || kind == "scope");
    let is_marked = |name| xattr::get(group, name).is_ok_and(|value| value.is_some());
    !is_unit
        || !Uid::effective().is_root()
        || is_marked("trusted.delegate")
        || is_marked("user.delegate")
}

pub(super) fn make_group(folder: &Path) -> Result<()> {
    match fs::create_dir(folder) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made.with_context(|| format!("cannot make the cgroup {folder:?}")),
    }
}

fn read_mb(file: &Path) -> Option<u64> {
    let bytes: u64 = fs::read_to_string(file).ok()?.trim().parse().ok()?;
    Some(bytes >> 20)
}

fn members_of(folder: &Path) -> Vec<Pid> {
    let listed = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    // A process of another pid namespace is listed as 0, which to `kill` means our own group.
    listed
        .lines()
        .filter_map(|pid| pid.parse().ok().filter(|pid| *pid > 0))
        .map(Pid::from_raw)
        .collect()
}

pub(super) fn set(folder: &Path, name: &str, value: impl ToString) -> Result<()> {
    let file = folder.join(name);
    fs::write(&file, value.to_string()).with_context(|| format!("cannot write {file:?}"))
}
