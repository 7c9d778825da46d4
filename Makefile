CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: build run test test-all lint schemas bench

build:
	$(CARGO) build --locked

# Starts a daemon and a cell on a throwaway store, and shows an example's processes coming up.
run: build
	@scripts/demo $(TARGET)/debug/trimtab

test:
	@scripts/fetch-etcd >/dev/null
	$(CARGO) test --locked

# Also the tests against a real Traefik and kube-apiserver, which `test` lists as ignored.
test-all: test
	@scripts/fetch-routers >/dev/null
	$(CARGO) test --locked --test integration -- --ignored

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) check --locked
	$(CARGO) clippy --locked --package trimtab --no-default-features -- -D warnings
	$(CARGO) clippy --locked --package trimtab --no-default-features --features client -- -D warnings
	$(CARGO) clippy --locked --package trimtab --no-default-features --features server -- -D warnings
	$(CARGO) clippy --locked --package trimtab --no-default-features --features lua -- -D warnings
	$(CARGO) clippy --locked --package trimtab --no-default-features --features openshift -- -D warnings
	RUSTDOCFLAGS="-D warnings" $(CARGO) doc --locked --no-deps

# Writes schemas/json again from the types.
schemas:
	TRIMTAB_WRITE_SCHEMAS=1 $(CARGO) test --locked --bins the_committed_schemas

# ROWS picks rows by a part of their names.
bench:
	$(CARGO) build --locked --release --workspace --bins
	$(TARGET)/release/trimtab-bench $(ROWS)
