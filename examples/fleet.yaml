# Keeps two game servers unallocated. The cell must run in the root of this checkout, to find the script.
kind: DesiredLrp
process_guid: arena
stack: linux
instances: 2
buffer: 2
max_instances: 10
memory_mb: 64
ports:
  - container_port: 7777
game_server:
  ports: [{name: game, protocol: UDP}]
actions:
  - run: {path: python3, args: [-u, examples/game_server.py], env: {VERSION: "1"}}
