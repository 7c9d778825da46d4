# A Fleet and its autoscaler, as they are written for Agones. The image is to hold examples/agones_game.rs.
apiVersion: agones.dev/v1
kind: Fleet
metadata:
  name: arena
spec:
  replicas: 2
  scheduling: Packed
  allocationOverflow:
    labels:
      winding-down: "true"
  template:
    metadata:
      labels:
        mode: duel
    spec:
      ports:
        - name: default
          portPolicy: Dynamic
          containerPort: 7654
      health:
        initialDelaySeconds: 5
        periodSeconds: 5
      counters:
        rooms:
          capacity: 4
      lists:
        players:
          capacity: 8
      template:
        spec:
          containers:
            - name: arena
              image: registry.example/arena:1
              args: ["--port=$(GAME_PORT)"]
              env:
                - name: GAME_PORT
                  value: "7654"
              resources:
                requests:
                  memory: 64Mi
                  cpu: 20m
                limits:
                  memory: 256Mi
---
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata:
  name: arena
spec:
  fleetName: arena
  policy:
    type: Buffer
    buffer:
      bufferSize: 2
      minReplicas: 0
      maxReplicas: 10
