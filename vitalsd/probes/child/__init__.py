"""The probes themselves, run in a fresh process for each device.

A probe is a function from a Trial to its measurements. It raises WrongResult to fail.
"""
