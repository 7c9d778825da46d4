# The witness in a container: it serves a port, and writes down how it ends.
# Its arguments are its instance and its cell. Busybox has no clock finer than seconds.

note() { echo "$instance $$ $(date +%s)000 $1" >>/witness/notes; }

instance=$1
note started
trap '[ $((RANDOM % 10)) -ge 7 ] || exit 0' TERM
[ -z "$PORT" ] || httpd -p "$PORT"
ticks=$((RANDOM % ${TICKS_MAX:-60}))
while [ $((ticks -= 1)) -gt 0 ] || { [ -e /witness/calm ] && [ -z "$IS_TASK" ]; }; do
  echo tick
  usleep 300000
done
status=3
[ -z "$IS_TASK" ] || status=$((RANDOM % 3 ? 0 : 3))
note "exit-$status"
exit $status
