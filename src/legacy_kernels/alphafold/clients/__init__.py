"""One adapter for each family of clients. It holds only what differs between them.

An adapter's `replacements(hook)` maps the client's classes to what stands in for their `__call__`.
"""
