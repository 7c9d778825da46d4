# Rolls version 2 of a web server out. The cell must run in the root of this checkout, to find the script.
kind: DesiredLrp
process_guid: hello-v1
stack: linux
instances: 2
ports: [{container_port: 8080}]
readiness: {http_path: /}
actions:
  - run: {path: python3, args: [-u, examples/hello.py], env: {VERSION: v1}}
---
kind: DesiredLrp
process_guid: hello-v2
stack: linux
instances: 0
ports: [{container_port: 8080}]
readiness: {http_path: /}
actions:
  - run: {path: python3, args: [-u, examples/hello.py], env: {VERSION: v2}}
---
kind: Route
name: hello
host: hello.localhost
to: {name: hello}
---
kind: Rollout
name: hello
stable_service: hello
stable_process: hello-v1
canary_service: hello-canary
canary_process: hello-v2 # For the next release, add a process and name it here.
routes: [hello]
managed_routes: [qa, shadow]
steps:
  - setHeaderRoute:
      name: qa
      match: [{headerName: X-Team, headerValue: {exact: qa}}]
  - setMirrorRoute:
      name: shadow
      match: [{method: {exact: GET}, path: {prefix: /search}}]
  - setWeight: 10
  - pause: {}
  - setWeight: 50
  - pause: {duration: 10m}
