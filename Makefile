# What CI runs is what you run. `make test K8S=1.31 ONLY=crd` narrows a run.
K8S ?= $(NODE_READINESS_TEST_K8S)
ONLY ?=
SHARD ?= 0/6
TARGET := $(or $(CARGO_TARGET_DIR),target)
export NODE_READINESS_TEST_K8S := $(K8S)
# Tests mostly wait for an API server, so a small machine can run more of them than it has cores.
export RUST_TEST_THREADS ?= 4

.PHONY: help build demo test test-nodes test-vm test-release test-upgrade mutants bench bench-tiny lint generate deb rpm

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build the debug binaries
	cargo build --workspace --locked

demo: build ## Tell the story on a local control plane; KEEP=1 leaves it up
	@"$(TARGET)/debug/demo" $(if $(KEEP),--keep)

test: build ## Run the unit, property and API-server tests
	cargo test --workspace --locked --no-fail-fast -- $(ONLY)

test-nodes: build ## Run the tests on real systemd and kubelets (needs root)
	tests/lab/run $(ONLY)

test-vm: build ## Run the tests on a real kernel under QEMU (needs root)
	tests/lab/vm $(ONLY)

test-release: build ## Try what release/build and release/assemble put in dist/ (docs/internals/releasing.md)
	cargo test --workspace --locked --test release -- $(ONLY)
	release/try-install

test-upgrade: export NODE_READINESS_TEST_OLD := $(abspath $(OLD))
test-upgrade: build ## Upgrade a fleet from the release in OLD=dir (tests/fixtures/README.md)
	cargo test --workspace --locked --test upgrade -- $(ONLY)

mutants: ## Mutate every sixth place in the rules and the core; SHARD=1/6 picks others
	cargo mutants $(foreach crate,rules agent-core,--package $(crate) --test-package $(crate)) \
	  --shard $(SHARD) --sharding round-robin --timeout 180 --output "$(TARGET)"

bench: ## Measure the release binaries (docs/internals/performance.md); ONLY="fleet shim" picks measures
	cargo build --release --locked --bin node-readiness-agent --bin node-readiness-shim
	cargo run --profile driver --locked --package node-readiness-tests --bin bench -- \
	  --binaries "$(TARGET)/release" --output "$(TARGET)/bench" $(ONLY)

bench-tiny: build ## Show that the bench works, on the debug binaries
	"$(TARGET)/debug/bench" --tiny --binaries "$(TARGET)/debug" --output "$(TARGET)/bench" $(ONLY)

lint: ## Check formatting, clippy, shell scripts, workflows and dependencies
	cargo fmt --all --check
	rustfmt --edition 2024 --check crates/probe-config/src/kinds/*.rs # declared by a macro, so cargo fmt misses them
	cargo clippy --workspace --all-targets --locked --test nodes --test release --test upgrade --test vm -- --deny warnings
	git grep -lE '^#!.*/(env )?(ba)?sh$$|^# shellcheck shell=' | xargs shellcheck --external-sources
	actionlint
	cargo deny check bans licenses sources

generate: build ## Rewrite the CRD, the schemas and deploy/install.yaml
	NODE_READINESS_REGENERATE=1 cargo test --workspace --locked -- is_up_to_date --skip install_yaml
	NODE_READINESS_REGENERATE=1 cargo test --workspace --locked -- install_yaml_is_up_to_date

deb: ## Build the Debian package into dist/
	systemd/build-deb

rpm: ## Build the RPM into dist/
	systemd/build-rpm
