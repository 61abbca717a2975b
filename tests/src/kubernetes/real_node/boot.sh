# Boots a real node in three stages, from the node's folder. The rig has written `components/` and the configuration.
set -euo pipefail
umask 022

# As the rig's root, with mounts of its own. The node's root is an unprivileged user, who may be unable to reach the
# checkout or the temporary folder, so all that it needs is mounted under a new /run.
stage() {
  local uid=$1 gid=$2 link name source
  mount -t tmpfs -o "mode=755,uid=$uid,gid=$gid" none /run
  mkdir -p /run/node /run/bin
  mount --no-canonicalize --bind . /run/node
  cd /run/node
  for link in components/*; do
    name=${link##*/}
    source=$(readlink "$link")
    mkdir -p "/run/components/$name"
    mount --bind -o ro "${source%/*}" "/run/components/$name"
    ln -s "/run/components/$name/${source##*/}" "/run/bin/$name"
  done
  chown -hR "$uid:$gid" .
  export PATH=/run/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/components/containerd HOME=/run TMPDIR=/run
  exec setpriv --reuid "$uid" --regid "$gid" --clear-groups unshare --user --net bash boot.sh wait_for_rig
}

# Without any id yet. The rig maps the ids and attaches the network.
wait_for_rig() {
  touch unshared
  until [[ -e attached ]]; do sleep 0.05; done
  exec unshare --mount --uts --ipc --cgroup --pid --fork --mount-proc --kill-child bash boot.sh init
}

start() { "$@" >"$1.log" 2>&1 & }

# As the node's root and its first process, with whose end the kernel ends every other.
init() {
  # The kubelet wants to find cgroups. It can read these, and change none.
  mount -t sysfs sysfs /sys
  mount -t cgroup2 none /sys/fs/cgroup
  mount -t tmpfs none /var/lib
  mount -t tmpfs none /var/log
  mount --bind /dev/null /dev/kmsg
  # No name resolves, so a pull fails at once.
  [[ ! -e /etc/resolv.conf ]] || mount --bind /dev/null /etc/resolv.conf
  mount --make-rshared /
  xargs mkdir -p <volumes

  ip -batch network
  echo 1 >/proc/sys/net/ipv4/ip_forward

  trap 'tail -n 12 ./*.log' EXIT
  start containerd --config containerd.toml
  until [[ -S containerd.sock ]]; do kill -0 $!; sleep 0.05; done
  start kubelet --kubeconfig kubeconfig --config kubelet.json --hostname-override "$NODE_NAME" --node-ip "$NODE_IP"
  start kube-proxy --kubeconfig kubeconfig --hostname-override "$NODE_NAME" --proxy-mode nftables --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
  wait -n
}

"$@"
