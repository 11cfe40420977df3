//! The cgroup around a task's containers. What to do is planned apart from doing it, since no one
//! machine has all three layouts.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use engine::Cgroup;
use model::TaskId;

use crate::program;

const ROOT: &str = "/sys/fs/cgroup";
pub const CPU_PERIOD_MICROS: u32 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    V1,
    V2,
    /// Either version, with systemd as its only writer.
    Systemd,
}

#[derive(Debug, PartialEq)]
enum Step {
    MakeDirectory(PathBuf),
    Write(PathBuf, String),
    Systemctl(Vec<String>),
}

impl Layout {
    /// Whether this process could make cgroups.
    pub fn is_usable(self) -> bool {
        let is_writable =
            |path: &str| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
        rustix::process::geteuid().is_root()
            && match self {
                Self::V1 => {
                    ["cpu", "memory"].iter().all(|name| is_writable(&format!("{ROOT}/{name}")))
                }
                Self::V2 => is_writable(&format!("{ROOT}/cgroup.subtree_control")),
                Self::Systemd => Path::new("/run/systemd/system").exists(),
            }
    }

    pub fn name_for(self, task: TaskId) -> String {
        match self {
            Self::V1 | Self::V2 => format!("/homeport/{task}"),
            Self::Systemd => format!("homeport-{task}.slice"),
        }
    }

    pub async fn provide(self, cgroup: &Cgroup) -> Result<(), String> {
        for step in self.plan(cgroup) {
            let failed = |path: &Path, error| format!("cannot write {}: {error}", path.display());
            match step {
                Step::MakeDirectory(path) => {
                    std::fs::create_dir_all(&path).map_err(|e| failed(&path, e))?
                }
                Step::Write(path, text) => {
                    std::fs::write(&path, text).map_err(|e| failed(&path, e))?
                }
                Step::Systemctl(arguments) => {
                    drop(program::run("systemctl", &arguments, "").await?)
                }
            }
        }
        Ok(())
    }

    pub async fn release(self, cgroup: &Cgroup) -> Result<(), String> {
        let hierarchies = match self {
            Self::Systemd => {
                program::run("systemctl", &["stop", &cgroup.name], "").await?;
                return program::run("systemctl", &["revert", &cgroup.name], "").await.map(drop);
            }
            Self::V2 => vec![PathBuf::from(ROOT)],
            // The runtime makes the parent in every hierarchy, not only in the two that we use.
            Self::V1 => {
                std::fs::read_dir(ROOT).into_iter().flatten().flatten().map(|e| e.path()).collect()
            }
        };
        for path in hierarchies.iter().map(|root| root.join(cgroup.name.trim_start_matches('/'))) {
            match std::fs::remove_dir(&path) {
                Err(error)
                    if ![ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) =>
                {
                    return Err(format!("cannot remove {}: {error}", path.display()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn plan(self, cgroup: &Cgroup) -> Vec<Step> {
        let quota = cgroup.cpu_limit.map(quota_micros);
        let memory = cgroup.memory_mib.map(|mib| u64::from(mib) << 20);
        let shares = u64::from(cgroup.cpu_shares.clamp(2, 262_144));
        // As runc converts shares.
        let weight = 1 + (shares - 2) * 9999 / 262_142;
        let inside = |root: &str| PathBuf::from(format!("{ROOT}{root}{}", cgroup.name));
        let write = |directory: &Path, file: &str, value: Option<String>| {
            value.map(|value| Step::Write(directory.join(file), value))
        };
        let text = |number: Option<u64>| number.map(|number| number.to_string());
        let steps = match self {
            Self::V1 => vec![
                Some(Step::MakeDirectory(inside("/cpu"))),
                write(&inside("/cpu"), "cpu.shares", text(Some(shares))),
                write(&inside("/cpu"), "cpu.cfs_quota_us", text(quota)),
                Some(Step::MakeDirectory(inside("/memory"))),
                write(&inside("/memory"), "memory.limit_in_bytes", text(memory)),
            ],
            Self::V2 => {
                let own = inside("");
                let delegate =
                    |path| write(path, "cgroup.subtree_control", Some("+cpu +memory".into()));
                vec![
                    Some(Step::MakeDirectory(own.clone())),
                    delegate(Path::new(ROOT)),
                    own.parent().and_then(delegate),
                    write(&own, "cpu.weight", text(Some(weight))),
                    write(
                        &own,
                        "cpu.max",
                        quota.map(|quota| format!("{quota} {CPU_PERIOD_MICROS}")),
                    ),
                    write(&own, "memory.max", text(memory)),
                ]
            }
            Self::Systemd => {
                let head = ["set-property", "--runtime", &cgroup.name].map(str::to_owned);
                let properties = [
                    Some(format!("CPUWeight={weight}")),
                    quota.map(|quota| format!("CPUQuota={}%", quota.div_ceil(1000))),
                    memory.map(|bytes| format!("MemoryMax={bytes}")),
                ];
                vec![Some(Step::Systemctl(
                    head.into_iter().chain(properties.into_iter().flatten()).collect(),
                ))]
            }
        };
        steps.into_iter().flatten().collect()
    }
}

/// For a cap of so many CPU units.
pub fn quota_micros(units: u32) -> u64 {
    u64::from(units) * u64::from(CPU_PERIOD_MICROS) / 1024
}

#[test]
fn each_layout_gets_the_same_limits() {
    let plan = |layout: Layout| {
        let name = layout.name_for(TaskId(0)).replace(&TaskId(0).to_string(), "T");
        let cgroup = Cgroup { name, cpu_limit: Some(1536), cpu_shares: 1536, memory_mib: Some(64) };
        let lines = layout.plan(&cgroup).into_iter().map(|step| match step {
            Step::MakeDirectory(path) => format!("mkdir {}\n", path.display()),
            Step::Write(path, text) => format!("{} = {text}\n", path.display()),
            Step::Systemctl(arguments) => format!("systemctl {}\n", arguments.join(" ")),
        });
        lines.collect::<String>().replace(ROOT, "")
    };
    expect_test::expect![[r#"
        mkdir /cpu/homeport/T
        /cpu/homeport/T/cpu.shares = 1536
        /cpu/homeport/T/cpu.cfs_quota_us = 150000
        mkdir /memory/homeport/T
        /memory/homeport/T/memory.limit_in_bytes = 67108864

        mkdir /homeport/T
        /cgroup.subtree_control = +cpu +memory
        /homeport/cgroup.subtree_control = +cpu +memory
        /homeport/T/cpu.weight = 59
        /homeport/T/cpu.max = 150000 100000
        /homeport/T/memory.max = 67108864

        systemctl set-property --runtime homeport-T.slice CPUWeight=59 CPUQuota=150% MemoryMax=67108864
    "#]]
        .assert_eq(&[Layout::V1, Layout::V2, Layout::Systemd].map(plan).join("\n"));
}
