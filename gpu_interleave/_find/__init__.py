"""Learning what someone else's packer does, by calling it: `find_pattern` and `mimic`."""
