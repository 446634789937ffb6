"""Holding a collection: inviting contributors, taking their uploads, and closing it."""
