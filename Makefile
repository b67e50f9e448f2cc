# Targets that install packages use sudo unless they run as root.

.PHONY: audit-agreement bench build deps demo fault-run fuzz lint newest-slurm nvidia-mock quick screenshot simulate test

build: deps
	cargo build --release --locked

deps:
	@scripts/deps.sh build

demo:
	scripts/demo.sh

lint:
	@scripts/deps.sh build lint
	cargo fmt --check
	cargo check --locked
	cargo clippy --locked --all-targets --test mock -- -D warnings
	git ls-files -z | xargs -0 grep -lE '^#!/(usr/)?bin/(env )?(ba)?sh' | grep -vE '\.(rs|md|snap)$$' | xargs shellcheck -x

test:
	scripts/test.sh

# All that needs no lab. Every test binary but `labs` is named after its file or folder.
QUICK_TESTS = $(filter-out labs mock,$(basename $(notdir $(wildcard tests/*.rs))) $(patsubst tests/%/main.rs,%,$(wildcard tests/*/main.rs)))

quick:
	@scripts/deps.sh build test
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	RUST_TEST_THREADS=$${RUST_TEST_THREADS:-$$(($$(nproc) * 3))} cargo test --locked --no-fail-fast --lib --bins $(QUICK_TESTS:%=--test %)

simulate:
	HWMUSTER_SIMULATED_FAULTS=$${HWMUSTER_SIMULATED_FAULTS:-1000000} cargo test --locked --profile profiling --lib simulation::the_promises -- --nocapture

# `make bench ONLY=oar` picks benchmarks by a part of their name.
bench:
	scripts/bench.sh $(ONLY)

# `make fuzz ONLY=slurm` picks targets by a part of their name.
fuzz:
	@scripts/deps.sh build fuzz
	scripts/fuzz.sh $(ONLY)

# Compares the audit with the real Slurm, on many more made-up sites than CI does.
audit-agreement:
	HWMUSTER_AUDITED_SITES=$${HWMUSTER_AUDITED_SITES:-2000} scripts/test.sh --test labs -- differential --nocapture

fault-run:
	HWMUSTER_FAULT_ROUNDS=$${HWMUSTER_FAULT_ROUNDS:-48} scripts/test.sh --test labs -- storm

# Slurm 26.05 comes from Debian testing, which changes from day to day, so CI leaves it out.
newest-slurm:
	HWMUSTER_ON_DEMAND_LABS=1 scripts/test.sh --test labs -- slurm::forky

# MOCK is a checkout of NVIDIA/k8s-test-infra in which pkg/gpu/mocknvml has been built.
nvidia-mock:
	@scripts/deps.sh build test
	HWMUSTER_NVIDIA_MOCK=$(abspath $(or $(MOCK),$(error give MOCK=FOLDER; see docs/testing.md))) cargo test --locked --test mock

screenshot:
	@scripts/deps.sh build test
	cargo test --locked --test monitoring -- showcase::screenshot
	cp $${CARGO_TARGET_DIR:-target}/tmp/fleet-page.png docs

include packaging/rules.mk
