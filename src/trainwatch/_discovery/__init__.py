"""Finds the files that may be logs, and notices when they change. It opens none of them."""
