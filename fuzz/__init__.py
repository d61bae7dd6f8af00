"""Coverage-guided fuzzing of the parsers that enforcer has of its own.

A harness is a module with `SEEDS`, `WORDS` for the mutator, and `check(data)`, which raises if an
invariant breaks.
"""

HARNESSES = ("selections", "keys", "output", "pushes", "messages", "journal", "requests", "dns")
