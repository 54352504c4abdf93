"""The ``mmpatchcert`` command. Each module parses, calls and prints, and imports late."""
