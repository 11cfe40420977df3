//! A request for a container, as runc takes it.

use std::collections::BTreeMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use engine::{ContainerRequest, Namespace, Network};
use model::docker_config::{HostConfig, WANTS_32_BITS, filled};
use serde_json::{Value, json};

use super::api::{Result, refused};
use super::create::USUAL_SHARED_MEMORY;
use super::images::Unpacked;
use super::record::Container;
use super::user::User;
use super::{Host, confinement, names};
use crate::cgroups::{CPU_PERIOD_MICROS, Layout, quota_micros};

const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const INIT: &str = "/dev/init";

/// Those whose namespaces it shares.
pub struct Joined {
    pub network: Option<Arc<Container>>,
    pub pid: Option<Arc<Container>>,
    pub ipc: Option<Arc<Container>>,
}

impl Joined {
    pub fn all(&self) -> impl Iterator<Item = &Arc<Container>> {
        [&self.network, &self.pid, &self.ipc].into_iter().flatten()
    }
}

pub struct Parts<'a> {
    pub host: &'a Host,
    pub request: &'a ContainerRequest,
    pub network: Network,
    pub image: &'a Unpacked,
    pub container: &'a Container,
    pub joined: Joined,
    pub user: User,
}

impl Parts<'_> {
    pub fn spec(&self) -> Result<Value> {
        let (own, settings) = (&self.container.record, self.settings());
        let capabilities = confinement::capabilities(settings)?;
        let granted = Vec::from_iter(capabilities.iter().map(|it| format!("CAP_{it}")));
        let (gains_nothing, profile) =
            confinement::security_options(settings, self.host.apparmor_profile)?;
        let limit = |it: &model::docker_config::Ulimit| json!({"type": format!("RLIMIT_{}", it.name.to_uppercase()), "soft": it.soft.cast_unsigned(), "hard": it.hard.cast_unsigned()});
        let directory = self
            .request
            .container
            .config
            .working_dir
            .as_ref()
            .unwrap_or(&self.image.config.working_dir);
        let (devices, access) = self.devices()?;
        let mut spec = json!({
            "ociVersion": "1.0.2", "hostname": own.hostname, "mounts": self.mounts(),
            "root": {"path": "rootfs", "readonly": settings.readonly_rootfs == Some(true)},
            "process": {
                "args": self.words()?, "env": self.variables(), "cwd": Path::new("/").join(directory),
                "user": self.user, "terminal": own.has_terminal, "oomScoreAdj": 0,
                "capabilities": {"bounding": granted, "effective": granted, "permitted": granted},
                "rlimits": Value::from_iter(settings.ulimits.iter().flatten().map(limit)),
                "noNewPrivileges": gains_nothing, "apparmorProfile": profile,
            },
            "linux": {
                "cgroupsPath": own.cgroup, "namespaces": self.namespaces(), "sysctl": self.sysctls(),
                "devices": devices, "resources": self.resources(access),
            },
        });
        if !self.is_privileged() {
            let has_32_bits = self.image.is_of_32_bits
                || own.labels.get(WANTS_32_BITS).is_some_and(|it| it == "true");
            let linux = &mut spec["linux"];
            linux["seccomp"] = confinement::seccomp(&capabilities, has_32_bits);
            linux["maskedPaths"] = confinement::MASKED.split(' ').collect();
            linux["readonlyPaths"] = confinement::READ_ONLY.split(' ').collect();
        }
        Ok(spec)
    }

    fn settings(&self) -> &HostConfig {
        &self.request.container.host_config
    }

    fn is_privileged(&self) -> bool {
        self.settings().privileged == Some(true)
    }

    /// For `programs/init.c`. With none, it is not needed.
    fn init_flags(&self) -> String {
        let holds_input = self.request.container.config.open_stdin == Some(true)
            && !self.container.record.has_terminal;
        [(holds_input, 'i'), (self.settings().init == Some(true), 'r')]
            .iter()
            .filter(|it| it.0)
            .map(|it| it.1)
            .collect()
    }

    fn words(&self) -> Result<Vec<String>> {
        let (own, image) = (&self.request.container, &self.image.config);
        // The image's command belongs to its entry point.
        let mut words = match (filled(&own.entry_point), filled(&own.command)) {
            (Some(entry_point), command) => [entry_point, command.unwrap_or_default()].concat(),
            (None, command) => {
                [image.entrypoint.clone(), command.unwrap_or(image.cmd.clone())].concat()
            }
        };
        if words.first().is_some_and(String::is_empty) {
            words.remove(0);
        }
        match self.init_flags() {
            _ if words.is_empty() => Err(refused("No command specified")),
            flags if flags.is_empty() => Ok(words),
            flags => Ok([vec![INIT.to_owned(), flags], words].concat()),
        }
    }

    fn variables(&self) -> Vec<String> {
        let own = &self.container.record;
        let mut all = BTreeMap::from([("PATH", USUAL_PATH), ("HOSTNAME", &own.hostname)]);
        all.extend(own.has_terminal.then_some(("TERM", "xterm")));
        all.extend(self.image.config.env.iter().filter_map(|it| it.split_once('=')));
        all.extend(
            self.request.container.environment.iter().map(|(name, value)| (&**name, &**value)),
        );
        all.iter().map(|(name, value)| format!("{name}={value}")).collect()
    }

    fn namespaces(&self) -> Vec<Value> {
        let (request, joined) = (self.request, &self.joined);
        let kinds = [
            ("mount", true, None),
            ("uts", true, None),
            ("cgroup", self.host.cgroups == Layout::V2, None),
            ("network", self.network != Network::Host, joined.network.as_ref().zip(Some("net"))),
            ("pid", request.pid != Namespace::Host, joined.pid.as_ref().zip(Some("pid"))),
            ("ipc", request.ipc != Namespace::Host, joined.ipc.as_ref().zip(Some("ipc"))),
        ];
        let path =
            |(other, file): (&Arc<Container>, &str)| other.directory.join("proc/ns").join(file);
        kinds
            .into_iter()
            .filter(|it| it.1)
            .map(|(kind, _, of)| json!({"type": kind, "path": of.map(path)}))
            .collect()
    }

    /// As in Docker, any user may ping and take any port.
    fn sysctls(&self) -> BTreeMap<&str, &str> {
        let usual = [
            ("net.ipv4.ip_unprivileged_port_start", "0"),
            ("net.ipv4.ping_group_range", "0 2147483647"),
        ];
        let usual = usual
            .into_iter()
            .filter(|_| self.network != Network::Host && self.joined.network.is_none());
        usual
            .chain(
                self.settings().sysctls.iter().flatten().map(|(name, value)| (&**name, &**value)),
            )
            .collect()
    }

    fn mounts(&self) -> Vec<Value> {
        // A path's order puts a directory before what is in it, and the later of two replaces the earlier.
        let mut all = BTreeMap::new();
        let mut add = |target: &str, kind: &str, source: &Path, options: &str| {
            let (target, options) = (
                Path::new("/").join(target),
                Vec::from_iter(options.split(',').filter(|it| !it.is_empty())),
            );
            let mount =
                json!({"destination": target, "type": kind, "source": source, "options": options});
            all.insert(target, mount);
        };
        let bind =
            |is_read_only| if is_read_only { "rbind,rprivate,ro" } else { "rbind,rprivate,rw" };
        let (settings, plain) = (self.settings(), "nosuid,noexec,nodev");
        let of_kernel = format!("{plain},{}", if self.is_privileged() { "rw" } else { "ro" });
        for (target, kind, options) in [
            ("/proc", "proc", plain),
            ("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
            ("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
            ("/dev/mqueue", "mqueue", plain),
            ("/sys", "sysfs", &of_kernel),
            ("/sys/fs/cgroup", "cgroup", &of_kernel),
        ] {
            add(target, kind, kind.as_ref(), options);
        }
        let size = settings.shm_size.unwrap_or(USUAL_SHARED_MEMORY);
        match &self.request.ipc {
            Namespace::None => {}
            Namespace::Own => {
                add("/dev/shm", "tmpfs", "shm".as_ref(), &format!("{plain},mode=1777,size={size}"))
            }
            Namespace::Host => add("/dev/shm", "bind", "/dev/shm".as_ref(), bind(false)),
            Namespace::Shareable | Namespace::Of(_) => {
                add(
                    "/dev/shm",
                    "bind",
                    &self.joined.ipc.as_deref().unwrap_or(self.container).directory.join("shm"),
                    bind(false),
                );
            }
        }
        let named_as = self.joined.network.as_deref().unwrap_or(self.container);
        for name in names::FILES {
            add(
                &format!("/etc/{name}"),
                "bind",
                &named_as.directory.join(name),
                bind(settings.readonly_rootfs == Some(true)),
            );
        }
        if !self.init_flags().is_empty() {
            add(INIT, "bind", &self.host.directory.join("init"), bind(true));
        }
        for mount in &self.container.record.mounts {
            add(&mount.target, "bind", mount.source.as_ref(), bind(mount.read_only));
        }
        for (target, options) in settings.tmpfs.iter().flatten() {
            add(target, "tmpfs", "tmpfs".as_ref(), &format!("{plain},{options}"));
        }
        all.into_values().collect()
    }

    /// Their nodes, and the cgroup's rules. runc adds those that every container has.
    fn devices(&self) -> Result<(Vec<Value>, Vec<Value>)> {
        let (mut nodes, mut rules) =
            (Vec::new(), vec![json!({"allow": self.is_privileged(), "access": "rwm"})]);
        if self.is_privileged() {
            nodes = device_nodes("/dev".as_ref(), "/dev".as_ref());
        }
        for device in self.settings().devices.iter().flatten() {
            let path = std::fs::canonicalize(&device.path_on_host).unwrap_or_default();
            let own = device_nodes(&path, device.path_in_container.as_ref());
            if own.is_empty() {
                return Err(refused(format!(
                    "{} is not a device of this host",
                    device.path_on_host
                )));
            }
            let rule = |it: &Value| json!({"allow": true, "type": it["type"], "major": it["major"], "minor": it["minor"], "access": device.cgroup_permissions});
            rules.extend(own.iter().map(rule));
            nodes.retain(|it| own.iter().all(|new| new["path"] != it["path"]));
            nodes.extend(own);
        }
        Ok((nodes, rules))
    }

    fn resources(&self, devices: Vec<Value>) -> Value {
        let (own, settings, is_v1) =
            (&self.request.container, self.settings(), self.host.cgroups == Layout::V1);
        let limit = own.memory_mib.map(|mib| i64::from(mib) << 20);
        let counts_swap = match is_v1 {
            true => Path::new("/sys/fs/cgroup/memory/memory.memsw.limit_in_bytes").exists(),
            false => std::fs::read_dir("/sys/fs/cgroup")
                .into_iter()
                .flatten()
                .flatten()
                .any(|it| it.path().join("memory.swap.max").exists()),
        };
        let cap = self.request.cpu_limit;
        json!({
            "devices": devices,
            "cpu": {"shares": own.cpu_shares, "quota": cap.map(quota_micros), "period": cap.and(Some(CPU_PERIOD_MICROS))},
            "memory": {
                "limit": limit, "reservation": settings.memory_reservation,
                // Docker's default is as much swap as memory.
                "swap": settings.memory_swap.or(limit.map(|it| it * 2)).filter(|_| counts_swap),
                "swappiness": settings.memory_swappiness.filter(|_| is_v1),
            },
        })
    }
}

/// The device at `path`, or all in that directory, as they are to be at `target`.
fn device_nodes(path: &Path, target: &Path) -> Vec<Value> {
    let Ok(found) = path.symlink_metadata() else { return Vec::new() };
    let kind = match found.file_type() {
        it if it.is_char_device() => "c",
        it if it.is_block_device() => "b",
        it if it.is_dir() => {
            // A container has its own of those.
            let is_shared = |name: &std::ffi::OsString| {
                !["console", "mqueue", "pts", "shm"].iter().any(|it| name == it)
            };
            let names =
                std::fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.file_name());
            return names
                .filter(is_shared)
                .flat_map(|name| device_nodes(&path.join(&name), &target.join(name)))
                .collect();
        }
        _ => return Vec::new(),
    };
    vec![json!({
        "path": target.to_string_lossy(), "type": kind, "major": rustix::fs::major(found.rdev()), "minor": rustix::fs::minor(found.rdev()),
        "fileMode": found.mode() & 0o777, "uid": found.uid(), "gid": found.gid(),
    })]
}
