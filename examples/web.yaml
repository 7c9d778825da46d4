# Three instances of a web server. Apply with: trimtab apply -f examples/web.yaml
kind: DesiredLrp
process_guid: web
stack: linux
instances: 3
memory_mb: 128
ports:
  - container_port: 8080
readiness: {http_path: /}
actions:
  - run: {path: python3, args: [-u, -m, http.server, --bind, $(TRIMTAB_HOST), $(PORT)], dir: examples}
---
# Promises that every process of the domain is declared, so convergence may stop instances that are not.
kind: Domain
name: default
ttl_ms: 0
