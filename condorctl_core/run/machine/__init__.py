"""The state machine: a message goes in, the state changes, and actions come out.

It knows no clock, file, socket or lock. docs/design.md has the diagram of its states.
"""
