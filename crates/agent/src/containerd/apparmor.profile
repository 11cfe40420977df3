# Capabilities and seccomp say what a container may do. This holds even if it is given SYS_ADMIN.
profile homeport-default flags=(attach_disconnected,mediate_deleted) {
  capability,
  file,
  network,
  unix,
  umount,
  deny mount,

  # The runtime and the agent signal it and look at it. It does so only to its like.
  signal (receive),
  signal (send) peer=homeport-default,
  ptrace (readby, tracedby),
  ptrace (read, trace) peer=homeport-default,

  # Of /proc, it may write only to its processes, and to the settings of its network and shared memory.
  deny /proc/* w,
  deny /proc/{acpi,asound,bus,driver,fs,irq,scsi,sysvipc,tty}/** w,
  deny /proc/sys/[^kn]*/** w,
  deny /proc/sys/kernel/{[^s],s[^h],sh[^m]}** w,
  deny /proc/{kcore,kmem,mem,sysrq-trigger} rwklx,

  # Of /sys, only to cgroups.
  deny /sys/{[^f],f[^s]}*/** wklx,
  deny /sys/fs/{[^c],c[^g]}*/** wklx,
  deny /sys/{firmware,kernel/security,devices/virtual/powercap}/** rwklx,
}
