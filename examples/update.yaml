# Four instances behind a route, which are replaced without a failed request whenever VERSION changes.
# The cell must run in the root of this checkout, to find the script.
kind: DesiredLrp
process_guid: shop
stack: linux
instances: 4
ports:
  - container_port: 8080
readiness: {http_path: /}
liveness: {http_path: /, period_ms: 1000, timeout_ms: 1000}
update: {max_surge: 50%, min_ready_ms: 1000, progress_deadline_ms: 20000}
actions:
  - run: {path: python3, args: [-u, examples/hello.py], env: {VERSION: v1}}
---
kind: Route
name: shop
host: shop.localhost
to: {name: shop}
