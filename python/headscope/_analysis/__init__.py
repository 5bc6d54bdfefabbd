"""Rankings, maps and roles: what a run says about its heads."""
