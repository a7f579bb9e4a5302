"""`python -m atlasseg` is the `atlasseg` command."""

from atlasseg.cli.app import main

if __name__ == "__main__":
    main()
