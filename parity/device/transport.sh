# shellcheck shell=bash disable=SC2154 # run_device.sh sources this, and sets run, job, token and the job's settings
# Takes a job to a device and back, over adb or ssh. Their word is never taken for anything: adb exits 0 when the link
# drops, and a copy can report success with other bytes in place. So each command ends in a token, and each file is hashed.
#
#   DEVICE_DIR/store/SHA256   models, runners and libraries, kept for the next run
#   DEVICE_DIR/TOKEN-PASS/    one pass of one run

remote='' serial=''
HASH_PATTERN=$(printf '[0-9a-f]%.0s' {1..64}) # Only files of such names are Parity's to remove from the store.

# Defines TRANSPORT, choose_device, device_shell and device_copy.
choose_transport() {
  if [ -n "$SSH_HOST" ]; then
    # shellcheck source=parity/device/ssh.sh
    . "$package/device/ssh.sh"
  else
    # shellcheck source=parity/device/adb.sh
    . "$package/device/adb.sh"
  fi
}

quote() { printf "'%s'" "$(printf %s "$1" | sed "s/'/'\\\\''/g")"; }

last_words() { tr -d '\r' <"$job/said" | grep -v -e '^$' -e "^$token" | tail -n "${1:-1}" | cut -c 1-300 | tr '\n' ' '; }

# call SECONDS WHAT COMMAND...: with what it says in $job/said and the log.
call() {
  local seconds=$1 what=$2 status
  shift 2
  echo "\$ $*" >>"$LOG"
  limit "$seconds" "$what" "$@" >"$job/said" 2>&1
  status=$?
  cat "$job/said" >>"$LOG"
  return $status
}

# ask SECONDS WHAT COMMAND: the command's own status on the device. Stops if there is none.
# What it prints starts on a line of its own, whatever a login script has printed before.
ask() {
  local status
  device_shell "$1" "$2" "echo; ($3) 2>&1; s=\$?; echo; echo $token=\$s"
  [ $? != 124 ] || fail "$2 did not finish in $1 s on $serial; raise TIMEOUT if it is only slow. Log: $LOG"
  status=$(tr -d '\r' <"$job/said" | sed -n "s/^$token=//p")
  [ -n "$status" ] || fail "$2: the link to $serial was lost; reconnect it and run again. Log: $LOG"
  return "$status"
}

# trouble WHAT: stops, and names a full disk if that is the cause.
trouble() {
  local words
  words=$(last_words 2)
  check_room
  fail "$1 on $serial: ${words% }. Log: $LOG"
}

check_room() {
  if grep -q 'No space left' "$job/said" || ! ask "$QUICK" "Checking for room" "head -c 65536 /dev/zero >$remote_dir/room"; then
    ! grep -q 'No space left' "$job/said" ||
      fail "The storage of $serial is full; free some space there, such as $DEVICE_DIR/store. Log: $LOG"
  fi
}

# copy push|pull FROM TO
copy() {
  device_copy "$@"
  case $? in
    0) ;;
    124) fail "$TRANSPORT $1 did not finish in $TIMEOUT s on $serial; check the link, or raise TIMEOUT. Log: $LOG" ;;
    *) trouble "$TRANSPORT $1 failed" ;;
  esac
}

# Writes what kind of device it is to $job/device.
identify_device() {
  # shellcheck disable=SC2016 # for the device's shell
  ask "$QUICK" "Asking what it is" 'echo "machine=$(uname -m)"; test -e /system/bin/linker -o -e /system/bin/linker64 && echo android=1
    echo "bits=$(getconf LONG_BIT 2>/dev/null)"; echo "board=$(cat /proc/device-tree/model 2>/dev/null)"
    for name in cpu.abilist model; do echo "$name=$(getprop ro.product.$name 2>/dev/null)"; done; command -v sha256sum' ||
    fail "The device $serial has no sha256sum, so its files cannot be checked; it needs Android 8 or later, or coreutils or BusyBox."
  { echo "serial=$serial" && tr -d '\r' <"$job/said"; } >"$job/device"
}

# The command that ends whatever still runs in a pass's own folder, and removes that.
removal() { echo "for p in /proc/[0-9]*; do [ \$p/cwd -ef $1 ] && kill -9 \${p#/proc/}; done; rm -rf $1"; }

# A folder that cannot be removed now, because the link is down, is noted for the next run on that device.
leave_device() {
  [ -n "$remote" ] || return 0
  device_shell 10 "Cleaning up" "$(removal "$remote_dir"); echo $token=0" 2>/dev/null
  grep -q "^$token=0" "$job/said" 2>/dev/null || removal "$remote_dir" >"$LEFTOVERS-$(echo "$serial" | cksum | cut -d ' ' -f 1)-$token"
  remote=
}

sweep() {
  local note
  for note in "$LEFTOVERS-$(echo "$serial" | cksum | cut -d ' ' -f 1)"-*; do
    [ ! -f "$note" ] || { ask "$QUICK" "Cleaning up" "$(cat "$note")" && rm -f "$note"; }
  done
}

upload() {
  local file sums='' moves=''
  for file in "$job"/store/*; do sums="$sums ${file##*/}"; done
  ask "$TIMEOUT" "Checking what is there" "mkdir -p $remote_dir $remote_dir/../store && cd $remote_dir/../store &&
    { touch -c$sums; find . -type f -name '$HASH_PATTERN' -mtime +14 -exec rm {} +; sha256sum$sums 2>/dev/null; :; }" || trouble "Making $remote failed"
  cp "$job/said" "$job/there"
  for file in $sums; do
    grep -q "^$file  *$file" "$job/there" && continue
    copy push "$job/store/$file" "$remote/$file"
    moves="$moves chmod 755 $file; mv -f $file ../store/$file;"
  done
  copy push "$job/files/." "$remote"
  ask "$TIMEOUT" "Checking the upload" "cd $remote_dir && {$moves sh links.sh; find -L . -type f -exec sha256sum {} +; }"
  parity verify "$run" push "$job/files" || exit 2
}

# device_pass tune|production: leaves the device's out/ in $job/out, and what the runner printed in $job/printed.
device_pass() {
  local status
  remote=$DEVICE_DIR/$token-$1
  remote_dir=$(quote "$remote")
  upload
  ask "$TIMEOUT" "The runner ($1 pass)" "cd $remote_dir && sh run.sh $1"
  status=$?
  cp "$job/said" "$job/printed"
  if [ $status != 0 ]; then
    local words
    words=$(last_words)
    check_room
    leave_device
    parity runner-failed "$run" "The runner $(ending $status) on $serial${words:+: ${words% }}."
    exit 2
  fi
  ask "$TIMEOUT" "Hashing the outputs" "cd $remote_dir && mv cache out/ && cd out && find . -type f -exec sha256sum {} +" ||
    trouble "Reading the outputs failed"
  cp "$job/said" "$job/sums"
  rm -rf "$job/out"
  copy pull "$remote/out" "$job/out"
  cp "$job/sums" "$job/said"
  parity verify "$run" pull "$job/out" || exit 2
  leave_device
}
