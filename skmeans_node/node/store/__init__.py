"""A node's stored state: one SQLite file, so that a change and its audit entry land together or not at all.

No code outside this package speaks SQL.
"""

from skmeans_node.node.store.database import WAY_BACK, LostState, StoreError
from skmeans_node.node.store.jobs import Store
from skmeans_node.node.store.migrations import FORMAT

__all__ = ["FORMAT", "WAY_BACK", "LostState", "Store", "StoreError"]
