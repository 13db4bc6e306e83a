"""One module for each command, holding a function of the same name.

A module may also define OPTIONS, the keyword arguments for `Typer.command`.
"""
