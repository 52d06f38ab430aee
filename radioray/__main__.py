"""`python -m radioray`."""

from radioray.cli.main import main

main()
