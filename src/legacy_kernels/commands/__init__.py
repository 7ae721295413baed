"""The subcommands of `legacy-kernels`."""
