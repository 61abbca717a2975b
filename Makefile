CARGO ?= cargo
TARGET := $(or $(CARGO_TARGET_DIR),target)
TOOLS := $(abspath $(or $(COMPONENTS_DIR),.tools))/bin

# The end-to-end tests mostly wait, so more of them run at once than there are cores.
TEST_THREADS ?= 6
NODE_TEST_THREADS ?= 3
FUZZ_SECONDS ?= 60

# The oldest Kubernetes that Towline supports. Its programs have a folder of their own, which borrows the others.
OLDEST_KUBERNETES ?= 1.29.14
OLDEST := COMPONENTS_KUBERNETES=$(OLDEST_KUBERNETES) PATH="$$PATH:$(TOOLS)" \
	COMPONENTS_DIR="$(dir $(TOOLS))kubernetes-$(basename $(OLDEST_KUBERNETES))"

# Links Towline's programs statically. Only its own crates are compiled apart from an ordinary build.
STATIC := RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/scripts/link-static

.PHONY: build test test-oldest test-upgrade test-node demo bench chaos lint fuzz static image dist

build:
	$(CARGO) build --workspace --locked

# --all-targets resolves features as `cargo test` does, so the programs and the tests share one set of dependencies.
# `make test ARGS=relay` runs the tests whose names contain "relay", and they install only the components they use.
test:
	$(if $(ARGS),,scripts/components)
	$(CARGO) build --workspace --all-targets --locked
	$(CARGO) test --workspace --locked --no-fail-fast -- --test-threads $(TEST_THREADS) $(ARGS)

# Applying, repairing and pruning on the oldest Kubernetes. ARGS names other end-to-end tests to run there instead.
test-oldest:
	$(OLDEST) scripts/components etcd kube-apiserver kube-controller-manager kubectl
	$(CARGO) build --workspace --all-targets --locked
	$(OLDEST) $(CARGO) test --workspace --test e2e --locked -- --test-threads $(TEST_THREADS) \
		$(or $(ARGS),applying:: repairing:: deleting:: parity::)

# Builds the last release from git history, unless RELEASED_PROGRAMS names a folder that holds its programs.
test-upgrade:
	$(CARGO) build --workspace --all-targets --locked
	programs=$$(CARGO="$(CARGO)" scripts/released) && RELEASED_PROGRAMS=$$programs \
		$(CARGO) test --workspace --locked -- --ignored stores::upgrade

# The tests with real containers. They need Linux, and root or subordinate ids, which the first line checks.
test-node:
	scripts/isolate true
	scripts/components etcd kube-apiserver kube-controller-manager kube-scheduler kubectl helm kustomize tinyproxy postgres \
		prometheus node
	$(STATIC) $(CARGO) build --workspace --bins --test node --locked
	$(STATIC) scripts/isolate $(CARGO) test --workspace --test node --frozen -- \
		--test-threads $(NODE_TEST_THREADS) $(ARGS)

demo:
	scripts/components etcd kube-apiserver kube-controller-manager kubectl grpcurl helm kustomize
	$(CARGO) build --workspace --locked
	@$(TARGET)/debug/towline-demo

# `make bench ARGS=--help` lists the sizes.
bench:
	scripts/components etcd kube-apiserver postgres helm kustomize
	$(CARGO) build --workspace --release --locked
	@$(TARGET)/release/towline-bench $(ARGS)

# `make chaos ARGS=--help` lists the sizes.
chaos:
	scripts/components etcd kube-apiserver kube-controller-manager haproxy postgres libfaketime
	$(CARGO) build --workspace --locked
	@$(TARGET)/debug/towline-chaos $(ARGS)

static:
	$(STATIC) $(CARGO) build --workspace --release --locked \
		--bin towline --bin towline-agent --bin towline-broker --bin towline-operator

# IMAGE and AGENT_IMAGE name them something other than towline:VERSION and towline-agent:VERSION.
image: static
	scripts/components helm kustomize
	scripts/package image

dist: static
	scripts/components helm
	scripts/package dist

lint:
	scripts/components buf
	$(CARGO) fmt --all --check
	rustfmt --edition 2024 --check fuzz/fuzz_targets/*.rs
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	$(CARGO) clippy --workspace --test node --locked -- -D warnings
	$(CARGO) clippy --manifest-path fuzz/Cargo.toml --target-dir $(TARGET) --no-default-features --locked -- -D warnings
	cd proto && "$(TOOLS)/buf" lint && "$(TOOLS)/buf" format --diff --exit-code
	cd proto && "$(TOOLS)/buf" breaking --against ../tests/fixtures/1/protocol.binpb

# Sanitizers need a nightly compiler, and have little to find where `unsafe` is forbidden.
fuzz:
	$(CARGO) fuzz --version || $(CARGO) install cargo-fuzz --locked
	$(CARGO) fuzz run --sanitizer none reader -- -max_total_time=$(FUZZ_SECONDS)
	$(CARGO) fuzz run --sanitizer none join_token -- -max_total_time=$(FUZZ_SECONDS)
	$(CARGO) fuzz run --sanitizer none cel -- -max_total_time=$(FUZZ_SECONDS) -timeout=10
	$(CARGO) fuzz run --sanitizer none json_path -- -max_total_time=$(FUZZ_SECONDS) -timeout=10
	$(CARGO) fuzz run --sanitizer none patch -- -max_total_time=$(FUZZ_SECONDS) -timeout=10
