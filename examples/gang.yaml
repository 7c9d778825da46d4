# Four workers that are placed together, or not at all.
kind: DesiredLrp
process_guid: render
stack: linux
instances: 4
memory_mb: 256
gang: {min_member: 4, timeout_ms: 600000}
actions:
  - run: {path: sh, args: [-c, 'echo "worker $TRIMTAB_INDEX is on $TRIMTAB_CELL_ID"; exec sleep 86400']}
