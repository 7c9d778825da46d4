CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: build run test test-all chaos simulate fuzz lint lint-features schemas bench dist check-packages check-release

build:
	$(CARGO) build --locked

# Starts a daemon and a cell on a throwaway store, and shows an example's processes coming up.
run: build
	@scripts/demo $(TARGET)/debug/trimtab

test:
	@scripts/fetch-etcd >/dev/null
	$(CARGO) test --locked

# Also the tests against a real Docker engine, Traefik, kube-apiserver, Chromium, full disks and the first release, which `test` lists as ignored.
test-all: test
	@scripts/fetch-routers >/dev/null
	@scripts/fetch-registry >/dev/null
	@scripts/fetch-python >/dev/null
	$(CARGO) test --locked --tests -- --ignored

# The long form of tests/chaos. SEED is the first seed, and the first round's. STAGE picks stages by a part of their names.
chaos:
	TRIMTAB_CHAOS_FAULTS=$(or $(FAULTS),200) TRIMTAB_CHAOS_SEEDS=$(or $(SEEDS),10000) TRIMTAB_CHAOS_SEED=$(SEED) \
	TRIMTAB_CHAOS_CELL_FAULTS=$(or $(CELL_FAULTS),2000) \
	$(CARGO) test --locked --release --test chaos -- --include-ignored --nocapture $(STAGE)

# Replays one SEED of the simulation.
simulate:
	TRIMTAB_CHAOS_SEED=$(or $(SEED),0) $(CARGO) test --locked --test chaos -- every_seed --nocapture

# Needs cargo-fuzz and a nightly compiler. Each target runs for FUZZ_SECONDS.
fuzz:
	for target in $$($(CARGO) +nightly fuzz list); do \
		$(CARGO) +nightly fuzz run $$target -- -dict=fuzz/words.dict -max_total_time=$(or $(FUZZ_SECONDS),60) || exit; \
	done

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) check --locked
	$(CARGO) clippy --locked --package trimtab --no-default-features -- -D warnings
	RUSTDOCFLAGS="-D warnings" $(CARGO) doc --locked --no-deps

# Each feature alone. That builds most dependencies again, which CI has no time for.
lint-features:
	$(CARGO) clippy --locked --package trimtab --no-default-features --features client -- -D warnings
	$(CARGO) clippy --locked --package trimtab --no-default-features --features http -- -D warnings
	$(CARGO) clippy --locked --package trimtab --no-default-features --features cell -- -D warnings
	$(CARGO) clippy --locked --package trimtab --no-default-features --features server -- -D warnings
	$(CARGO) clippy --locked --package trimtab --no-default-features --features lua -- -D warnings
	$(CARGO) clippy --locked --package trimtab --no-default-features --features openshift -- -D warnings
	K8S_OPENAPI_ENABLED_VERSION=1.34 $(CARGO) clippy --locked --package trimtab --no-default-features --features openshift-unversioned -- -D warnings
	$(CARGO) clippy --locked --package trimtab --no-default-features --features etcd --example runner_pool -- -D warnings

# Writes schemas/json again from the types.
schemas:
	TRIMTAB_WRITE_SCHEMAS=1 $(CARGO) test --locked --lib the_committed_schemas

# A tarball in target/dist.
dist:
	$(CARGO) build --locked --release
	@scripts/dist $(TARGET)/release/trimtab $(TARGET)/dist

# Run before a release, on a clean tree. It builds everything twice more, which CI has no time for.
check-packages:
	scripts/check-packages

# Checks the first release's promises: its programs compile, and its names, routes, binary and stored data still work.
check-release:
	scripts/check-release
	$(CARGO) test --locked --test integration -- --include-ignored engine::release engine::formats first_release

# ROWS picks rows by a part of their names. With RUNS=3 it ends with each row's median and range.
bench:
	$(CARGO) build --locked --release --workspace --bins
	rm -f target/bench/run-*.json
	for run in $$(seq $(or $(RUNS),1)); do \
		$(TARGET)/release/trimtab-bench $(ROWS) && cp target/bench/results.json target/bench/run-$$run.json || exit; \
	done
	$(if $(RUNS),$(TARGET)/release/trimtab-bench --summary target/bench/run-*.json)
