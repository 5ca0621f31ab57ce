# Every cargo call says --workspace: one feature set means that no dependency is built twice.
CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)

export PVEHATCH_TEST_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/pvehatch
export PATH := $(PATH):$(PVEHATCH_TEST_CACHE)/tools/bin:/usr/sbin:/sbin
# Many tests mostly wait.
export RUST_TEST_THREADS ?= $(shell echo $$((2 * $$(getconf _NPROCESSORS_ONLN))))

.PHONY: help demo test test-node test-bpg lint deb dist bench fuzz tools release
.NOTPARALLEL:

help:
	@echo 'make demo       show pvehatch at work on a stand-in node; needs no Proxmox and no root'
	@echo 'make test       lint, then run every test; as root it first installs the tools they need'
	@echo 'make test-node  test the disposable node PVEHATCH_TEST_NODE, or else the sandbox'
	@echo "make test-bpg   run bpg's real provider against the sandbox; PVEHATCH_TEST_BPG may name it"
	@echo 'make lint       check formatting and run the linters'
	@echo 'make deb        build both Debian packages into $(TARGET)/debian'
	@echo 'make dist       build a release for five platforms into $(TARGET)/dist, signed by SIGNING_KEY'
	@echo 'make bench      measure each figure beside its baseline; options go in ARGS'
	@echo 'make fuzz       fuzz each parser for a minute; ARGS takes the seconds and targets'

demo:
	$(CARGO) build --locked --workspace --bins
	$(TARGET)/debug/pvehatch-sandbox run -- tests/demo/demo.sh

test: lint
	$(CARGO) build --locked --workspace --bins --tests
	PVEHATCH_TEST_NODE= $(CARGO) test --locked --workspace --no-fail-fast
	@.ci/tools report

test-node:
	$(CARGO) build --locked --workspace --bins
	$(CARGO) test --locked --workspace --test node -- --test-threads 1 --nocapture $(ARGS)

test-bpg: tools
	$(CARGO) build --locked --workspace --bins
	$(CARGO) test --locked --workspace --test terraform -- --ignored $(or $(ARGS),bpg::)

lint: tools
	$(CARGO) fmt --all --check
	.ci/lint
	$(CARGO) clippy --locked --workspace --all-targets --all-features -- -D warnings

deb: release
	packaging/build $(TARGET)/release $(TARGET)/debian

dist:
	$(if $(SIGNING_KEY),gpg --list-secret-keys '$(SIGNING_KEY)')
	@.ci/tools dist
	$(CARGO) build --locked --workspace --release --bin pvehatchd
	packaging/cross $(TARGET)/programs
	install $(TARGET)/release/pvehatchd $(TARGET)/programs/linux_amd64/
	packaging/dist $(TARGET)/programs $(TARGET)/dist $(EARLIER)
	$(if $(SIGNING_KEY),packaging/sign $(TARGET)/dist '$(SIGNING_KEY)',@echo 'warning: nothing is signed; to sign it, run: packaging/sign $(TARGET)/dist KEY' >&2)

bench: tools release
	$(TARGET)/release/pvehatch-bench $(ARGS)

fuzz: tools
	tests/fuzz/run $(or $(ARGS),60)

tools:
	@.ci/tools install

release:
	$(CARGO) build --locked --workspace --bins --release
