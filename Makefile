# Targets that install packages use sudo unless they run as root.

.PHONY: build deps demo lint test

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
	cargo clippy --locked --all-targets -- -D warnings
	git ls-files -z | xargs -0 grep -lE '^#!/(usr/)?bin/(env )?(ba)?sh' | grep -vE '\.(rs|md|snap)$$' | xargs shellcheck -x

test:
	scripts/test.sh

-include packaging/rules.mk
