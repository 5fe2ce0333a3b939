"""Tests Azure, Bedrock and Vertex, against mocks that put each cloud's front before its vendors' APIs.

The default credential chains end at a metadata address. Everything here runs with an environment of its
own, in which that step is turned off or leads to `identity.Identity`.
"""
