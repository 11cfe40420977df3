# Process 1 of a local instance, in the instance's directory. It makes the namespaces look like a
# machine, and then only collects orphans. Its arguments are the instance's id and our binary.
set -eu

# Until /proc is mounted again, this is the id by which the server knows us.
read -r pid _ </proc/self/stat
echo "$pid"
exec >&2
read -r address gateway
exec </dev/null

mount -t proc proc /proc
echo "$1" >/proc/sys/kernel/hostname
ip link set lo up
ip link set eth0 up
ip address add "$address/24" dev eth0
ip route add default via "$gateway"

mkdir log
cp -a /etc etc
cp -L --remove-destination /etc/resolv.conf etc/resolv.conf 2>/dev/null || true
rm -rf etc/containerd etc/docker etc/ecs
mkdir etc/ecs
echo "$address $1" >>etc/hosts

# An empty /run keeps this machine's Docker and systemd out of reach.
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/instances /run/cgroup
mount --no-canonicalize --bind .. /run/instances
cd "/run/instances/$1"
mount --bind etc /etc
mount --bind log /var/log

# Each hierarchy's root becomes a cgroup of our own, so that what Docker leaves can be found.
for root in $(awk '$3 ~ /^cgroup2?$/ { print $2 }' /proc/mounts); do
    own="$root/homeport-$1"
    mkdir "$own"
    if [ -e "$own/cgroup.controllers" ]; then
        # In version 2, a cgroup with processes cannot share out its controllers.
        mkdir "$own/init"
        echo $$ >"$own/init/cgroup.procs"
        for controller in $(cat "$own/cgroup.controllers"); do
            echo "+$controller" >"$own/cgroup.subtree_control" || true
        done
    else
        for file in cpuset.cpus cpuset.mems; do
            [ ! -e "$own/$file" ] || cat "$root/$file" >"$own/$file"
        done
        echo $$ >"$own/cgroup.procs"
    fi
    mount --bind "$own" /run/cgroup
    umount --lazy "$root"
    mount --move /run/cgroup "$root"
done

"$2" local-instance &
wait $!
