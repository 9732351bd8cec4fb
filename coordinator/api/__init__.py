"""The HTTP API: thin routes over `coordinator.service`."""
