"""Provides stand-ins for the providers' APIs, which refuse what those refuse.

Requests are checked against the types of each provider's SDK, and against the rules in its API reference
that types cannot state. Every stand-in fronts the same scripted model, `script`.
"""
