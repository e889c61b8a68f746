# Usage: enter.sh FOLDER COMMAND...
# Runs COMMAND as PID 1 in new namespaces and cgroups, and removes those cgroups when it has ended.
set -eu
name=$(basename "$1")
shift

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  # With cgroup v2, only the root may both hold processes and hand controllers to a child.
  groups=/sys/fs/cgroup/$name
else
  groups=$(sed -n "s|^[1-9][0-9]*:\(name=\)\?\([^:]*\):\(.*\)|/sys/fs/cgroup/\2\3/$name|p" /proc/self/cgroup)
fi

remove() {
  for group in $groups; do
    for _ in $(seq 50); do
      [ -d "$group" ] || break
      find "$group" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.2
    done
  done
}
trap remove EXIT

for group in $groups; do
  mkdir "$group"
  case $group in
    # Nothing can join a cpuset that has no cores.
    */cpuset/*) for file in cpus mems; do cat "$group/../cpuset.$file" >"$group/cpuset.$file"; done ;;
  esac
  # Otherwise the whole node gets the share of one process on a busy machine.
  [ ! -e "$group/cpu.shares" ] || echo 8192 >"$group/cpu.shares"
done

GROUPS_TO_JOIN=$groups sh -ec '
  for group in $GROUPS_TO_JOIN; do echo 0 >"$group/cgroup.procs"; done
  exec unshare --net --mount --pid --cgroup --uts --ipc --fork --kill-child --mount-proc "$@"
' join "$@"
