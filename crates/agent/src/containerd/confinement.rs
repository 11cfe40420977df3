//! What a container may do: by default, no more than under Docker.

use std::collections::BTreeSet;

use model::docker_config::HostConfig;
use serde_json::{Value, json};

use super::api::{Result, refused};

/// In the order of their numbers.
const CAPABILITIES: &str = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP \
    LINUX_IMMUTABLE NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO \
    SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE \
    AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON \
    BPF CHECKPOINT_RESTORE";
const USUAL: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP \
    SETGID SETPCAP SETUID SYS_CHROOT";

pub const MASKED: &str = "/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats \
    /proc/sched_debug /proc/scsi /proc/timer_list /proc/timer_stats /sys/devices/virtual/powercap /sys/firmware";
pub const READ_ONLY: &str = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger";

/// What every Docker since 20.10 allows. runc passes over the names that a machine lacks, and
/// answers ENOSYS to calls that are newer than all of them.
const ALLOWED: [&str; 9] = [
    // Descriptors.
    "close close_range copy_file_range dup dup2 dup3 fadvise64 fallocate fcntl fdatasync flock fsync ftruncate ioctl \
    lseek pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readahead readv sendfile splice sync \
    sync_file_range syncfs tee vmsplice write writev",
    // Files.
    "access chdir chmod chown creat faccessat faccessat2 fchdir fchmod fchmodat fchown fchownat fstat fstatfs \
    futimesat getcwd getdents getdents64 lchown link linkat lstat mkdir mkdirat mknod mknodat newfstatat \
    open openat openat2 readlink readlinkat rename renameat renameat2 rmdir stat statfs statx symlink symlinkat truncate \
    umask unlink unlinkat utime utimensat utimes fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr \
    llistxattr lremovexattr lsetxattr removexattr setxattr",
    // Waiting.
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 fanotify_mark futex \
    futex_waitv inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel \
    io_destroy io_getevents io_pgetevents io_setup io_submit poll ppoll pselect6 select",
    // Memory.
    "brk madvise membarrier memfd_create memfd_secret mincore mlock mlock2 mlockall mmap mprotect mremap \
    msync munlock munlockall munmap remap_file_pages",
    // Processes.
    "arch_prctl execve execveat exit exit_group fork get_robust_list get_thread_area getcpu getpgid getpgrp getpid getppid \
    getpriority getrandom getrlimit getrusage getsid gettid ioprio_get ioprio_set landlock_add_rule landlock_create_ruleset \
    landlock_restrict_self modify_ldt pidfd_open prctl prlimit64 process_mrelease ptrace \
    restart_syscall rseq sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr sched_getparam \
    sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield \
    seccomp set_robust_list set_thread_area set_tid_address setpgid setpriority setrlimit setsid sysinfo uname vfork wait4 waitid",
    // Users.
    "capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid setgid setgroups setregid \
    setresgid setresuid setreuid setuid",
    // Signals and time.
    "kill pause pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend \
    rt_sigtimedwait rt_tgsigqueueinfo sigaltstack signalfd signalfd4 tgkill tkill adjtimex alarm clock_adjtime clock_getres \
    clock_gettime clock_nanosleep getitimer gettimeofday nanosleep setitimer time timer_create timer_delete timer_getoverrun \
    timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime times",
    // Sockets.
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendmmsg sendmsg sendto \
    setsockopt shutdown socketpair",
    // Queues, semaphores and shared memory.
    "mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd semctl semget semop \
    semtimedop shmat shmctl shmdt shmget",
];
const ALLOWED_OF_32_BITS: &str = "_llseek _newselect chown32 clock_adjtime64 clock_getres_time64 clock_gettime64 \
    clock_nanosleep_time64 fadvise64_64 fchown32 fcntl64 fstat64 fstatat64 fstatfs64 ftruncate64 futex_time64 getegid32 \
    geteuid32 getgid32 getgroups32 getresgid32 getresuid32 getuid32 io_pgetevents_time64 ipc lchown32 lstat64 mmap2 \
    mq_timedreceive_time64 mq_timedsend_time64 ppoll_time64 pselect6_time64 recv recvmmsg_time64 rt_sigtimedwait_time64 \
    sched_rr_get_interval_time64 semtimedop_time64 send sendfile64 setfsgid32 setfsuid32 setgid32 setgroups32 setregid32 \
    setresgid32 setresuid32 setreuid32 setuid32 sigprocmask sigreturn socketcall stat64 statfs64 timer_gettime64 \
    timer_settime64 timerfd_gettime64 timerfd_settime64 truncate64 ugetrlimit utimensat_time64 waitpid arm_fadvise64_64 \
    arm_sync_file_range breakpoint cacheflush set_tls sync_file_range2";
const ALLOWED_WITH: [(&str, &str); 14] = [
    ("BPF", "bpf"),
    ("DAC_READ_SEARCH", "open_by_handle_at"),
    ("PERFMON", "perf_event_open"),
    ("SYSLOG", "syslog"),
    (
        "SYS_ADMIN",
        "bpf clone clone3 fanotify_init fsconfig fsmount fsopen fspick mount mount_setattr move_mount name_to_handle_at open_tree \
        perf_event_open quotactl quotactl_fd setdomainname sethostname setns syslog umount umount2 unshare",
    ),
    ("SYS_BOOT", "reboot"),
    ("SYS_CHROOT", "chroot"),
    ("SYS_MODULE", "delete_module finit_module init_module"),
    ("SYS_NICE", "get_mempolicy mbind set_mempolicy"),
    ("SYS_PACCT", "acct"),
    ("SYS_PTRACE", "kcmp pidfd_getfd process_madvise process_vm_readv process_vm_writev"),
    ("SYS_RAWIO", "ioperm iopl"),
    ("SYS_TIME", "clock_settime clock_settime64 settimeofday stime"),
    ("SYS_TTY_CONFIG", "vhangup"),
];
const NEW_NAMESPACES: u32 = 0x7e02_0000;
/// Plain Linux, with 32-bit names or an old version in `uname`, and the query.
const PERSONALITIES: [u32; 5] = [0, 8, 0x2_0000, 0x2_0008, u32::MAX];
/// The kernel's cryptography, and the way to the hypervisor.
const AF_ALG: u32 = 38;
const LAST_FAMILY: u32 = 45;
const AF_VSOCK: u32 = 40;
const ENOSYS: u32 = 38;

/// By their names without `CAP_`.
pub fn capabilities(settings: &HostConfig) -> Result<BTreeSet<&'static str>> {
    let named = |list: &Option<Vec<String>>| {
        let find = |given: &String| {
            let name = given.to_uppercase();
            let known = CAPABILITIES
                .split(' ')
                .chain(["ALL"])
                .find(|it| *it == name.trim_start_matches("CAP_"));
            known.ok_or_else(|| refused(format!("unknown capability: {given}")))
        };
        list.iter().flatten().map(find).collect::<Result<BTreeSet<_>>>()
    };
    let (added, dropped) = (named(&settings.cap_add)?, named(&settings.cap_drop)?);
    let is_ours = |number: usize| {
        rustix::thread::capability_is_in_bounding_set(
            rustix::thread::CapabilitySet::from_bits_retain(1 << number),
        ) == Ok(true)
    };
    let all = CAPABILITIES.split(' ').enumerate().filter(|it| is_ours(it.0)).map(|it| it.1);
    Ok(match (added.contains("ALL"), dropped.contains("ALL")) {
        _ if settings.privileged == Some(true) => all.collect(),
        (true, _) => all.filter(|it| !dropped.contains(it)).collect(),
        (_, true) => added,
        _ => USUAL.split(' ').filter(|it| !dropped.contains(it)).chain(added).collect(),
    })
}

/// Each further architecture makes every start slower, so 32-bit calls are only for those who ask.
pub fn seccomp(capabilities: &BTreeSet<&str>, has_32_bits: bool) -> Value {
    let granted = ALLOWED_WITH.iter().filter(|it| capabilities.contains(it.0)).map(|it| it.1);
    let lists = ALLOWED.into_iter().chain(granted).chain(has_32_bits.then_some(ALLOWED_OF_32_BITS));
    let names = BTreeSet::from_iter(lists.flat_map(str::split_whitespace));
    let allow = |name: &str, op: &str, value: u32| json!({"names": [name], "action": "SCMP_ACT_ALLOW", "args": [{"index": 0, "op": format!("SCMP_CMP_{op}"), "value": value}]});
    let mut rules = vec![json!({"names": names, "action": "SCMP_ACT_ALLOW"})];
    // With "greater than", high bits that the kernel ignores would let any family through.
    let later = (AF_ALG + 1..=LAST_FAMILY).filter(|it| *it != AF_VSOCK);
    rules.push(allow("socket", "LT", AF_ALG));
    rules.extend(later.map(|family| allow("socket", "EQ", family)));
    rules.extend(PERSONALITIES.map(|it| allow("personality", "EQ", it)));
    if !capabilities.contains("SYS_ADMIN") {
        rules.push(allow("clone", "MASKED_EQ", NEW_NAMESPACES));
        // Its flags cannot be filtered. On this answer, libraries fall back on `clone`.
        rules.push(json!({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": ENOSYS}));
    }
    let own = if cfg!(target_arch = "aarch64") {
        ["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"]
    } else {
        ["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"]
    };
    json!({"defaultAction": "SCMP_ACT_ERRNO", "architectures": own[..=usize::from(has_32_bits)], "syscalls": rules})
}

/// Whether it may gain no privilege, and its AppArmor profile.
pub fn security_options(
    settings: &HostConfig,
    usual: Option<&str>,
) -> Result<(bool, Option<String>)> {
    let (mut gains_nothing, mut profile) =
        (false, usual.filter(|_| settings.privileged != Some(true)));
    for option in settings.security_opt.iter().flatten() {
        match option.split_once([':', '=']).unwrap_or((option, "true")) {
            ("no-new-privileges", value) => gains_nothing = value != "false",
            ("apparmor", name) => profile = Some(name).filter(|it| *it != "unconfined"),
            ("label", "disable") => {}
            _ => return Err(refused(format!("the security option {option} needs Docker"))),
        }
    }
    Ok((gains_nothing, profile.map(str::to_owned)))
}

#[test]
fn capabilities_are_added_and_dropped_as_in_docker() {
    let with = |add: &[&str], drop: &[&str]| {
        let list = |names: &[&str]| Some(names.iter().map(ToString::to_string).collect());
        capabilities(&HostConfig { cap_add: list(add), cap_drop: list(drop), ..Default::default() })
    };
    assert_eq!(with(&["cap_kill"], &["ALL"]).unwrap(), ["KILL"].into());
    let changed = with(&["SYS_NICE"], &["NET_RAW"]).unwrap();
    assert!(changed.len() == 14 && changed.contains("SYS_NICE") && !changed.contains("NET_RAW"));
    assert!(with(&["FLY"], &[]).is_err());
}
