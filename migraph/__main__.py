"""Run the `migraph` command as `python -m migraph`."""

from migraph.cli.main import main

if __name__ == "__main__":
    main()
