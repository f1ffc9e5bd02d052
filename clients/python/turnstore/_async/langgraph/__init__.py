"""The calls of `turnstore.langgraph`."""
