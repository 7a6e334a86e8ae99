"""The file formats that users keep. A key is the name of a dataclass's field, and tests/release pins each one.

A new key needs a default. Any other change needs an entry in migrations.py.
"""
