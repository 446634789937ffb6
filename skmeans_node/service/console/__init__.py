"""The console: pages that the node renders, with plain forms and nothing loaded from elsewhere."""
