# Runs buildah in a new mount namespace, where the locks and caches with fixed paths are not the host's.
set -eu
for folder in /var/lib /var/cache; do mount --no-mtab -t tmpfs tmpfs $folder; done
printf '[network]\nnetwork_config_dir = "/var/lib/cni"\n' >/var/lib/containers.conf
CONTAINERS_CONF=/var/lib/containers.conf BUILDAH_ISOLATION=chroot exec buildah "$@"
