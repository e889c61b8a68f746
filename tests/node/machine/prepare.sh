# Makes fresh namespaces look like a machine of their own. It fails on a kernel that cannot host a node.
set -eu
hostname node
for folder in /run /var/lib /var/log; do mount --no-mtab -t tmpfs -o mode=755 tmpfs $folder; done

# Mounted again, the node's cgroups appear as the root.
version=$(stat -f -c %T /sys/fs/cgroup)
umount --lazy /sys
mount -t sysfs sysfs /sys
if [ "$version" = cgroup2fs ]; then
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mkdir /sys/fs/cgroup/init
  for pid in $(cat /sys/fs/cgroup/cgroup.procs); do echo "$pid" >/sys/fs/cgroup/init/cgroup.procs || true; done
  sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
else
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for controllers in $(sed -n 's/^[1-9][0-9]*:\([^:]*\):.*/\1/p' /proc/self/cgroup); do
    folder=/sys/fs/cgroup/${controllers#name=}
    case $controllers in name=*) controllers=none,$controllers ;; esac
    mkdir "$folder"
    mount -t cgroup -o "$controllers" cgroup "$folder"
  done
fi
mount --make-rshared / # For the kubelet's volumes.

# The kubelet wants these values, but they belong to the host, so it is shown plain files.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done

# Both ends of the link stay inside, so there is no way out.
ip link set lo up
ip link add node0 type veth peer name node1
ip address add 10.250.0.1/24 dev node0
ip link set node0 up
ip link set node1 up
ip route add 10.96.0.0/16 dev node0 # A connection to a Service needs a route before it meets a rule.
echo 1 >/proc/sys/net/ipv4/ip_forward

# What the network plugin, kube-proxy and containerd are about to need.
ip link add trial type bridge
ip link delete trial
rule="OUTPUT -t nat -p tcp -m comment --comment trial -m statistic --mode random --probability 0.5"
iptables -A $rule -j DNAT --to-destination 10.250.0.1
iptables -D $rule -j DNAT --to-destination 10.250.0.1
mkdir /var/lib/trial /var/lib/trial/lower /var/lib/trial/upper /var/lib/trial/work
(cd /var/lib/trial && mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay lower && umount lower)
test -r /dev/kmsg
