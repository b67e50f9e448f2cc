.PHONY: packages

packages: build
	@scripts/deps.sh package
	packaging/build.sh target/release/hwmuster target/packages
