"""Provides mocks of the providers' APIs, which refuse what those refuse.

Requests are checked against the types of each provider's SDK, and against the rules in its API reference
and its users' bug reports that types cannot state. Each mock reads a request into a `Question`, and
writes the `Answer` of a model that the test may choose. The default model is `script.answer`.
"""
