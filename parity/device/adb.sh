# shellcheck shell=bash disable=SC2154,SC2034 # transport.sh sources this, and shares its variables
# The lowest calls to a device on adb. ssh.sh defines the same four names.

TRANSPORT=adb

# device_shell SECONDS WHAT COMMAND
device_shell() { call "$1" "$2" adb ${serial:+-s "$serial"} shell "$3"; }

# device_copy push|pull FROM TO
device_copy() { call "$TIMEOUT" "Copying" adb ${serial:+-s "$serial"} "$@"; }

# Sets serial, or stops.
choose_device() {
  local rows state
  command -v adb >/dev/null || fail "adb is not on PATH; install Android's platform tools, or set RUNTIME=local."
  call "$QUICK" "Looking for devices" adb devices || fail "adb devices failed or hung; try adb kill-server. Log: $LOG"
  rows=$(tr -d '\r' <"$job/said" | grep "$(printf '\t')")
  [ -n "$rows" ] || fail "No device is attached; connect one with USB debugging on, or set RUNTIME=local."
  serial=${ANDROID_SERIAL:-$(echo "$rows" | cut -f 1)}
  state=$(echo "$rows" | serial=$serial awk -F '\t' '$1 == ENVIRON["serial"] { print $2 }')
  case $state in
    device) ;;
    '') fail "${ANDROID_SERIAL:+There is no device }${ANDROID_SERIAL:-More than one device is attached}; set ANDROID_SERIAL to one of: $(echo "$rows" | cut -f 1 | paste -s -d ' ' -)." ;;
    unauthorized) fail "The device $serial is unauthorized; unlock it and allow USB debugging from this computer." ;;
    *) fail "The device $serial is $state; reconnect it until adb devices lists it as a device." ;;
  esac
}
