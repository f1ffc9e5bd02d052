"""The parts of `turnstore.langgraph` that make no calls. Those that do are in `_async/langgraph`."""
