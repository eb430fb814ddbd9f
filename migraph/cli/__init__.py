"""The `migraph` command and its subcommands."""
