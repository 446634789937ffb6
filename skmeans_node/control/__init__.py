"""The client's side of a node's control endpoint. It imports little, so that `status` answers at once."""
