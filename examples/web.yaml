# Three copies of a web server. Apply with: trimtab apply -f examples/web.yaml
kind: DesiredLrp
process_guid: web
stack: linux
instances: 3
memory_mb: 128
ports:
  - container_port: 8080
actions:
  - run: {path: python3, args: [-m, http.server, "8080"]}
---
# Promises that every process of the domain is declared, so convergence may stop copies that are not.
kind: Domain
name: default
ttl_ms: 0
