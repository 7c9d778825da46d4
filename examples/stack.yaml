# A web server in a container, a worker, a database that stays with its data, a migration and a nightly task.
# The cells must run in the root of this checkout, to find the scripts. Start the daemon with
# --secret-key-file, and set the password first:
#   openssl rand -hex 16 | trimtab secret set db password
kind: DesiredLrp
process_guid: db
stack: linux
instances: 1
sticky: true
memory_mb: 128
ports: [{container_port: 5432}]
readiness: {}
update: {min_ready_ms: 1000}
actions:
  - run:
      path: python3
      args: [-u, examples/database.py, serve, $(TRIMTAB_STICKY_DIR)/shop.sqlite]
      env: {PASSWORD: $(secret:db/password)}
---
kind: Task
task_guid: migrate
stack: linux
retries: 2
timeout_ms: 60000
actions:
  - run:
      path: python3
      args: [examples/database.py, ask, "create table orders (made_by text)"]
      env: {DATABASE: $(service:db), PASSWORD: $(secret:db/password)}
---
# It reads the database's address from a file for each order, so it follows the database without a restart.
kind: DesiredLrp
process_guid: worker
stack: linux
instances: 1
memory_mb: 64
cpu_millis: 500
update: {min_ready_ms: 1000}
files:
  database: $(service:db)
actions:
  - run:
      path: sh
      args:
        - -c
        - |
          while sleep 1; do
            DATABASE=$(cat "$TRIMTAB_FILES_DIR/database") python3 examples/database.py ask "insert into orders values ('worker')"
          done
      env: {PASSWORD: $(secret:db/password)}
---
kind: Task
task_guid: nightly
stack: linux
schedule: {cron: "30 2 * * *", time_zone: Europe/Paris}
actions:
  - run:
      path: python3
      args: [examples/database.py, ask, "select count(*) from orders"]
      env: {DATABASE: $(service:db), PASSWORD: $(secret:db/password)}
---
kind: DesiredLrp
process_guid: web
stack: linux
instances: 2
memory_mb: 64
cpu_millis: 250
ports: [{container_port: 8080}]
readiness: {http_path: /}
update: {min_ready_ms: 1000}
stop_grace_ms: 1000
files:
  www/index.html: The database is at $(service:db).
actions:
  - container:
      image: busybox:1.36
      command: [httpd, -f, -p, $(PORT), -h, /www]
      user: "65534"
      mounts: [{source: $(TRIMTAB_FILES_DIR)/www, target: /www}]
---
kind: Route
name: web
host: web.localhost
to: {name: web}
