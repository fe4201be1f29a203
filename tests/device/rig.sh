#!/usr/bin/env bash
# usage: rig.sh N COMMAND...
# Runs COMMAND beside N stand-ins for a Linux board, 127.0.0.1:6001 and up, and exits with its status (125: no rig).
# Each is a real adbd in a chroot with mksh and toybox. It runs x86-64 programs, with software Vulkan for a GPU, and
# ARM64 programs under qemu. RIG_DISK sizes its storage. RIG/N is device N's root, and RIG/N.pid holds its adbd's id.
# With RIG_SSH=1 each also has a real sshd, which `ssh -F $RIG/ssh_config boardN` reaches; its id is in RIG/N.ssh.pid.
#
# This adbd lets anyone in, so it only ever starts in a private network namespace with vsock blocked.
set -euo pipefail
home=$(cd "$(dirname "$0")/../.." && pwd)
kit=$home/.rig
libraries=/usr/lib/x86_64-linux-gnu
trap 'echo "rig.sh: cannot start (line $LINENO)" >&2; tail "${RIG:-/nowhere}"/*.log >&2 2>/dev/null || :; exit 125' ERR
set -E

if [ "${1:-}" != --inside ]; then
  [[ $# -gt 1 && $1 =~ ^[0-9]+$ ]] || { sed -n 's/^# //; 2,3p' "$0" >&2 && exit 125; }
  "$home/tests/device/install.sh" >&2
  # There is no network inside, so what the command would install on first use is installed now.
  engine=$(printf '%s\n' "$@" | sed -n '/^ENGINE=/p')
  [[ -n ${PYTHON:-} || " $* " == *" PYTHON="* ]] || python3 "$home/parity" setup "$home/model.config" ${engine:+"$engine"}
  unshare -r -n -m -p -f --mount-proc true
  RIG=$(mktemp -d)
  export RIG
  trap 'rmdir "$RIG"' EXIT
  unshare -r -n -m -p -f --mount-proc --kill-child "$kit/no_vsock" "$0" --inside "$@" || exit $?
  exit 0
fi
count=$2
shift 2
PATH=$PATH:/usr/sbin:/sbin
if [ $$ != 1 ] || ! grep -q '^Seccomp:.2' /proc/self/status || [ -n "$(ip -o link show up)" ]; then
  echo "rig.sh: --inside is only for the rig's own namespace" >&2
  exit 125
fi

share() { # SOURCE TARGET: read-only
  if [ -d "$1" ]; then mkdir -p "$2"; else touch "$2"; fi
  mount --rbind "$1" "$2"
  [ -c "$1" ] || mount -o remount,bind,ro "$2"
}

software_vulkan() { # the driver's description, given where the kit's root is
  printf '{"file_format_version": "1.0.0", "ICD": {"api_version": "1.4.0", "library_path": "%s"}}\n' \
    "$1$libraries/libvulkan_lvp.so"
}

await_port() {
  for _ in $(seq 400); do
    [ -z "$(ss -Hltn "sport = $1")" ] || break
    sleep 0.025
  done
}

board() {
  local root=$RIG/$1 port=$((6000 + $1)) name
  mkdir -p "$root"/{bin,system/bin,proc,dev/pts,etc,usr,data/local/tmp,sys/devices/system/cpu,arm64/proc}
  mount -t tmpfs -o "size=${RIG_DISK:-1g}" tmpfs "$root/data/local/tmp"
  mount -t proc proc "$root/proc"
  mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
  ln -s pts/ptmx "$root/dev/ptmx"
  for name in null zero urandom; do share "/dev/$name" "$root/dev/$name"; done
  share /usr/lib "$root/usr/lib"
  share /usr/lib64 "$root/usr/lib64"
  share /usr/aarch64-linux-gnu/lib "$root/arm64/lib"
  share "$kit/root" "$root/kit"
  ln -s usr/lib usr/lib64 "$root"
  cp /bin/mksh "$root/bin/sh"
  cp /usr/bin/toybox /usr/bin/qemu-aarch64 "$root/system/bin"
  cp -P "$kit"/applets/* "$root/system/bin"
  ln -s /bin/sh "$root/system/bin/sh"
  echo 'root:x:0:0::/:/bin/sh' >"$root/etc/passwd"
  echo 'root:x:0:' >"$root/etc/group"
  cat >"$root/system/bin/getprop" <<'SCRIPT'
#!/bin/sh
case $1 in
  ro.product.cpu.abilist) echo arm64-v8a,x86_64 ;;
  ro.product.model) echo "Parity test rig" ;;
  *) echo ;;
esac
SCRIPT
  chmod +x "$root/system/bin/getprop"
  # LiteRT reads the CPU's description, and under qemu 7.2 crashes on the host's.
  for name in possible present; do cat "/sys/devices/system/cpu/$name" >"$root/sys/devices/system/cpu/$name"; done
  for name in $(seq 0 $(($(nproc --all) - 1))); do
    printf 'processor\t: %s\nFeatures\t: fp asimd fphp asimdhp asimdrdm asimddp\nCPU implementer\t: 0x41\n' "$name"
    printf 'CPU architecture: 8\nCPU variant\t: 0x4\nCPU part\t: 0xd0b\nCPU revision\t: 1\n\n'
  done >"$root/arm64/proc/cpuinfo"
  software_vulkan /kit >"$root/etc/lavapipe.json"

  # qemu 7.2's default CPU gets int8 wrong. adbd's own libraries are kept from the shells that it starts.
  env -i PATH=/system/bin ADBD_PORT=$port QEMU_LD_PREFIX=/arm64 QEMU_CPU=cortex-a76 VK_ICD_FILENAMES=/etc/lavapipe.json \
    "$(command -v chroot)" "$root" /lib64/ld-linux-x86-64.so.2 --library-path "/kit$libraries:/kit$libraries/android" \
    /kit/usr/sbin/adbd >"$RIG/$1.log" 2>&1 </dev/null &
  echo $! >"$RIG/$1.pid"
  disown
  await_port $port
  adb connect "127.0.0.1:$port" >/dev/null
  timeout 20 adb -s "127.0.0.1:$port" wait-for-device </dev/null
}

# Run as root, sshd would change user, which the namespace does not allow. So it runs as a user who is root outside.
serve_ssh() {
  local root=$RIG/$1 port=$((2200 + $1))
  mkdir -p "$root/etc/ssh"
  ssh-keygen -q -t ed25519 -N '' -f "$root/etc/ssh/key"
  [ -f "$RIG/key" ] || ssh-keygen -q -t ed25519 -N '' -f "$RIG/key"
  cp "$RIG/key.pub" "$root/etc/ssh/authorized"
  echo 'pi:x:1000:1000::/data/local/tmp:/bin/sh' >>"$root/etc/passwd"
  printf '%s\n' "ListenAddress 127.0.0.1:$port" 'HostKey /etc/ssh/key' 'AuthorizedKeysFile /etc/ssh/authorized' \
    'StrictModes no' 'PasswordAuthentication no' 'PidFile none' \
    'SetEnv PATH=/system/bin QEMU_LD_PREFIX=/arm64 QEMU_CPU=cortex-a76 VK_ICD_FILENAMES=/etc/lavapipe.json' \
    >"$root/etc/ssh/sshd_config"
  echo "[127.0.0.1]:$port $(cat "$root/etc/ssh/key.pub")" >>"$RIG/known_hosts"
  printf '%s\n' "Host board$1" 'HostName 127.0.0.1' "Port $port" 'User pi' "IdentityFile $RIG/key" 'IdentityAgent none' \
    "UserKnownHostsFile $RIG/known_hosts" 'KexAlgorithms curve25519-sha256' >>"$RIG/ssh_config"
  env -i "LD_LIBRARY_PATH=/kit$libraries" "$(command -v unshare)" --map-user=1000 --map-group=1000 --root "$root" \
    /kit/usr/sbin/sshd -D -e >"$RIG/$1.ssh.log" 2>&1 </dev/null &
  echo $! >"$RIG/$1.ssh.pid"
  disown
  await_port $port
}

ip link set lo up
mount -t tmpfs tmpfs "$RIG"
mkdir "$RIG/home" "$RIG/tmp" "$RIG/binfmt"
unset ANDROID_SERIAL ADB_SERVER_SOCKET ANDROID_ADB_SERVER_ADDRESS ANDROID_ADB_SERVER_PORT
export ADB_MDNS=0 ADB_MDNS_AUTO_CONNECT=0 PIP_NO_INDEX=1 PIP_FIND_LINKS=$kit/wheels
[ ! -d /dev/bus/usb ] || mount -t tmpfs tmpfs /dev/bus/usb # A real phone stays out of it.
# An ELF header with machine 0xb7, ARM64. A private binfmt_misc takes Linux 6.7.
mount -t binfmt_misc binfmt_misc "$RIG/binfmt"
printf '%s\n' ':arm64:M:18:\xb7\x00::/system/bin/qemu-aarch64:' >"$RIG/binfmt/register"
HOME=$RIG/home TMPDIR=$RIG/tmp adb start-server 2>/dev/null
for ((number = 1; number <= count; number++)); do
  HOME=$RIG/home board $number
  [ -z "${RIG_SSH:-}" ] || serve_ssh $number
done
software_vulkan "$kit/root" >"$RIG/lavapipe.json"
export VK_ICD_FILENAMES=$RIG/lavapipe.json
trap - ERR
"$@" || exit $?
