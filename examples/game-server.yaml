kind: PortRange
name: game
min: 7000
max: 7999
---
kind: GameServer
name: arena-1
labels: {fleet: arena}
spec:
  ports:
    - {name: game, policy: Dynamic, container_port: 7777, range: game}
  containers:
    - {name: server, image: "arena:1"}
  readiness_gates: [map]
  health: {disabled: true} # Nothing pings for this one, which would otherwise fail after 20 seconds.
  counters:
    players: {capacity: 16}
