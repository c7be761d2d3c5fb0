"""Sources of logs: the protocol, the registry, and a folder for each family of formats."""
