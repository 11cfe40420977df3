PYTHON_TOOLS := .venv/installed
TEST_IMAGE := homeport-test:busybox
export PATH := $(CURDIR)/.venv/bin:$(PATH):/usr/sbin
# The scripts and tests look for the binary here.
export CARGO_TARGET_DIR := $(CURDIR)/target

.PHONY: demo test lint test-rust test-e2e test-interop chaos sim bench layout release package tools test-image compiler database
.NOTPARALLEL:

demo: release .tools/busybox
	@scripts/demo

test: lint test-rust test-e2e

lint: tools
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --no-default-features -- -D warnings
	ruff format --check
	ruff check
	mypy

test-rust: test-image database
	cargo test --locked --workspace

test-e2e: test-image database
	@{ command -v chromium && command -v openssl; } >/dev/null || scripts/debian install chromium openssl
	cargo build --locked --workspace
	pytest --numprocesses 3 --dist loadfile
	pytest --numprocesses 3 --dist loadfile e2e --runtime=containerd

test-interop: test-image
	@[ -x .tools/aws/bin/aws ] || ! command -v micromamba >/dev/null || micromamba create --quiet --yes \
		--prefix $(CURDIR)/.tools/aws --channel conda-forge 'awscli>=2' aws-session-manager-plugin
	@[ -x .tools/tofu/bin/tofu ] || ! command -v micromamba >/dev/null || micromamba create --quiet --yes \
		--prefix $(CURDIR)/.tools/tofu --channel conda-forge opentofu terraform terraform-provider-aws=6.46
	@! command -v micromamba >/dev/null || $(MAKE) --no-print-directory .tools/cdk/installed
	cargo build --locked --workspace
	pytest -rs --numprocesses 2 --dist loadfile e2e/interop_*.py

chaos: test-image database release
	python e2e/chaos.py $(CHAOS)

sim: compiler
	cargo run --locked --profile sim --package sim

BENCHMARKS ?= one_host agent replacement scale_out logs authorization failover gateway stack peers control_plane scale endurance

bench: test-image database
	@{ command -v nginx && command -v haproxy && command -v wrk && [ "$$(id -u)" = 0 ]; } >/dev/null || \
		{ echo "The benchmarks need root, nginx, haproxy and wrk" >&2; false; }
	[ -x .tools/nomad/bin/nomad ] || micromamba create --quiet --yes --prefix $(CURDIR)/.tools/nomad --channel conda-forge nomad
	cargo build --locked --release --package homeport --package fleet
	@status=0; for name in $(BENCHMARKS); do PYTHONPATH=e2e python bench/$$name.py || status=1; done; \
		cargo bench --locked --package control --bench placement && exit $$status

layout: test-image release
	PYTHONPATH=e2e python bench/layout.py

release: compiler
	cargo build --locked --release

package: release
	packaging/build target/release/homeport target/package

tools: compiler $(PYTHON_TOOLS) .tools/busybox .tools/docker-registry
	@[ "$$(id -u)" != 0 ] || { command -v nft && command -v ip && command -v curl; } >/dev/null || \
		scripts/debian install nftables iproute2 curl
	@cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
	@cargo clippy --version >/dev/null 2>&1 || rustup component add clippy

test-image: tools
	@docker image inspect $(TEST_IMAGE) >/dev/null 2>&1 || scripts/make-image $(TEST_IMAGE)

database:
	@ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || command -v initdb >/dev/null || \
		scripts/debian install postgresql

# SQLite, ring, mimalloc and the namespace holder have parts in C.
compiler:
	@command -v cc >/dev/null || scripts/debian install gcc libc6-dev

$(PYTHON_TOOLS): requirements.txt
	@python3 -c 'import ensurepip' 2>/dev/null || scripts/debian install python3-venv
	python3 -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

# CDK's Python library drives its JavaScript one.
.tools/cdk/installed: examples/cdk/requirements.txt
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/cdk --channel conda-forge nodejs
	python3 -m venv .tools/cdk/venv
	.tools/cdk/venv/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

.tools/busybox:
	scripts/debian unpack busybox-static busybox

.tools/docker-registry:
	scripts/debian unpack docker-registry docker-registry
