"""The live driver of the core: event loop, socket server, store, and the link to each job."""
