"""The support console: pages, rendered on the server, over what trueup/diagnosis/ finds."""
